//! Weight formats, and their decoding in Rust: the twin of `shaders/formats/`.
//!
//! Everything here is inlined so that the CPU backend can compile it for each SIMD level.

use half::f16;
use half::slice::HalfFloatSliceExt;
use keel_shaders::layout::GROUP;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Format {
    F32,
    F16,
    Bf16,
    Q8_0,
    Q4_0,
    Q5_0,
    Q4K,
    Q6K,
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

/// Thirty-two quantised weights: weight `i` is `quants[i] * scales[i / 16] - offset`.
pub(crate) struct Group {
    pub quants: [i8; GROUP],
    pub scales: [f32; 2],
    pub offset: f32,
}

impl Format {
    pub(crate) const ALL: &[Self] =
        &[Self::F32, Self::F16, Self::Bf16, Self::Q8_0, Self::Q4_0, Self::Q5_0, Self::Q4K, Self::Q6K];

    #[inline(always)]
    pub(crate) const fn spec(self) -> Spec {
        let (name, decoder, block_weights, block_bytes, halves_at): (_, _, _, _, &[usize]) = match self {
            Self::F32 => ("F32", "f32", 1, 4, &[]),
            Self::F16 => ("F16", "f16", 1, 2, &[]),
            Self::Bf16 => ("BF16", "bf16", 1, 2, &[]),
            Self::Q8_0 => ("Q8_0", "q8_0", 32, 34, &[0]),
            Self::Q4_0 => ("Q4_0", "q4_0", 32, 18, &[0]),
            Self::Q5_0 => ("Q5_0", "q5_0", 32, 22, &[0]),
            Self::Q4K => ("Q4_K", "q4_k", 256, 144, &[0, 2]),
            Self::Q6K => ("Q6_K", "q6_k", 256, 210, &[208]),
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
    #[inline(always)]
    pub(crate) fn decode(self, bytes: &[u8], values: &mut [f32]) {
        match self {
            Self::F32 => bytemuck::cast_slice_mut(values).copy_from_slice(bytes),
            Self::F16 => {
                // Copied first, because a tensor need not be aligned in its file.
                let mut halves = [f16::ZERO; 256];
                for (bytes, values) in bytes.chunks(2 * halves.len()).zip(values.chunks_mut(halves.len())) {
                    let halves = &mut halves[..values.len()];
                    bytemuck::cast_slice_mut(halves).copy_from_slice(bytes);
                    halves.convert_to_f32_slice(values);
                }
            }
            Self::Bf16 => {
                for (bytes, value) in bytes.as_chunks().0.iter().zip(values) {
                    *value = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16);
                }
            }
            _ => {
                let groups = values.as_chunks_mut::<GROUP>().0;
                self.for_each_group(
                    bytes,
                    #[inline(always)]
                    |index, group| {
                        let scaled =
                            |i: usize| f32::from(group.quants[i]) * group.scales[i / 16] - group.offset;
                        groups[index] = std::array::from_fn(scaled);
                    },
                );
            }
        }
    }

    /// Calls `visit` with each group of these quantised blocks, and its index.
    #[inline(always)]
    pub(crate) fn for_each_group(self, bytes: &[u8], mut visit: impl FnMut(usize, Group)) {
        macro_rules! walk {
            ($unpack:ident, $groups:literal) => {
                for (index, block) in bytes.as_chunks().0.iter().enumerate() {
                    for part in 0..$groups {
                        visit(index * $groups + part, $unpack(block, part));
                    }
                }
            };
        }
        match self {
            Self::F32 | Self::F16 | Self::Bf16 => unreachable!("float formats have no groups"),
            Self::Q8_0 => walk!(q8_0, 1),
            Self::Q4_0 => walk!(q4_0, 1),
            Self::Q5_0 => walk!(q5_0, 1),
            Self::Q4K => walk!(q4_k, 8),
            Self::Q6K => walk!(q6_k, 8),
        }
    }
}

#[inline(always)]
fn half_at(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32_const()
}

#[inline(always)]
fn group(quant: impl Fn(usize) -> u8, zero: u8, scales: [f32; 2], offset: f32) -> Group {
    let mut quants = [0; GROUP];
    for (i, slot) in quants.iter_mut().enumerate() {
        *slot = quant(i).wrapping_sub(zero).cast_signed();
    }
    Group { quants, scales, offset }
}

/// Sixteen bytes hold weights 0 to 15 in their low halves, and 16 to 31 in their high halves.
#[inline(always)]
fn nibbles(bytes: &[u8]) -> [u8; GROUP] {
    let mut quants = [0; GROUP];
    for (i, byte) in bytes[..16].iter().enumerate() {
        (quants[i], quants[i + 16]) = (byte & 15, byte >> 4);
    }
    quants
}

#[inline(always)]
fn q8_0(block: &[u8; 34], _: usize) -> Group {
    group(|i| block[2 + i], 0, [half_at(block, 0); 2], 0.0)
}

#[inline(always)]
fn q4_0(block: &[u8; 18], _: usize) -> Group {
    let low = nibbles(&block[2..]);
    group(|i| low[i], 8, [half_at(block, 0); 2], 0.0)
}

#[inline(always)]
fn q5_0(block: &[u8; 22], _: usize) -> Group {
    let low = nibbles(&block[6..]);
    let fifths = u32::from_le_bytes([block[2], block[3], block[4], block[5]]);
    group(|i| low[i] | ((fifths >> i & 1) << 4) as u8, 16, [half_at(block, 0); 2], 0.0)
}

/// The 6-bit scale and offset of one group of a Q4_K block.
#[inline(always)]
pub(crate) fn k_factors(block: &[u8], part: usize) -> (u8, u8) {
    let packed = &block[4..16];
    if part < 4 {
        (packed[part] & 63, packed[part + 4] & 63)
    } else {
        (packed[part + 4] & 15 | packed[part - 4] >> 6 << 4, packed[part + 4] >> 4 | packed[part] >> 6 << 4)
    }
}

#[inline(always)]
fn q4_k(block: &[u8; 144], part: usize) -> Group {
    let (scale, offset) = k_factors(block, part);
    let bytes = &block[16 + part / 2 * 32..][..32];
    let scales = [half_at(block, 0) * f32::from(scale); 2];
    group(|i| bytes[i] >> (part % 2 * 4) & 15, 0, scales, half_at(block, 2) * f32::from(offset))
}

#[inline(always)]
fn q6_k(block: &[u8; 210], part: usize) -> Group {
    let (side, quarter) = (part / 4, part % 4);
    let low = &block[side * 64 + quarter % 2 * 32..][..32];
    let high = &block[128 + side * 32..][..32];
    let scale = |run: usize| half_at(block, 208) * f32::from(block[192 + 2 * part + run].cast_signed());
    let quant = |i: usize| low[i] >> (quarter / 2 * 4) & 15 | (high[i] >> (2 * quarter) & 3) << 4;
    group(quant, 32, [scale(0), scale(1)], 0.0)
}
