//! The commonest formats on AVX-512. Their words go to their lanes before they are unpacked, in a third of the steps.

use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{Avx512, f32x16, i32x16, u8x16, u8x64};

use super::turned::Turned;
use crate::format::blocks::Block;

type Words = i32x16<Avx512>;

const NIBBLES: i32 = 0x0f0f_0f0f;

/// A constant, from each lane's row and run.
#[inline(always)]
fn lanes(simd: Avx512, value: impl Fn(usize, usize) -> usize) -> Words {
    let mut lanes = [0; 16];
    for (lane, place) in lanes.iter_mut().enumerate() {
        *place = value(lane / 8, lane % 8) as i32;
    }
    Words::from_slice(simd, &lanes)
}

/// For each row and run, that one of the 32 words.
#[inline(always)]
pub(super) fn picked([first, second]: [Words; 2], word: impl Fn(usize, usize) -> usize) -> Words {
    fearless_simd::kernel!(
        #[inline(always)]
        fn permuted(avx512: Avx512, first: __m512i, places: __m512i, second: __m512i) -> __m512i {
            _mm512_permutex2var_epi32(first, places, second)
        }
    );
    let simd = first.simd;
    permuted(simd, first.into(), lanes(simd, word).into(), second.into()).simd_into(simd)
}

/// Each run's word, turned right by so many bits.
#[inline(always)]
fn rotated(words: Words, bits: impl Fn(usize) -> usize) -> Words {
    fearless_simd::kernel!(
        #[inline(always)]
        fn right(avx512: Avx512, words: __m512i, bits: __m512i) -> __m512i {
            _mm512_rorv_epi32(words, bits)
        }
    );
    right(words.simd, words.into(), lanes(words.simd, |_, run| bits(run) % 32).into()).simd_into(words.simd)
}

/// The 64 bytes of each row from `at` on.
#[inline(always)]
fn words(simd: Avx512, [first, second]: [&[u8]; 2], at: usize) -> [Words; 2] {
    [
        u8x64::from_slice(simd, &first[at..at + 64]).bitcast(),
        u8x64::from_slice(simd, &second[at..at + 64]).bitcast(),
    ]
}

/// The f16 in the low half of each word.
#[inline(always)]
fn widened(words: Words) -> f32x16<Avx512> {
    fearless_simd::kernel!(
        #[inline(always)]
        fn halves(avx512: Avx512, words: __m512i) -> __m512 {
            _mm512_cvtph_ps(_mm512_cvtepi32_epi16(words))
        }
    );
    halves(words.simd, words.into()).simd_into(words.simd)
}

/// Each run's scale and offset, from a header of Q4_K or Q5_K.
#[inline(always)]
fn k_factors(simd: Avx512, [first, second]: [&[u8]; 2]) -> [f32x16<Avx512>; 2] {
    fearless_simd::kernel!(
        #[inline(always)]
        fn spread(
            avx512: Avx512,
            headers: __m256i,
            places: [__m512i; 2],
            picks: [__m512i; 2],
        ) -> [__m512; 2] {
            let units = _mm512_cvtph_ps(headers);
            let bytes = _mm512_permutexvar_epi8(places[0], _mm512_castsi256_si512(headers));
            let mut factors = [units; 2];
            for kind in 0..2 {
                // The low four bits are in a lane's first byte, and the two above them in its second.
                let parts = _mm512_multishift_epi64_epi8(picks[kind], bytes);
                let whole = _mm512_maddubs_epi16(
                    _mm512_and_si512(parts, _mm512_set1_epi32(0x030f)),
                    _mm512_set1_epi16(0x1001),
                );
                let unit =
                    _mm512_permutexvar_ps(_mm512_add_epi32(places[1], _mm512_set1_epi32(kind as i32)), units);
                factors[kind] = _mm512_mul_ps(_mm512_cvtepi32_ps(whole), unit);
            }
            factors
        }
    );
    let headers = u8x16::from_slice(simd, &first[..16]).combine(u8x16::from_slice(simd, &second[..16]));
    // Words 1 and 2 have the first four scales and offsets, and the top bits of the others. Word 3 has their low bits.
    let places =
        [lanes(simd, |row, run| (16 * row + run % 4) * 0x01_0101 + 0x0c_0804), lanes(simd, |row, _| 8 * row)];
    let picks = |kind: usize| {
        lanes(simd, |_, run| {
            let [low, high] = if run < 4 { [8 * kind, 8 * kind + 4] } else { [16 + 4 * kind, 8 * kind + 6] };
            (low | high << 8) + run % 2 * 0x2020
        })
    };
    let [scales, offsets] = spread(
        simd,
        headers.into(),
        [places[0].into(), places[1].into()],
        [picks(0).into(), picks(1).into()],
    );
    [scales.simd_into(simd), offsets.simd_into(simd)]
}

/// Q4_K and Q5_K.
#[inline(always)]
pub(super) fn with_offsets<B: Block>(simd: Avx512, rows: [&[u8]; 2]) -> Turned<Avx512> {
    let start = words(simd, rows, 0);
    let [mut scales, offsets] = k_factors(simd, rows);

    // Each 32 bytes have a group in their low nibbles and the next in their high ones.
    let [front, back] = [words(simd, rows, B::BYTES - 128), words(simd, rows, B::BYTES - 64)];
    let mut quants = [Words::splat(simd, 0); 8];
    for half in 0..2 {
        let halves = |upper: usize, at: usize| 8 * (2 * upper + at / 4) + 4 * half + at % 4;
        let both = [picked([front[0], back[0]], halves), picked([front[1], back[1]], halves)];
        let twos = twos(both);
        for word in 0..4 {
            let packed = picked([twos[word / 2]; 2], |row, run| run / 2 * 4 + 2 * row + word % 2);
            quants[4 * half + word] = if B::BITS == 4 {
                packed & lanes(simd, |_, run| (NIBBLES as usize) << (run % 2 * 4))
            } else {
                let fifths = picked(start, |row, _| 16 * row + 4 + 4 * half + word);
                rotated(packed, |run| run % 2 * 4) & NIBBLES | rotated(fifths, |run| 28 + run) & 0x1010_1010
            };
        }
    }
    if B::BITS == 4 {
        // The high nibbles were left in place. A power of two changes no rounding.
        scales *= f32x16::from_fn(simd, |lane| [1.0, 1.0 / 16.0][lane % 2]);
    }
    Turned { quants, scales: [scales; 2], offsets: [offsets; 2] }
}

#[inline(always)]
pub(super) fn q6_k(simd: Avx512, rows: [&[u8]; 2]) -> Turned<Avx512> {
    let tops = words(simd, rows, 128);
    // Its sixteen scales and its unit are in words 11 to 15, two bytes off.
    let end = words(simd, rows, 146);
    let unit = widened(picked(end, |row, _| 16 * row + 15) >> 16);
    let (mut quants, mut scales) = ([Words::splat(simd, 0); 8], [unit; 2]);
    for side in 0..2 {
        let lows = words(simd, rows, 64 * side);
        for word in 0..4 {
            let low = picked(lows, |row, run| 16 * row + run % 4 * 4 + word);
            let top = picked(tops, |row, run| 16 * row + 8 * side + run % 2 * 4 + word);
            quants[4 * side + word] = rotated(low, |run| run / 4 * 4) & NIBBLES
                | rotated(top, |run| 28 + run / 2 * 2) & 0x3030_3030;
        }
        let byte = |run: usize| 46 + 8 * side + run;
        let signed =
            rotated(picked(end, |row, run| 16 * row + byte(run) / 4), |run| 8 + 8 * (byte(run) % 4)) >> 24;
        scales[side] = unit * signed.to_float::<f32x16<_>>();
    }
    Turned { quants, scales, offsets: scales }
}

/// In each quarter, the first two words of both, and their last two.
#[inline(always)]
fn twos([first, second]: [Words; 2]) -> [Words; 2] {
    fearless_simd::kernel!(
        #[inline(always)]
        fn unpacked(avx512: Avx512, first: __m512i, second: __m512i) -> [__m512i; 2] {
            let mut both = [_mm512_unpacklo_epi64(first, second), _mm512_unpackhi_epi64(first, second)];
            for one in &mut both {
                // SAFETY: the assembly is empty. It keeps this shuffle from being joined with the next, which would take more.
                unsafe {
                    std::arch::asm!(
                        "/* {0} */",
                        inout(zmm_reg) * one,
                        options(pure, nomem, nostack, preserves_flags)
                    )
                };
            }
            both
        }
    );
    let [low, high] = unpacked(first.simd, first.into(), second.into());
    [low.simd_into(first.simd), high.simd_into(first.simd)]
}
