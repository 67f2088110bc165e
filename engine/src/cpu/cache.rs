//! One layer's KV cache in host memory.

use half::f16;
use half::slice::HalfFloatSliceExt;
use keel_core::{CacheGroup, Fault, FaultKind};
use keel_shaders::CacheFormat;
use keel_shaders::layout::{GROUP, PAGE_TOKENS};

use crate::format::Format;
use crate::graph::Heads;

pub(super) struct Cache {
    pub group: CacheGroup,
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

/// Adds zeros, which are not touched until they are used.
pub(super) fn enlarge<T: bytemuck::Pod>(items: &mut Vec<T>, length: usize) -> Result<(), Fault> {
    if length > items.len() {
        let detail = "the KV cache does not fit in memory; choose a smaller context";
        let mut larger =
            bytemuck::try_zeroed_vec(length).map_err(|()| Fault::new(FaultKind::OutOfMemory, detail))?;
        larger[..items.len()].copy_from_slice(items);
        *items = larger;
    }
    Ok(())
}

impl Cache {
    /// It has no pages yet.
    pub(super) fn new(heads: Heads, group: CacheGroup, format: CacheFormat) -> Self {
        let plane = |is_transposed| {
            let stored = match format {
                CacheFormat::F32 => Stored::Wide(Vec::new()),
                CacheFormat::F16 => Stored::Narrow(Vec::new()),
                CacheFormat::Q8 => Stored::Bytes(Vec::new(), Vec::new()),
            };
            Plane { heads, is_transposed, stored }
        };
        Self { group, keys: plane(true), values: plane(false) }
    }

    pub(super) fn grow(&mut self, pages: usize) -> Result<(), Fault> {
        let length = pages * PAGE_TOKENS * self.keys.heads.kv * self.padded_size();
        [&mut self.keys, &mut self.values].into_iter().try_for_each(|plane| match &mut plane.stored {
            Stored::Wide(stored) => enlarge(stored, length),
            Stored::Narrow(stored) => enlarge(stored, length),
            Stored::Bytes(quants, scales) => enlarge(quants, length).and(enlarge(scales, length / GROUP)),
        })
    }

    pub(super) fn bytes(heads: Heads, format: CacheFormat, pages: usize) -> usize {
        let group_bytes = match format {
            CacheFormat::F32 => 4 * GROUP,
            CacheFormat::F16 => 2 * GROUP,
            CacheFormat::Q8 => GROUP + 4,
        };
        2 * pages * PAGE_TOKENS * heads.kv * heads.size.div_ceil(GROUP) * group_bytes
    }

    pub(super) fn padded_size(&self) -> usize {
        self.keys.heads.size.next_multiple_of(GROUP)
    }
}

impl Plane {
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
        let place = self.place(slot, head, groups * GROUP);
        let scales_place = self.place(slot, head, groups);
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

    /// The bytes of a sheet, if it is in f16.
    #[inline(always)]
    pub(super) fn halves(&self, page: usize, head: usize) -> Option<&[u8]> {
        let Stored::Narrow(stored) = &self.stored else { return None };
        let items = self.heads.size.next_multiple_of(GROUP);
        Some(bytemuck::cast_slice(
            &stored[self.place(page * PAGE_TOKENS, head, items).0..][..PAGE_TOKENS * items],
        ))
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
                let quants = quants[start..].as_chunks::<GROUP>().0;
                let scales = &scales[start / GROUP..];
                for (at, (values, quants)) in
                    sheet.as_chunks_mut::<GROUP>().0.iter_mut().zip(quants).enumerate()
                {
                    let line = at * GROUP / PAGE_TOKENS;
                    let slot = at * GROUP % PAGE_TOKENS;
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
