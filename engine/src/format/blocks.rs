//! The blocks of each quantised format, unpacked in Rust: the twin of `shaders/formats/`.
//!
//! Everything here is inlined so that the CPU backend can compile it for each SIMD level.

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i8x16, i8x32, i16x16, i32x8, u8x16, u8x32, u16x8, u32x4, u32x8};
use keel_shaders::layout::GROUP;

use super::Format;
use super::codebooks::{self, Gathered, IQ1_M_UNIT_AT, fields, odd_multiples, signed};
use super::floats::half_at;

/// A block holds groups of 32 weights. A weight is `quant * scale - offset`.
pub(crate) trait Block {
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    const FORMAT: Format;
    const GROUPS: usize;
    const BYTES: usize;
    /// The width of a quant, once it is unpacked.
    const BITS: u32;
    /// How many runs of weights in a group have their own scale and offset.
    const RUNS: usize = 1;
    /// If so, no quant is negative.
    const HAS_OFFSETS: bool = false;
    /// If so, the block starts with a byte for [`powers`], and has no other scale.
    const HAS_EXPONENT: bool = false;

    /// It comes before any of the block's quants.
    #[inline(always)]
    fn gather<S: Simd>(_: S, _block: &[u8], _: &mut Gathered) {}

    fn quants<S: Simd>(simd: S, block: &[u8], part: usize, gathered: &Gathered) -> i8x32<S>;

    /// The scale of each of the block's runs, and their offsets if it has any.
    fn factors<S: Simd>(simd: S, block: &[u8], scales: &mut [f32], offsets: &mut [f32]);
}

/// Repeats `$body` for each of a block's groups. With `$part` a constant, its shifts and indices are too.
macro_rules! for_each_part {
    ($part:ident in $block:ty => $body:block) => {
        for_each_part!($part, $block, $body; 0 1 2 3 4 5 6 7)
    };
    ($part:ident, $block:ty, $body:block; $($number:literal)+) => {{$(
        // Being constant, the test keeps the compiler from generating the other groups at all.
        if const { $number < <$block>::GROUPS } {
            let $part: usize = $number;
            $body
        }
    )+}};
}
pub(crate) use for_each_part;

/// Evaluates `$body` with `$block` as the format's [`Block`], or `$floats` if it has none.
macro_rules! with_block {
    ($format:expr, $block:ident => $body:expr, _ => $floats:expr) => {
        with_block!($format, $block, $body, $floats; Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2K Q3K Q4K Q5K Q6K
            Iq1S Iq1M Iq2Xxs Iq2Xs Iq2S Iq3Xxs Iq3S Iq4Nl Iq4Xs Mxfp4)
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
    let mut gathered = Gathered::zeroed();
    for (block, values) in bytes.chunks_exact(B::BYTES).zip(values.chunks_exact_mut(B::GROUPS * GROUP)) {
        let (mut scales, mut offsets) = ([0.0; 16], [0.0; 16]);
        B::factors(simd, block, &mut scales[..B::GROUPS * B::RUNS], &mut offsets[..B::GROUPS * B::RUNS]);
        B::gather(simd, block, &mut gathered);
        for_each_part!(part in B => {
            let (low, high) = B::quants(simd, block, part, &gathered).widen();
            let runs = [part * B::RUNS, (part + 1) * B::RUNS - 1];
            let (first, second) = values[part * GROUP..][..GROUP].split_at_mut(GROUP / 2);
            scale_run(low, scales[runs[0]], offsets[runs[0]], first);
            scale_run(high, scales[runs[1]], offsets[runs[1]], second);
        });
    }
}

#[inline(always)]
fn scale_run<S: Simd>(quants: i16x16<S>, scale: f32, offset: f32, values: &mut [f32]) {
    let (low, high) = quants.widen();
    (low.to_float::<f32x8<S>>() * scale - offset).store_slice(&mut values[..8]);
    (high.to_float::<f32x8<S>>() * scale - offset).store_slice(&mut values[8..]);
}

#[inline(always)]
pub(crate) fn word_at(block: &[u8], at: usize) -> u32 {
    bytemuck::pod_read_unaligned(&block[at..at + 4])
}

#[inline(always)]
fn eight_words<S: Simd>(simd: S, block: &[u8], at: usize) -> u32x8<S> {
    u8x32::from_slice(simd, &block[at..at + 32]).bitcast()
}

#[inline(always)]
fn eight_shorts<S: Simd>(simd: S, block: &[u8], at: usize) -> u32x8<S> {
    let (low, high) = u8x16::from_slice(simd, &block[at..at + 16]).bitcast::<u16x8<S>>().widen();
    low.combine(high)
}

/// The second of the two words that each group of IQ2_XXS has: its signs, below its scale.
#[inline(always)]
fn second_words<S: Simd>(simd: S, block: &[u8]) -> u32x8<S> {
    eight_words(simd, block, 2).unzip_high(eight_words(simd, block, 34))
}

/// The nibbles of the word at `at`, from its low end.
#[inline(always)]
fn eight_nibbles<S: Simd>(simd: S, block: &[u8], at: usize) -> u32x8<S> {
    u32x8::splat(simd, word_at(block, at)) >> u32x8::from_fn(simd, |run| 4 * run as u32) & 15
}

/// The scales of an IQ2 block that ends in a nibble for each of sixteen runs.
#[inline(always)]
fn sixteen_scales<S: Simd>(simd: S, block: &[u8], at: usize, scales: &mut [f32]) {
    let unit = half_at(simd, block, 0) / 8.0;
    odd_multiples(eight_nibbles(simd, block, at), unit, &mut scales[..8]);
    odd_multiples(eight_nibbles(simd, block, at + 4), unit, &mut scales[8..]);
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
    let fifths: u8x32<S> = u32x8::splat(simd, bytemuck::pod_read_unaligned(&bytes[..4])).bitcast();
    let owners = u8x32::from_fn(simd, |i| i as u8 / 8);
    let places = u8x32::from_fn(simd, |i| 1 << (i % 8));
    let is_set = (fifths.swizzle_dyn_within_blocks(owners) & places).simd_eq(places);
    nibbles(simd, &bytes[4..]) | is_set.select(u8x32::splat(simd, 16), u8x32::splat(simd, 0))
}

const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the values of a 4-bit float, which makes them whole.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

#[inline(always)]
fn named<S: Simd>(simd: S, levels: &[i8; 16], bytes: &[u8]) -> u8x32<S> {
    let levels = u8x32::block_splat(u8x16::from_slice(simd, bytemuck::cast_slice(levels)));
    levels.swizzle_dyn_within_blocks(nibbles(simd, bytes))
}

/// Two to the power of each byte, less 128.
#[inline(always)]
pub(crate) fn powers<S: Simd>(bytes: i32x8<S>) -> f32x8<S> {
    // The second is the larger only for the two powers that are subnormal.
    ((bytes - 1) << 23).max((bytes + 1) << 21).bitcast()
}

/// The 6-bit scales of a Q4_K or Q5_K block's eight groups, and then their offsets.
#[inline(always)]
pub(crate) fn k_factors<S: Simd>(simd: S, block: &[u8]) -> u8x16<S> {
    // Words 1 and 2 have the first four of each, and the top bits of the others. Word 3 has their low bits.
    let header = u8x16::from_slice(simd, &block[..16]);
    let words = |order: [u8; 4]| u8x16::from_fn(simd, |i| 4 * order[i / 4] + i as u8 % 4);
    let lanes = |lanes: [u32; 4]| u32x4::from_slice(simd, &lanes);
    let low =
        header.swizzle_dyn_within_blocks(words([1, 3, 2, 3])).bitcast::<u32x4<S>>() >> lanes([0, 0, 0, 4]);
    let high = header.swizzle_dyn_within_blocks(words([1, 1, 2, 2])).bitcast::<u32x4<S>>() >> 2;
    let low = low & lanes([0x3f3f_3f3f, 0x0f0f_0f0f, 0x3f3f_3f3f, 0x0f0f_0f0f]);
    (low | high & lanes([0, 0x3030_3030, 0, 0x3030_3030])).bitcast()
}

/// The 6-bit scales, plus 32, of a Q3_K block's runs.
#[inline(always)]
pub(crate) fn q3_k_scales(block: &[u8]) -> [u8; 16] {
    let [first, second, tops] = bytemuck::pod_read_unaligned::<[u32; 3]>(&block[96..108]);
    let joined = |low: u32, high: u32| low & 0x0f0f_0f0f | (high & 0x0303_0303) << 4;
    bytemuck::cast([
        joined(first, tops),
        joined(second, tops >> 2),
        joined(first >> 4, tops >> 4),
        joined(second >> 4, tops >> 6),
    ])
}

/// Each half of `bytes`, times its unit.
#[inline(always)]
fn spread<S: Simd>(bytes: u8x16<S>, units: [f32; 2], (first, second): (&mut [f32], &mut [f32])) {
    let (low, high) = bytes.bitcast::<i8x16<S>>().widen();
    let (low, high) = low.combine(high).widen();
    (low.to_float::<f32x8<S>>() * units[0]).store_slice(first);
    (high.to_float::<f32x8<S>>() * units[1]).store_slice(second);
}

#[inline(always)]
fn spread_k_factors<S: Simd>(simd: S, block: &[u8], scales: &mut [f32], offsets: &mut [f32]) {
    spread(k_factors(simd, block), [half_at(simd, block, 0), half_at(simd, block, 2)], (scales, offsets));
}

macro_rules! blocks {
    ($($name:ident { $($constant:ident: $kind:ty = $value:literal),+;
        |$simd:ident, $block:ident, $part:tt| $quants:expr; |$scales:tt, $offsets:tt| $factors:expr
        $(; |$gathered:ident| $gather:expr)? })+) => {$(
        pub(crate) struct $name;

        impl Block for $name {
            const FORMAT: Format = Format::$name;
            $(const $constant: $kind = $value;)+

            $(#[inline(always)]
            fn gather<S: Simd>($simd: S, $block: &[u8], $gathered: &mut Gathered) {
                $gather;
            })?

            #[inline(always)]
            fn quants<S: Simd>($simd: S, $block: &[u8], $part: usize, _gathered: &Gathered) -> i8x32<S> {
                $(let ($gathered, _) = (_gathered, $block);)?
                let quants: u8x32<S> = $quants;
                quants.bitcast()
            }

            #[inline(always)]
            fn factors<S: Simd>($simd: S, $block: &[u8], $scales: &mut [f32], $offsets: &mut [f32]) {
                $factors;
            }
        }
    )+};
}

blocks! {
    Q8_0 {
        GROUPS: usize = 1, BYTES: usize = 34, BITS: u32 = 8;
        |simd, block, _| u8x32::from_slice(simd, &block[2..34]);
        |scales, _| scales[0] = half_at(simd, block, 0)
    }
    Q4_0 {
        GROUPS: usize = 1, BYTES: usize = 18, BITS: u32 = 4;
        |simd, block, _| nibbles(simd, &block[2..]) - 8;
        |scales, _| scales[0] = half_at(simd, block, 0)
    }
    Q4_1 {
        GROUPS: usize = 1, BYTES: usize = 20, BITS: u32 = 4, HAS_OFFSETS: bool = true;
        |simd, block, _| nibbles(simd, &block[4..]);
        |scales, offsets| (scales[0], offsets[0]) = (half_at(simd, block, 0), -half_at(simd, block, 2))
    }
    Q5_0 {
        GROUPS: usize = 1, BYTES: usize = 22, BITS: u32 = 5;
        |simd, block, _| five_bit(simd, &block[2..]) - 16;
        |scales, _| scales[0] = half_at(simd, block, 0)
    }
    Q5_1 {
        GROUPS: usize = 1, BYTES: usize = 24, BITS: u32 = 5, HAS_OFFSETS: bool = true;
        |simd, block, _| five_bit(simd, &block[4..]);
        |scales, offsets| (scales[0], offsets[0]) = (half_at(simd, block, 0), -half_at(simd, block, 2))
    }
    Q2K {
        GROUPS: usize = 8, BYTES: usize = 84, BITS: u32 = 2, RUNS: usize = 2, HAS_OFFSETS: bool = true;
        |simd, block, part| field(simd, block, 16 + part / 4 * 32, part % 4 * 2, 2);
        |scales, offsets| {
            let both = u8x16::from_slice(simd, &block[..16]);
            spread(both & 15, [half_at(simd, block, 80); 2], scales.split_at_mut(8));
            spread(both >> 4, [half_at(simd, block, 82); 2], offsets.split_at_mut(8));
        }
    }
    Q3K {
        GROUPS: usize = 8, BYTES: usize = 110, BITS: u32 = 3, RUNS: usize = 2;
        |simd, block, part| (field(simd, block, 32 + part / 4 * 32, part % 4 * 2, 2) | field(simd, block, 0, part, 1) << 2) - 4;
        |scales, _| spread(u8x16::from_slice(simd, &q3_k_scales(block)) - 32, [half_at(simd, block, 108); 2], scales.split_at_mut(8))
    }
    Q4K {
        GROUPS: usize = 8, BYTES: usize = 144, BITS: u32 = 4, HAS_OFFSETS: bool = true;
        |simd, block, part| field(simd, block, 16 + part / 2 * 32, part % 2 * 4, 4);
        |scales, offsets| spread_k_factors(simd, block, scales, offsets)
    }
    Q5K {
        GROUPS: usize = 8, BYTES: usize = 176, BITS: u32 = 5, HAS_OFFSETS: bool = true;
        |simd, block, part| field(simd, block, 48 + part / 2 * 32, part % 2 * 4, 4) | field(simd, block, 16, part, 1) << 4;
        |scales, offsets| spread_k_factors(simd, block, scales, offsets)
    }
    Q6K {
        GROUPS: usize = 8, BYTES: usize = 210, BITS: u32 = 6, RUNS: usize = 2;
        |simd, block, part| {
            let (side, quarter) = (part / 4, part % 4);
            let low = field(simd, block, side * 64 + quarter % 2 * 32, quarter / 2 * 4, 4);
            (low | field(simd, block, 128 + side * 32, 2 * quarter, 2) << 4) - 32
        };
        |scales, _| spread(u8x16::from_slice(simd, &block[192..208]), [half_at(simd, block, 208); 2], scales.split_at_mut(8))
    }
    Iq1S {
        GROUPS: usize = 8, BYTES: usize = 50, BITS: u32 = 5;
        |simd, block, part| gathered.shifted(codebooks::IQ1.octets(simd, &gathered.names, part), part);
        |scales, _| odd_multiples(eight_shorts(simd, block, 34) >> 12 & 7, half_at(simd, block, 0) / 8.0, scales);
        |gathered| {
            let bits = eight_shorts(simd, block, 34);
            gathered.set_names(0, &block[2..], fields(bits, 3, 3));
            gathered.set_shifts(fields(bits >> 15, 1, 0));
        }
    }
    Iq1M {
        GROUPS: usize = 8, BYTES: usize = 56, BITS: u32 = 5, RUNS: usize = 2;
        |simd, block, part| gathered.shifted(codebooks::IQ1.octets(simd, &gathered.names, part), part);
        |scales, _| {
            let byte = |i: usize| block[IQ1_M_UNIT_AT[i]] >> 4 | block[IQ1_M_UNIT_AT[i + 1]] & 0xf0;
            let unit = half_at(simd, &[byte(0), byte(2)], 0) / 8.0;
            let places = u32x8::from_slice(simd, &[0, 3, 6, 9, 16, 19, 22, 25]);
            odd_multiples(u32x8::splat(simd, word_at(block, 48)) >> places & 7, unit, &mut scales[..8]);
            odd_multiples(u32x8::splat(simd, word_at(block, 52)) >> places & 7, unit, &mut scales[8..]);
        };
        |gathered| {
            let nibbles = fields(eight_shorts(simd, block, 32), 4, 4);
            gathered.set_names(0, block, nibbles);
            gathered.set_shifts(nibbles >> 3 & 0x0101_0101);
        }
    }
    Iq2Xxs {
        GROUPS: usize = 8, BYTES: usize = 66, BITS: u32 = 7;
        |simd, block, part| gathered.signed(codebooks::IQ2_XXS.octets(simd, &block[2..], 2 * part), part);
        |scales, _| odd_multiples(second_words(simd, block) >> 28, half_at(simd, block, 0) / 8.0, scales);
        |gathered| gathered.set_sevens(fields(second_words(simd, block), 7, 7))
    }
    Iq2Xs {
        GROUPS: usize = 8, BYTES: usize = 74, BITS: u32 = 7, RUNS: usize = 2;
        |simd, block, part| gathered.signed(codebooks::IQ2_XS.octets(simd, &gathered.names, part), part);
        |scales, _| sixteen_scales(simd, block, 66, scales);
        |gathered| {
            bytemuck::cast_slice_mut(&mut gathered.names[..32]).copy_from_slice(&block[2..66]);
            let high = u8x32::from_slice(simd, &block[2..34]).unzip_high(u8x32::from_slice(simd, &block[34..66]));
            gathered.set_sevens(high.bitcast::<u32x8<S>>() >> 1 & 0x7f7f_7f7f);
        }
    }
    Iq2S {
        GROUPS: usize = 8, BYTES: usize = 82, BITS: u32 = 7, RUNS: usize = 2;
        |simd, block, part| signed(codebooks::IQ2_S.octets(simd, &gathered.names, part), word_at(block, 34 + 4 * part));
        |scales, _| sixteen_scales(simd, block, 74, scales);
        |gathered| gathered.set_names(0, &block[2..], fields(u32x8::from_fn(simd, |part| block[66 + part].into()), 2, 2))
    }
    Iq3Xxs {
        GROUPS: usize = 8, BYTES: usize = 98, BITS: u32 = 7;
        |simd, block, part| gathered.signed(codebooks::IQ3_XXS.quads(simd, &block[2..], part), part);
        |scales, _| odd_multiples(eight_words(simd, block, 66) >> 28, half_at(simd, block, 0) / 4.0, scales);
        |gathered| gathered.set_sevens(fields(eight_words(simd, block, 66), 7, 7))
    }
    Iq3S {
        GROUPS: usize = 8, BYTES: usize = 110, BITS: u32 = 5;
        |simd, block, part| signed(codebooks::IQ3_S.quads(simd, &gathered.names, part), word_at(block, 74 + 4 * part));
        |scales, _| odd_multiples(eight_nibbles(simd, block, 106), half_at(simd, block, 0), scales);
        |gathered| {
            gathered.set_names(0, &block[2..], fields(eight_nibbles(simd, block, 66), 1, 1));
            gathered.set_names(32, &block[34..], fields(eight_nibbles(simd, block, 70), 1, 1));
        }
    }
    Iq4Nl {
        GROUPS: usize = 1, BYTES: usize = 18, BITS: u32 = 8;
        |simd, block, _| named(simd, &IQ4_LEVELS, &block[2..]);
        |scales, _| scales[0] = half_at(simd, block, 0)
    }
    Iq4Xs {
        GROUPS: usize = 8, BYTES: usize = 136, BITS: u32 = 8;
        |simd, block, part| named(simd, &IQ4_LEVELS, &block[8 + 16 * part..]);
        |scales, _| {
            let low = eight_nibbles(simd, block, 4);
            let high = u32x8::splat(simd, word_at(block, 2)) >> u32x8::from_fn(simd, |run| 2 * run as u32) & 3;
            let centred: i32x8<S> = ((low | high << 4) - 32).bitcast();
            (centred.to_float::<f32x8<S>>() * half_at(simd, block, 0)).store_slice(scales);
        }
    }
    Mxfp4 {
        GROUPS: usize = 1, BYTES: usize = 17, BITS: u32 = 5, HAS_EXPONENT: bool = true;
        |simd, block, _| named(simd, &FP4_LEVELS, &block[1..]);
        |scales, _| scales[0] = powers(i32x8::splat(simd, block[0].into()))[0]
    }
}
