//! The blocks of each quantised format, unpacked in Rust: the twin of `shaders/formats/`.
//!
//! Everything here is inlined so that the CPU backend can compile it for each SIMD level.

use fearless_simd::prelude::*;
use fearless_simd::{i8x32, i16x16};
use half::f16;
use keel_shaders::layout::GROUP;

/// A block holds groups of 32 weights. A weight is `quant * scale - offset`.
pub(crate) trait Block {
    const GROUPS: usize;
    const BYTES: usize;
    /// How many runs of weights in a group have their own scale and offset.
    const RUNS: usize = 1;
    const HAS_OFFSETS: bool = false;

    fn quants(block: &[u8], part: usize) -> [i8; GROUP];

    /// The scale and the offset of one of the block's runs.
    fn factors(block: &[u8], run: usize) -> (f32, f32);

    #[inline(always)]
    fn all_factors(block: &[u8], scales: &mut [f32], offsets: &mut [f32]) {
        for run in 0..Self::GROUPS * Self::RUNS {
            (scales[run], offsets[run]) = Self::factors(block, run);
        }
    }

    #[inline(always)]
    fn wide_quants<S: Simd>(simd: S, block: &[u8], part: usize) -> [i16x16<S>; 2] {
        let (low, high) = i8x32::from_slice(simd, &Self::quants(block, part)).widen();
        [low, high]
    }
}

/// Evaluates `$body` with `$block` as the format's [`Block`], or `$floats` if it has none.
macro_rules! with_block {
    ($format:expr, $block:ident => $body:expr, _ => $floats:expr) => {
        with_block!($format, $block, $body, $floats; Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2K Q3K Q4K Q5K Q6K Iq4Nl Iq4Xs)
    };
    ($format:expr, $block:ident, $body:expr, $floats:expr; $($name:ident)+) => {
        match $format {
            $($crate::format::Format::$name => {
                type $block = $crate::format::blocks::$name;
                $body
            })+
            $crate::format::Format::F32 | $crate::format::Format::F16 | $crate::format::Format::Bf16 => $floats,
        }
    };
}
pub(crate) use with_block;

#[inline(always)]
pub(super) fn decode<B: Block>(bytes: &[u8], values: &mut [f32]) {
    for (block, values) in bytes.chunks_exact(B::BYTES).zip(values.chunks_exact_mut(B::GROUPS * GROUP)) {
        for (part, values) in values.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
            let quants = B::quants(block, part);
            let factors = [B::factors(block, part * B::RUNS), B::factors(block, (part + 1) * B::RUNS - 1)];
            for (half, (scale, offset)) in factors.into_iter().enumerate() {
                for i in half * GROUP / 2..(half + 1) * GROUP / 2 {
                    values[i] = f32::from(quants[i]) * scale - offset;
                }
            }
        }
    }
}

/// Every f16, widened. A lookup has no branch, and needs no instruction that a CPU might lack.
static HALVES: [f32; 1 << 16] = {
    let (mut table, mut bits) = ([0.0; 1 << 16], 0);
    while bits < 1 << 16 {
        table[bits] = f16::from_bits(bits as u16).to_f32_const();
        bits += 1;
    }
    table
};

#[inline(always)]
fn half_at(block: &[u8], at: usize) -> f32 {
    HALVES[usize::from(u16::from_le_bytes([block[at], block[at + 1]]))]
}

#[inline(always)]
fn group(zero: u8, quant: impl Fn(usize) -> u8) -> [i8; GROUP] {
    let mut quants = [0; GROUP];
    for (i, slot) in quants.iter_mut().enumerate() {
        *slot = quant(i).wrapping_sub(zero).cast_signed();
    }
    quants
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

/// Four bytes of fifth bits, and then the nibbles.
#[inline(always)]
fn five_bit(bytes: &[u8], zero: u8) -> [i8; GROUP] {
    const BITS: [u8; GROUP] = {
        let (mut bits, mut i) = ([0; GROUP], 0);
        while i < GROUP {
            bits[i] = 1 << (i % 8);
            i += 1;
        }
        bits
    };
    let low = nibbles(&bytes[4..]);
    let spread: [u8; GROUP] = bytemuck::cast([[bytes[0]; 8], [bytes[1]; 8], [bytes[2]; 8], [bytes[3]; 8]]);
    group(zero, |i| low[i] | if spread[i] & BITS[i] == 0 { 0 } else { 16 })
}

#[inline(always)]
fn levels(bytes: &[u8]) -> [i8; GROUP] {
    const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    let names = nibbles(bytes);
    group(0, |i| LEVELS[usize::from(names[i] & 15)].cast_unsigned())
}

/// The 6-bit scale and offset of one group of a Q4_K or Q5_K block.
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
fn scaled_k_factors(block: &[u8], part: usize) -> (f32, f32) {
    let (scale, offset) = k_factors(block, part);
    (half_at(block, 0) * f32::from(scale), half_at(block, 2) * f32::from(offset))
}

/// The 6-bit scale, plus 32, of one run of a Q3_K block.
#[inline(always)]
pub(crate) fn q3_k_scale(block: &[u8], run: usize) -> u8 {
    block[96 + run % 8] >> (run / 8 * 4) & 15 | (block[104 + run % 4] >> (run / 4 * 2) & 3) << 4
}

macro_rules! blocks {
    ($($name:ident { $($constant:ident: $kind:ty = $value:literal),+;
        |$block:ident, $part:tt| $quants:expr; |$run:tt| $factors:expr })+) => {$(
        pub(crate) struct $name;

        impl Block for $name {
            $(const $constant: $kind = $value;)+

            #[inline(always)]
            fn quants($block: &[u8], $part: usize) -> [i8; GROUP] {
                $quants
            }

            #[inline(always)]
            fn factors($block: &[u8], $run: usize) -> (f32, f32) {
                $factors
            }
        }
    )+};
}

blocks! {
    Q8_0 {
        GROUPS: usize = 1, BYTES: usize = 34;
        |block, _| bytemuck::pod_read_unaligned(&block[2..34]);
        |_| (half_at(block, 0), 0.0)
    }
    Q4_0 {
        GROUPS: usize = 1, BYTES: usize = 18;
        |block, _| {
            let low = nibbles(&block[2..]);
            group(8, |i| low[i])
        };
        |_| (half_at(block, 0), 0.0)
    }
    Q4_1 {
        GROUPS: usize = 1, BYTES: usize = 20, HAS_OFFSETS: bool = true;
        |block, _| bytemuck::cast(nibbles(&block[4..]));
        |_| (half_at(block, 0), -half_at(block, 2))
    }
    Q5_0 {
        GROUPS: usize = 1, BYTES: usize = 22;
        |block, _| five_bit(&block[2..], 16);
        |_| (half_at(block, 0), 0.0)
    }
    Q5_1 {
        GROUPS: usize = 1, BYTES: usize = 24, HAS_OFFSETS: bool = true;
        |block, _| five_bit(&block[4..], 0);
        |_| (half_at(block, 0), -half_at(block, 2))
    }
    Q2K {
        GROUPS: usize = 8, BYTES: usize = 84, RUNS: usize = 2, HAS_OFFSETS: bool = true;
        |block, part| {
            let bytes = &block[16 + part / 4 * 32..][..32];
            group(0, |i| bytes[i] >> (part % 4 * 2) & 3)
        };
        |run| (half_at(block, 80) * f32::from(block[run] & 15), half_at(block, 82) * f32::from(block[run] >> 4))
    }
    Q3K {
        GROUPS: usize = 8, BYTES: usize = 110, RUNS: usize = 2;
        |block, part| {
            let (high, low) = (&block[..32], &block[32 + part / 4 * 32..][..32]);
            group(4, |i| low[i] >> (part % 4 * 2) & 3 | (high[i] >> part & 1) << 2)
        };
        |run| (half_at(block, 108) * (f32::from(q3_k_scale(block, run)) - 32.0), 0.0)
    }
    Q4K {
        GROUPS: usize = 8, BYTES: usize = 144, HAS_OFFSETS: bool = true;
        |block, part| {
            let bytes = &block[16 + part / 2 * 32..][..32];
            group(0, |i| bytes[i] >> (part % 2 * 4) & 15)
        };
        |run| scaled_k_factors(block, run)
    }
    Q5K {
        GROUPS: usize = 8, BYTES: usize = 176, HAS_OFFSETS: bool = true;
        |block, part| {
            let (high, low) = (&block[16..48], &block[48 + part / 2 * 32..][..32]);
            group(0, |i| low[i] >> (part % 2 * 4) & 15 | (high[i] >> part & 1) << 4)
        };
        |run| scaled_k_factors(block, run)
    }
    Q6K {
        GROUPS: usize = 8, BYTES: usize = 210, RUNS: usize = 2;
        |block, part| {
            let (side, quarter) = (part / 4, part % 4);
            let (low, high) = (&block[side * 64 + quarter % 2 * 32..][..32], &block[128 + side * 32..][..32]);
            group(32, |i| low[i] >> (quarter / 2 * 4) & 15 | (high[i] >> (2 * quarter) & 3) << 4)
        };
        |run| (half_at(block, 208) * f32::from(block[192 + run].cast_signed()), 0.0)
    }
    Iq4Nl {
        GROUPS: usize = 1, BYTES: usize = 18;
        |block, _| levels(&block[2..]);
        |_| (half_at(block, 0), 0.0)
    }
    Iq4Xs {
        GROUPS: usize = 8, BYTES: usize = 136;
        |block, part| levels(&block[8 + 16 * part..]);
        |run| {
            let scale = block[4 + run / 2] >> (run % 2 * 4) & 15 | (block[2 + run / 4] >> (run % 4 * 2) & 3) << 4;
            (half_at(block, 0) * (f32::from(scale) - 32.0), 0.0)
        }
    }
}
