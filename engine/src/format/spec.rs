//! What follows from a format's blocks: its sizes, and how it is decoded.

use fearless_simd::Simd;
use keel_shaders::layout::GROUP;

use super::blocks::{self, Block, with_block};
use super::{Format, floats};

pub(crate) struct Spec {
    pub name: &'static str,
    /// The file of `shaders/formats/` that decodes it.
    pub decoder: &'static str,
    pub block_weights: usize,
    pub block_bytes: usize,
    /// Where a block's f16 scales are.
    pub halves_at: &'static [usize],
}

impl Format {
    #[inline(always)]
    pub(crate) const fn spec(self) -> Spec {
        let (name, decoder, halves_at) = self.listed();
        let (block_weights, block_bytes) = with_block! {
            self, B => (B::GROUPS * GROUP, B::BYTES), _ => (1, if matches!(self, Self::F32) { 4 } else { 2 })
        };
        Spec { name, decoder, block_weights, block_bytes, halves_at }
    }

    /// The format that GGUF or safetensors calls `name`, or that name if there is none.
    pub(crate) fn named(name: String) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|format| format.spec().name == name).ok_or(name)
    }

    pub(crate) fn is_quantised(self) -> bool {
        self.spec().block_weights > 1
    }

    /// The size of `weights` weights, which must be a whole number of blocks.
    pub(crate) fn bytes_for(self, weights: usize) -> usize {
        weights / self.spec().block_weights * self.spec().block_bytes
    }

    /// Decodes whole blocks.
    pub(crate) fn decode(self, bytes: &[u8], values: &mut [f32]) {
        fearless_simd::dispatch!(fearless_simd::Level::new(), simd => self.decode_with(simd, bytes, values));
    }

    #[inline(always)]
    fn decode_with<S: Simd>(self, simd: S, bytes: &[u8], values: &mut [f32]) {
        with_block!(self, B => blocks::decode::<S, B>(simd, bytes, values), _ => match self {
            Self::F16 => floats::decode::<S, floats::F16>(simd, bytes, values),
            Self::Bf16 => floats::decode::<S, floats::Bf16>(simd, bytes, values),
            _ => bytemuck::cast_slice_mut(values).copy_from_slice(bytes),
        });
    }
}
