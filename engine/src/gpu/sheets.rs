//! Where `cache.wgsl` keeps each number of the KV cache.

use half::f16;
use keel_shaders::CacheFormat;
use keel_shaders::layout::PAGE_TOKENS;

use super::sizes::{cached_position, octets};
use crate::graph::Heads;

/// The layout of a sheet: one page of one head's keys, which are plane 0, or of its values.
#[derive(Clone, Copy)]
pub(super) struct SheetLayout {
    pub heads: Heads,
    pub format: CacheFormat,
}

impl SheetLayout {
    pub(super) fn words(self) -> usize {
        PAGE_TOKENS * cached_position(self.heads, self.format) / self.heads.kv / size_of::<u32>()
    }

    /// The word of its buffer at which the sheet starts that has this slot of the cache.
    pub(super) fn start(self, slot: usize, kv_head: usize) -> usize {
        (slot / PAGE_TOKENS * self.heads.kv + kv_head) * self.words()
    }

    /// In octets from the start of the sheet.
    pub(super) fn octet_at(self, plane: usize, position: usize, octet: usize) -> usize {
        let slot = position % PAGE_TOKENS;
        if plane == 0 {
            (octet / 2 * PAGE_TOKENS + slot) * 2 + octet % 2
        } else {
            slot * octets(self.heads) + octet
        }
    }

    /// The word that has a Q8 octet's scale.
    pub(super) fn scale_at(self, position: usize, octet: usize) -> usize {
        (2 * octets(self.heads) + octet / 4) * PAGE_TOKENS + position % PAGE_TOKENS
    }

    /// A position's key or its value.
    pub(super) fn read(self, sheet: &[f32], plane: usize, position: usize) -> Vec<f32> {
        let mut values = vec![0.0; 8 * octets(self.heads)];
        for (octet, values) in values.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let at = self.octet_at(plane, position, octet);
            *values = match self.format {
                CacheFormat::F32 => bytemuck::cast_slice::<_, [f32; 8]>(sheet)[at],
                CacheFormat::F16 => bytemuck::cast_slice::<_, [u16; 8]>(sheet)[at]
                    .map(|bits| f16::from_bits(bits).to_f32_const()),
                CacheFormat::Q8 => {
                    let scale = sheet[self.scale_at(position, octet)];
                    bytemuck::cast_slice::<_, [i8; 8]>(sheet)[at].map(|quant| f32::from(quant) * scale)
                }
            };
        }
        values.truncate(self.heads.size);
        values
    }
}
