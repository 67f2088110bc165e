//! One layer's KV cache in host memory.

use half::f16;
use half::slice::HalfFloatSliceExt;
use keel_shaders::CacheFormat;
use keel_shaders::layout::{GROUP, PAGE_TOKENS};

use crate::format::Format;
use crate::graph::{Capacity, Fault, FaultKind, Heads};

pub(super) struct Cache {
    pub keys: Plane,
    pub values: Plane,
}

/// A sheet for each page and head. Keys are [value][position] and values are [position][value], so
/// that both of attention's products run along a sheet's lines.
pub(super) struct Plane {
    heads: Heads,
    is_transposed: bool,
    stored: Stored,
}

enum Stored {
    Wide(Vec<f32>),
    Narrow(Vec<f16>),
    /// Quants, and a scale for each group of a head.
    Bytes(Vec<i8>, Vec<f32>),
}

impl Cache {
    pub(super) fn new(heads: Heads, capacity: Capacity) -> Result<Self, Fault> {
        let plane = |is_transposed| Plane::new(heads, capacity, is_transposed);
        let planes = plane(true).and_then(|keys| Ok(Self { keys, values: plane(false)? }));
        planes.map_err(|()| {
            Fault::new(
                FaultKind::OutOfMemory,
                "the KV cache does not fit in memory; choose a smaller context",
            )
        })
    }

    pub(super) fn bytes(heads: Heads, capacity: Capacity) -> usize {
        let group_bytes = match capacity.cache {
            CacheFormat::F32 => 4 * GROUP,
            CacheFormat::F16 => 2 * GROUP,
            CacheFormat::Q8 => GROUP + 4,
        };
        2 * capacity.pages * PAGE_TOKENS * heads.kv * heads.size.div_ceil(GROUP) * group_bytes
    }

    pub(super) fn padded_size(&self) -> usize {
        self.keys.heads.size.next_multiple_of(GROUP)
    }
}

impl Plane {
    /// Zeroed memory is not touched until it is used.
    fn new(heads: Heads, capacity: Capacity, is_transposed: bool) -> Result<Self, ()> {
        use bytemuck::try_zeroed_vec as zeroed;
        let length = capacity.pages * PAGE_TOKENS * heads.kv * heads.size.next_multiple_of(GROUP);
        let stored = match capacity.cache {
            CacheFormat::F32 => Stored::Wide(zeroed(length)?),
            CacheFormat::F16 => Stored::Narrow(zeroed(length)?),
            CacheFormat::Q8 => Stored::Bytes(zeroed(length)?, zeroed(length / GROUP)?),
        };
        Ok(Self { heads, is_transposed, stored })
    }

    /// Where a position's items start, and how far apart they are, if it has `items` of them.
    fn place(&self, slot: usize, head: usize, items: usize) -> (usize, usize) {
        let sheet = (slot / PAGE_TOKENS * self.heads.kv + head) * PAGE_TOKENS * items;
        let slot = slot % PAGE_TOKENS;
        if self.is_transposed { (sheet + slot, PAGE_TOKENS) } else { (sheet + slot * items, 1) }
    }

    pub(super) fn write(&mut self, slot: usize, head: usize, values: &[f32]) -> Result<(), Fault> {
        fn scatter<T>(stored: &mut [T], (start, step): (usize, usize), items: impl Iterator<Item = T>) {
            items.enumerate().for_each(|(at, item)| stored[start + at * step] = item);
        }
        let groups = self.heads.size.div_ceil(GROUP);
        let (place, scales_place) = (self.place(slot, head, groups * GROUP), self.place(slot, head, groups));
        match &mut self.stored {
            Stored::Wide(stored) => scatter(stored, place, values.iter().copied()),
            Stored::Narrow(stored) => {
                if !values.iter().all(|value| value.abs() <= f16::MAX.to_f32_const()) {
                    return Err(Fault::overflow());
                }
                let halves = &mut [f16::ZERO; Heads::LARGEST][..values.len()];
                halves.convert_from_f32_slice(values);
                scatter(stored, place, halves.iter().copied());
            }
            Stored::Bytes(quants, scales) => {
                let scale_of = |group: &[f32]| super::vectors::largest_magnitude(group) / 127.0;
                scatter(scales, scales_place, values.chunks(GROUP).map(scale_of));
                let rounded = values.chunks(GROUP).flat_map(|group| {
                    let scale = scale_of(group).max(1e-30);
                    group.iter().map(move |value| (value / scale).round_ties_even() as i8)
                });
                scatter(quants, place, rounded);
            }
        }
        Ok(())
    }

    /// Widens the start of a sheet.
    #[inline(always)]
    pub(super) fn read(&self, page: usize, head: usize, sheet: &mut [f32]) {
        let groups = self.heads.size.div_ceil(GROUP);
        let start = self.place(page * PAGE_TOKENS, head, groups * GROUP).0;
        match &self.stored {
            Stored::Wide(stored) => sheet.copy_from_slice(&stored[start..][..sheet.len()]),
            Stored::Narrow(stored) => {
                Format::F16.decode(bytemuck::cast_slice(&stored[start..][..sheet.len()]), sheet)
            }
            Stored::Bytes(quants, scales) => {
                let (quants, scales) = (quants[start..].as_chunks::<GROUP>().0, &scales[start / GROUP..]);
                for (at, (values, quants)) in
                    sheet.as_chunks_mut::<GROUP>().0.iter_mut().zip(quants).enumerate()
                {
                    let (line, slot) = (at * GROUP / PAGE_TOKENS, at * GROUP % PAGE_TOKENS);
                    let same = [scales[at]; GROUP];
                    let scales = if self.is_transposed {
                        &scales[line / GROUP * PAGE_TOKENS + slot..][..GROUP]
                    } else {
                        &same
                    };
                    for ((value, quant), scale) in values.iter_mut().zip(quants).zip(scales) {
                        *value = f32::from(*quant) * scale;
                    }
                }
            }
        }
    }
}
