//! A GGUF metadata value, kept as the bytes that the file holds.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::reader::Reader;
use crate::error::Problem;
use crate::format::Bytes;

const MAX_ARRAY_DEPTH: usize = 8;

pub(crate) type Keys = BTreeMap<String, Value>;

/// A value's type, in the order that GGUF numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    Bool,
    String,
    Array,
    U64,
    I64,
    F64,
}

impl Kind {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Problem> {
        use Kind::*;
        let number = reader.u32()?;
        let kinds = [U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64];
        let kind = kinds.get(number as usize).copied();
        kind.ok_or_else(|| Problem::damaged(format!("a metadata value has the unknown type {number}")))
    }

    fn skip(self, reader: &mut Reader<'_>, count: u64, depth: usize) -> Result<(), Problem> {
        let size = match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
            Self::String => return (0..count).try_for_each(|_| reader.string().map(drop)),
            Self::Array if depth == MAX_ARRAY_DEPTH => {
                return Err(Problem::damaged(format!(
                    "metadata arrays nest more than {MAX_ARRAY_DEPTH} deep"
                )));
            }
            Self::Array => {
                return (0..count).try_for_each(|_| {
                    let kind = Self::read(reader)?;
                    let count = reader.u64()?;
                    kind.skip(reader, count, depth + 1)
                });
            }
        };
        reader.take(size * u128::from(count)).map(drop)
    }

    /// Reads a number of this kind. Integers are exact up to 2^53, far above any real setting.
    fn number(self, reader: &mut Reader<'_>) -> Option<f64> {
        macro_rules! read {
            ($kind:ty) => {
                reader.array().ok().map(|bytes| <$kind>::from_le_bytes(bytes) as f64)
            };
        }
        match self {
            Self::U8 => read!(u8),
            Self::I8 => read!(i8),
            Self::U16 => read!(u16),
            Self::I16 => read!(i16),
            Self::U32 => read!(u32),
            Self::I32 => read!(i32),
            Self::U64 => read!(u64),
            Self::I64 => read!(i64),
            Self::F32 => read!(f32),
            Self::F64 => read!(f64),
            Self::Bool | Self::String | Self::Array => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Value {
    kind: Kind,
    raw: Bytes,
}

impl Value {
    pub(super) fn read(reader: &mut Reader<'_>, file: &Bytes) -> Result<Self, Problem> {
        let kind = Kind::read(reader)?;
        let start = reader.position();
        kind.skip(reader, 1, 0)?;
        Ok(Self { kind, raw: file.slice(start..reader.position()) })
    }

    pub(crate) fn as_number(&self) -> Option<f64> {
        self.kind.number(&mut Reader::new(&self.raw, 0))
    }

    pub(crate) fn as_count(&self) -> Option<u64> {
        self.as_number().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
    }

    pub(crate) fn as_bool(&self) -> Option<bool> {
        (self.kind == Kind::Bool).then(|| self.raw[0] != 0)
    }

    pub(crate) fn as_text(&self) -> Option<Cow<'_, str>> {
        self.as_string().map(String::from_utf8_lossy)
    }

    /// A string's bytes, which need not be UTF-8.
    pub(crate) fn as_string(&self) -> Option<&[u8]> {
        (self.kind == Kind::String).then(|| &self.raw[8..])
    }

    /// The items of an array of strings, which need not be UTF-8.
    pub(crate) fn as_strings(&self) -> Option<impl Iterator<Item = &[u8]>> {
        let (kind, count, mut reader) = self.items()?;
        (kind == Kind::String).then(|| (0..count).map_while(move |_| reader.string().ok()))
    }

    pub(crate) fn as_numbers(&self) -> Option<impl Iterator<Item = f64>> {
        let (kind, count, mut reader) = self.items()?;
        // A list of flags counts as ones and zeros.
        let kind = if kind == Kind::Bool { Kind::U8 } else { kind };
        Some((0..count).map_while(move |_| kind.number(&mut reader)))
    }

    fn items(&self) -> Option<(Kind, u64, Reader<'_>)> {
        let mut reader = (self.kind == Kind::Array).then(|| Reader::new(&self.raw, 0))?;
        Some((Kind::read(&mut reader).ok()?, reader.u64().ok()?, reader))
    }
}

/// What a value, or each item of an array, can be made from.
pub(crate) trait Item {
    const KIND: Kind;
    fn put(&self, output: &mut Vec<u8>);
}

macro_rules! items {
    ($($item:ty => $kind:ident, $put:expr;)+) => {$(
        impl Item for $item {
            const KIND: Kind = Kind::$kind;
            fn put(&self, output: &mut Vec<u8>) {
                let put: fn(&Self, &mut Vec<u8>) = $put;
                put(self, output);
            }
        }
    )+};
}

items! {
    u8 => U8, |byte, output| output.push(*byte);
    u32 => U32, |number, output| output.extend(number.to_le_bytes());
    i32 => I32, |number, output| output.extend(number.to_le_bytes());
    f32 => F32, |number, output| output.extend(number.to_le_bytes());
    bool => Bool, |flag, output| output.push(u8::from(*flag));
    &str => String, |text, output| put_string(output, text.as_bytes());
    Vec<u8> => String, |text, output| put_string(output, text);
}

impl<T: Item> From<T> for Value {
    fn from(item: T) -> Self {
        let mut raw = Vec::new();
        item.put(&mut raw);
        Self { kind: T::KIND, raw: raw.into() }
    }
}

impl Value {
    pub(crate) fn array<T: Item>(items: impl IntoIterator<Item = T>) -> Self {
        let mut body = Vec::new();
        let mut count = 0u64;
        for item in items {
            item.put(&mut body);
            count += 1;
        }
        let raw = [&(T::KIND as u32).to_le_bytes()[..], &count.to_le_bytes(), &body].concat();
        Self { kind: Kind::Array, raw: raw.into() }
    }

    pub(super) fn put(&self, output: &mut Vec<u8>) {
        output.extend((self.kind as u32).to_le_bytes());
        output.extend(&*self.raw);
    }
}

pub(super) fn put_string(output: &mut Vec<u8>, text: &[u8]) {
    output.extend((text.len() as u64).to_le_bytes());
    output.extend(text);
}
