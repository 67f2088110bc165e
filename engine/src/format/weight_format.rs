//! The formats that weights come in.

use fearless_simd::Simd;
use keel_shaders::layout::GROUP;

use super::blocks::{self, Block, with_block};
use super::floats;

macro_rules! formats {
    ($($format:ident: $name:literal, $decoder:literal, $halves_at:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub(crate) enum Format { $($format),+ }

        impl Format {
            pub(crate) const ALL: &[Self] = &[$(Self::$format),+];

            #[inline(always)]
            pub(crate) const fn spec(self) -> Spec {
                let (name, decoder, halves_at): (_, _, &[usize]) = match self {
                    $(Self::$format => ($name, $decoder, &$halves_at)),+
                };
                let (block_weights, block_bytes) = with_block! {
                    self, B => (B::GROUPS * GROUP, B::BYTES), _ => (1, if matches!(self, Self::F32) { 4 } else { 2 })
                };
                Spec { name, decoder, block_weights, block_bytes, halves_at }
            }
        }
    };
}

formats! {
    F32: "F32", "f32", [];
    F16: "F16", "f16", [];
    Bf16: "BF16", "bf16", [];
    Q8_0: "Q8_0", "q8_0", [0];
    Q4_0: "Q4_0", "q4_0", [0];
    Q4_1: "Q4_1", "q4_1", [0, 2];
    Q5_0: "Q5_0", "q5_0", [0];
    Q5_1: "Q5_1", "q5_1", [0, 2];
    Q2K: "Q2_K", "q2_k", [80, 82];
    Q3K: "Q3_K", "q3_k", [108];
    Q4K: "Q4_K", "q4_k", [0, 2];
    Q5K: "Q5_K", "q5_k", [0, 2];
    Q6K: "Q6_K", "q6_k", [208];
    Iq4Nl: "IQ4_NL", "iq4_nl", [0];
    Iq4Xs: "IQ4_XS", "iq4_xs", [0];
}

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
