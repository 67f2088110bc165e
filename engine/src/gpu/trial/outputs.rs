//! What a dispatch must leave in its buffers.

use half::f16;
use serde::{Deserialize, Serialize};

use super::invocation::Written;

/// Some numbers of one buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Output {
    pub name: String,
    pub binding: u32,
    #[serde(rename = "type")]
    pub number: Number,
    /// Whether its values may take its places in any order. They are then listed, and compared, in rising order.
    pub is_set: bool,
    /// The numbers in each vector, if the buffer is vectors.
    pub stride: Option<usize>,
    #[serde(skip)]
    pub elements: Vec<Element>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Number {
    F32,
    F16,
    I8,
    U32,
    U64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Element {
    /// Counted in numbers of its type, from the start of the buffer.
    pub index: u32,
    pub expected: f64,
    pub tolerance: f32,
}

impl Number {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::I8 => 1,
            Self::F16 => 2,
            Self::F32 | Self::U32 => 4,
            Self::U64 => 8,
        }
    }

    fn read(self, bytes: &[u8]) -> f64 {
        use bytemuck::pod_read_unaligned as read;
        match self {
            Self::F32 => read::<f32>(bytes).into(),
            Self::F16 => read::<f16>(bytes).into(),
            Self::I8 => read::<i8>(bytes).into(),
            Self::U32 => read::<u32>(bytes).into(),
            Self::U64 => read::<u64>(bytes) as f64,
        }
    }

    fn write(self, value: f64, bytes: &mut [u8]) {
        match self {
            Self::F32 => bytes.copy_from_slice(&(value as f32).to_le_bytes()),
            Self::F16 => bytes.copy_from_slice(&f16::from_f64(value).to_le_bytes()),
            Self::I8 => bytes.copy_from_slice(&(value as i8).to_le_bytes()),
            Self::U32 => bytes.copy_from_slice(&(value as u32).to_le_bytes()),
            Self::U64 => bytes.copy_from_slice(&(value as u64).to_le_bytes()),
        }
    }

    /// With no more digits than the type has.
    pub(crate) fn text(self, value: f64) -> String {
        if matches!(self, Self::F32 | Self::F16) { format!("{:?}", value as f32) } else { value.to_string() }
    }

    /// The value that [`Self::text`] stands for.
    pub(crate) fn nearest(self, value: f64) -> f64 {
        if matches!(self, Self::F32 | Self::F16) { f64::from(value as f32) } else { value }
    }
}

impl Element {
    /// The difference as a fraction of the tolerance. Where the CPU's number is not finite, any will do.
    pub(crate) fn strain(self, actual: f64) -> f64 {
        let tolerance = f64::from(self.tolerance);
        if actual == self.expected || !(self.expected + tolerance).is_finite() {
            return 0.0;
        }
        let strain = (actual - self.expected).abs() / tolerance;
        if strain.is_nan() { f64::INFINITY } else { strain }
    }
}

impl Output {
    pub(super) fn new(name: impl Into<String>, binding: u32, number: Number) -> Self {
        Self { name: name.into(), binding, number, is_set: false, stride: None, elements: Vec::new() }
    }

    /// Values that lie one after another from `start` on, and must be exact.
    pub(super) fn exactly(mut self, start: usize, values: impl IntoIterator<Item = impl Into<f64>>) -> Self {
        (start..).zip(values).for_each(|(index, value)| self.push(index, value, 0.0));
        self
    }

    pub(super) fn in_any_order(
        self,
        places: impl Iterator<Item = usize>,
        values: impl Iterator<Item = f64>,
    ) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        let mut set = Self { is_set: true, ..self };
        places.zip(values).for_each(|(index, value)| set.push(index, value, 0.0));
        set
    }

    pub(super) fn push(&mut self, index: usize, expected: impl Into<f64>, tolerance: f32) {
        self.elements.push(Element { index: index as u32, expected: expected.into(), tolerance });
    }

    pub(super) fn write_into(&self, buffer: &mut [u8]) {
        let size = self.number.bytes();
        for element in &self.elements {
            self.number.write(element.expected, &mut buffer[element.index as usize * size..][..size]);
        }
    }

    /// What a device left for each element. A NaN stands for one that is not there.
    pub(crate) fn actual(&self, written: &Written) -> Vec<f64> {
        let buffer =
            written.iter().find(|(binding, _)| *binding == self.binding).map_or(&[][..], |(_, bytes)| bytes);
        let size = self.number.bytes();
        let read = |element: &Element| {
            let start = element.index as usize * size;
            buffer.get(start..start + size).map_or(f64::NAN, |bytes| self.number.read(bytes))
        };
        let mut actual: Vec<f64> = self.elements.iter().map(read).collect();
        if self.is_set {
            actual.sort_by(f64::total_cmp);
        }
        actual
    }

    /// Where an element is, in words.
    pub(crate) fn place(&self, element: Element) -> String {
        let index = element.index as usize;
        match self.stride.filter(|stride| *stride > 0) {
            Some(stride) => format!("{index} (vector {}, value {})", index / stride, index % stride),
            None => index.to_string(),
        }
    }
}
