//! The blocks of each quantised format, unpacked in Rust: the twin of `shaders/formats/`.
//!
//! Everything here is inlined so that the CPU backend can compile it for each SIMD level.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i8x32, i16x16, u8x16, u8x32, u32x8};
use half::f16;
use keel_shaders::layout::GROUP;

/// A block holds groups of 32 weights. A weight is `quant * scale - offset`.
pub(crate) trait Block {
    const GROUPS: usize;
    const BYTES: usize;
    /// How many runs of weights in a group have their own scale and offset.
    const RUNS: usize = 1;
    const HAS_OFFSETS: bool = false;

    fn quants<S: Simd>(simd: S, block: &[u8], part: usize) -> i8x32<S>;

    /// The scale and the offset of one of the block's runs.
    fn factors(block: &[u8], run: usize) -> (f32, f32);

    /// Those of all its runs.
    #[inline(always)]
    fn all_factors(block: &[u8], scales: &mut [f32], offsets: &mut [f32]) {
        for run in 0..Self::GROUPS * Self::RUNS {
            (scales[run], offsets[run]) = Self::factors(block, run);
        }
    }
}

/// Repeats `$body` for each of a block's groups. With `$part` a constant, its shifts and indices are too.
macro_rules! for_each_part {
    ($part:ident in $block:ty => $body:block) => {
        for_each_part!($part, $block, $body; 0 1 2 3 4 5 6 7)
    };
    ($part:ident, $block:ty, $body:block; $($number:literal)+) => {{$(
        let $part: usize = $number;
        if $part < <$block>::GROUPS $body
    )+}};
}
pub(crate) use for_each_part;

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
pub(super) fn decode<S: Simd, B: Block>(simd: S, bytes: &[u8], values: &mut [f32]) {
    for (block, values) in bytes.chunks_exact(B::BYTES).zip(values.chunks_exact_mut(B::GROUPS * GROUP)) {
        for_each_part!(part in B => {
            let (low, high) = B::quants(simd, block, part).widen();
            let (first, second) = values[part * GROUP..][..GROUP].split_at_mut(GROUP / 2);
            scale_run(low, B::factors(block, part * B::RUNS), first);
            scale_run(high, B::factors(block, (part + 1) * B::RUNS - 1), second);
        });
    }
}

#[inline(always)]
fn scale_run<S: Simd>(quants: i16x16<S>, (scale, offset): (f32, f32), values: &mut [f32]) {
    let (low, high) = quants.widen();
    (low.to_float::<f32x8<S>>() * scale - offset).store_slice(&mut values[..8]);
    (high.to_float::<f32x8<S>>() * scale - offset).store_slice(&mut values[8..]);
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

/// From each of the 32 bytes at `at`, the `bits` bits from bit `shift` on.
#[inline(always)]
fn field<S: Simd>(simd: S, block: &[u8], at: usize, shift: usize, bits: u8) -> u8x32<S> {
    (u8x32::from_slice(simd, &block[at..][..GROUP]) >> shift as u32) & (u8::MAX >> (8 - bits))
}

/// Sixteen bytes hold weights 0 to 15 in their low halves, and 16 to 31 in their high halves.
#[inline(always)]
fn nibbles<S: Simd>(simd: S, bytes: &[u8]) -> u8x32<S> {
    let twice: u32x8<S> = u8x32::block_splat(u8x16::from_slice(simd, &bytes[..16])).bitcast();
    (twice >> u32x8::from_slice(simd, &[0, 0, 0, 0, 4, 4, 4, 4])).bitcast::<u8x32<S>>() & 15
}

/// Four bytes of fifth bits, and then the nibbles.
#[inline(always)]
fn five_bit<S: Simd>(simd: S, bytes: &[u8]) -> u8x32<S> {
    let fifths: u8x32<S> = u32x8::splat(simd, u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])).bitcast();
    let (owners, places) = (u8x32::from_fn(simd, |i| i as u8 / 8), u8x32::from_fn(simd, |i| 1 << (i % 8)));
    let is_set = (fifths.swizzle_dyn_within_blocks(owners) & places).simd_eq(places);
    nibbles(simd, &bytes[4..]) | is_set.select(u8x32::splat(simd, 16), u8x32::splat(simd, 0))
}

#[inline(always)]
fn levels<S: Simd>(simd: S, bytes: &[u8]) -> u8x32<S> {
    const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    let levels = u8x32::block_splat(u8x16::from_slice(simd, bytemuck::cast_slice(&LEVELS)));
    levels.swizzle_dyn_within_blocks(nibbles(simd, bytes))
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
        |$simd:ident, $block:ident, $part:tt| $quants:expr; |$run:tt| $factors:expr })+) => {$(
        pub(crate) struct $name;

        impl Block for $name {
            $(const $constant: $kind = $value;)+

            #[inline(always)]
            fn quants<S: Simd>($simd: S, $block: &[u8], $part: usize) -> i8x32<S> {
                let quants: u8x32<S> = $quants;
                quants.bitcast()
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
        |simd, block, _| u8x32::from_slice(simd, &block[2..34]);
        |_| (half_at(block, 0), 0.0)
    }
    Q4_0 {
        GROUPS: usize = 1, BYTES: usize = 18;
        |simd, block, _| nibbles(simd, &block[2..]) - 8;
        |_| (half_at(block, 0), 0.0)
    }
    Q4_1 {
        GROUPS: usize = 1, BYTES: usize = 20, HAS_OFFSETS: bool = true;
        |simd, block, _| nibbles(simd, &block[4..]);
        |_| (half_at(block, 0), -half_at(block, 2))
    }
    Q5_0 {
        GROUPS: usize = 1, BYTES: usize = 22;
        |simd, block, _| five_bit(simd, &block[2..]) - 16;
        |_| (half_at(block, 0), 0.0)
    }
    Q5_1 {
        GROUPS: usize = 1, BYTES: usize = 24, HAS_OFFSETS: bool = true;
        |simd, block, _| five_bit(simd, &block[4..]);
        |_| (half_at(block, 0), -half_at(block, 2))
    }
    Q2K {
        GROUPS: usize = 8, BYTES: usize = 84, RUNS: usize = 2, HAS_OFFSETS: bool = true;
        |simd, block, part| field(simd, block, 16 + part / 4 * 32, part % 4 * 2, 2);
        |run| (half_at(block, 80) * f32::from(block[run] & 15), half_at(block, 82) * f32::from(block[run] >> 4))
    }
    Q3K {
        GROUPS: usize = 8, BYTES: usize = 110, RUNS: usize = 2;
        |simd, block, part| (field(simd, block, 32 + part / 4 * 32, part % 4 * 2, 2) | field(simd, block, 0, part, 1) << 2) - 4;
        |run| (half_at(block, 108) * (f32::from(q3_k_scale(block, run)) - 32.0), 0.0)
    }
    Q4K {
        GROUPS: usize = 8, BYTES: usize = 144, HAS_OFFSETS: bool = true;
        |simd, block, part| field(simd, block, 16 + part / 2 * 32, part % 2 * 4, 4);
        |run| scaled_k_factors(block, run)
    }
    Q5K {
        GROUPS: usize = 8, BYTES: usize = 176, HAS_OFFSETS: bool = true;
        |simd, block, part| field(simd, block, 48 + part / 2 * 32, part % 2 * 4, 4) | field(simd, block, 16, part, 1) << 4;
        |run| scaled_k_factors(block, run)
    }
    Q6K {
        GROUPS: usize = 8, BYTES: usize = 210, RUNS: usize = 2;
        |simd, block, part| {
            let (side, quarter) = (part / 4, part % 4);
            let low = field(simd, block, side * 64 + quarter % 2 * 32, quarter / 2 * 4, 4);
            (low | field(simd, block, 128 + side * 32, 2 * quarter, 2) << 4) - 32
        };
        |run| (half_at(block, 208) * f32::from(block[192 + run].cast_signed()), 0.0)
    }
    Iq4Nl {
        GROUPS: usize = 1, BYTES: usize = 18;
        |simd, block, _| levels(simd, &block[2..]);
        |_| (half_at(block, 0), 0.0)
    }
    Iq4Xs {
        GROUPS: usize = 8, BYTES: usize = 136;
        |simd, block, part| levels(simd, &block[8 + 16 * part..]);
        |run| {
            let scale = block[4 + run / 2] >> (run % 2 * 4) & 15 | (block[2 + run / 4] >> (run % 4 * 2) & 3) << 4;
            (half_at(block, 0) * (f32::from(scale) - 32.0), 0.0)
        }
    }
}
