//! Reads GGUF versions 2 and 3, and writes version 3.
//!
//! Values stay in the mapped file until they are asked for, so no count in a header can make the
//! reader allocate more than the file's own size warrants.

mod constants;
mod reader;
mod value;
mod writer;

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use constants::{DEFAULT_ALIGNMENT, MAGIC, TYPE_NAMES};
use reader::{Reader, bounded};
pub(crate) use value::{Keys, Value};
pub(crate) use writer::{Planned, Writer};

use super::headers::{Extent, placeholder};
use super::{Bytes, Format, Tensor, foreign};
use crate::error::{Problem, ProblemKind, quoted};

const MAX_KEYS: u64 = 65_536;
const MAX_TENSORS: u64 = 262_144;
const MAX_DIMENSIONS: u32 = 4;
/// The least and the most of a file that is read to find the end of its header. The largest vocabularies take 16 MiB.
const HEADER_BYTES: [u64; 2] = [1 << 20, 256 << 20];

/// This stands for the format of a tensor that lies beyond the end of a truncated file.
pub(crate) const CUT_OFF: &str = "(cut off)";

pub(crate) struct Gguf {
    pub keys: Keys,
    pub tensors: BTreeMap<String, Tensor>,
}

struct Entry {
    name: String,
    shape: Vec<usize>,
    format: Result<Format, String>,
    offset: u64,
    size: u128,
}

impl Gguf {
    #[cfg(test)]
    pub(crate) fn parse(file: &Bytes) -> Result<Self, Problem> {
        let (gguf, truncation) = Self::survey(file, Extent::Whole)?;
        truncation.map_or(Ok(gguf), Err)
    }

    /// Reads a file whose header is whole even if its weights are not, and then gives that problem too.
    pub(super) fn survey(file: &Bytes, extent: Extent) -> Result<(Self, Option<Problem>), Problem> {
        Self::read(
            file,
            file.len() as u64,
            |start, size| file.slice(start as usize..start as usize + size),
            extent,
        )
    }

    /// The same, with only the header in memory.
    pub(super) fn survey_in_pieces(
        file: &Arc<super::reader::Reader>,
        extent: Extent,
    ) -> Result<(Self, Option<Problem>), Problem> {
        let mut bytes = HEADER_BYTES[0];
        loop {
            let start = file.read(0, bytes.min(file.length) as usize).into();
            match Self::read(&start, file.length, |start, size| Bytes::in_reader(file, start, size), extent) {
                Err(problem) if problem.kind == ProblemKind::Truncated && bytes < file.length => bytes *= 4,
                surveyed => return surveyed,
            }
            if bytes > HEADER_BYTES[1] {
                return Err(Problem::damaged(format!(
                    "the header does not end within {} MiB",
                    HEADER_BYTES[1] >> 20
                )));
            }
        }
    }

    /// `file` has at least the header of a file of this `length`. `part` gives a view of any bytes in that.
    fn read(
        file: &Bytes,
        length: u64,
        part: impl Fn(u64, usize) -> Bytes,
        extent: Extent,
    ) -> Result<(Self, Option<Problem>), Problem> {
        if !file.starts_with(MAGIC) {
            return Err(foreign::recognise(file).unwrap_or_else(|| {
                let cause = format!(
                    "this is not a GGUF file: it starts with \"{}\"",
                    file[..file.len().min(8)].escape_ascii()
                );
                Problem::new(ProblemKind::NotAModel, cause, "give a .gguf file or a folder of safetensors")
            }));
        }
        let mut reader = Reader::new(file, MAGIC.len());
        match reader.u32()? {
            2 | 3 => {}
            version if version.swap_bytes() <= 3 && version != 0 => {
                return Err(Problem::unsupported("big-endian GGUF", "little-endian files"));
            }
            version => {
                return Err(Problem::unsupported(format_args!("GGUF version {version}"), "versions 2 and 3"));
            }
        }
        let tensor_count = bounded(reader.u64()?, MAX_TENSORS, "tensors")?;
        let key_count = bounded(reader.u64()?, MAX_KEYS, "metadata keys")?;

        let mut keys = Keys::new();
        for _ in 0..key_count {
            let key = reader.name()?;
            let value = Value::read(&mut reader, file)?;
            insert_once(&mut keys, key, value)?;
        }
        let mut entries =
            (0..tensor_count).map(|_| Entry::read(&mut reader)).collect::<Result<Vec<_>, _>>()?;

        let alignment = keys.get("general.alignment").map_or(Some(DEFAULT_ALIGNMENT), Value::as_count);
        let alignment = alignment
            .filter(|alignment| alignment.is_power_of_two())
            .ok_or_else(|| Problem::damaged("general.alignment is not a power of two"))?;
        let data_start = (reader.position() as u128).next_multiple_of(alignment.into());
        let start_of = |entry: &Entry| data_start + u128::from(entry.offset);
        let end = entries.iter().map(|entry| start_of(entry) + entry.size).max().unwrap_or(0);
        let truncation =
            (end > length.into() && extent == Extent::Whole).then(|| Problem::truncated(length, end));

        // If tensors could overlap, a small file could hold a model of any size.
        entries.sort_by_key(|entry| (entry.offset, entry.size));
        if let Some([first, second]) =
            entries.array_windows().find(|[first, second]| start_of(first) + first.size > start_of(second))
        {
            let [first, second] = [first, second].map(|entry| quoted(&entry.name));
            return Err(Problem::damaged(format!("tensors {first} and {second} overlap")));
        }

        let mut tensors = BTreeMap::new();
        for entry in entries {
            let (start, end) = (start_of(&entry), start_of(&entry) + entry.size);
            let (format, data) = match usize::try_from(entry.size) {
                Ok(size) if end <= length.into() => (entry.format, part(start as u64, size)),
                Err(_) if end <= length.into() => {
                    let what = format!(
                        "tensor {}, of {} bytes, on a 32-bit system",
                        quoted(&entry.name),
                        entry.size
                    );
                    return Err(Problem::unsupported(what, "tensors of under 4 GiB there"));
                }
                Ok(size) if extent == Extent::Headers => (entry.format, placeholder(size)),
                _ => (Err(CUT_OFF.into()), file.slice(0..0)),
            };
            insert_once(&mut tensors, entry.name, Tensor { shape: entry.shape, format, data })?;
        }
        Ok((Self { keys, tensors }, truncation))
    }
}

impl Entry {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Problem> {
        let name = reader.name()?;
        let damaged = |what: String| Problem::damaged(format!("tensor {} {what}", quoted(&name)));
        let dimensions = reader.u32()?;
        if dimensions > MAX_DIMENSIONS {
            return Err(damaged(format!("has {dimensions} dimensions")));
        }
        let mut shape = (0..dimensions)
            .map(|_| Ok(reader.u64()?.try_into().unwrap_or(usize::MAX)))
            .collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        let weights = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
        weights.ok_or_else(|| damaged(format!("has the impossible shape {shape:?}")))?;

        let number = reader.u32()?;
        let type_name = TYPE_NAMES.get(number as usize).filter(|name| !name.is_empty());
        let format =
            Format::named(type_name.map_or_else(|| format!("number {number}"), |name| name.to_string()));
        let mut size = 0;
        if let Ok(spec) = format.as_ref().map(|format| format.spec()) {
            let columns = shape.last().copied().unwrap_or(1);
            if !columns.is_multiple_of(spec.block_weights) {
                return Err(damaged(format!(
                    "has rows of {columns}, not a whole number of {} blocks",
                    spec.name
                )));
            }
            size = (shape.iter().product::<usize>() / spec.block_weights) as u128 * spec.block_bytes as u128;
        }
        Ok(Self { name, shape, format, offset: reader.u64()?, size })
    }
}

fn insert_once<T>(map: &mut BTreeMap<String, T>, name: String, item: T) -> Result<(), Problem> {
    if map.contains_key(&name) {
        return Err(Problem::damaged(format!("{} is defined twice", quoted(&name))));
    }
    map.insert(name, item);
    Ok(())
}
