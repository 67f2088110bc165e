//! The instructions that multiply shorts and add them up in pairs, which every CPU has in some form.

use fearless_simd::prelude::*;
use fearless_simd::{i16x8, i32x4};

/// Adds to each lane the products of its two quants and its two inputs.
#[inline(always)]
pub(super) fn multiply_add<S: Simd>(mut sums: S::i32s, quants: S::i32s, inputs: S::i32s) -> S::i32s {
    let simd = sums.token();
    #[cfg(target_arch = "x86_64")]
    if let fearless_simd::Level::Avx2(avx2) = simd.level() {
        use std::arch::x86_64::{__m256i, _mm256_add_epi32, _mm256_madd_epi16};

        use fearless_simd::i32x8;
        fearless_simd::kernel!(
            #[inline(always)]
            fn pairs(avx2: Avx2, sums: __m256i, quants: __m256i, inputs: __m256i) -> __m256i {
                let mut sums = _mm256_add_epi32(sums, _mm256_madd_epi16(quants, inputs));
                // SAFETY: it is empty. It keeps the compiler from regrouping a tile's sums, and spilling them.
                unsafe {
                    std::arch::asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags))
                };
                sums
            }
        );
        let raw = |vector: S::i32s| i32x8::from_slice(avx2, vector.as_slice()).into();
        let result = i32x8::simd_from(avx2, pairs(avx2, raw(sums), raw(quants), raw(inputs)));
        return S::i32s::from_slice(simd, result.as_slice());
    }
    for at in (0..S::i32s::LEN / 4).map(|fours| 4 * fours) {
        let four = |vector: S::i32s| i32x4::from_slice(simd, &vector.as_slice()[at..at + 4]);
        let products =
            four(quants).bitcast::<i16x8<S>>().pairwise_dot_product(four(inputs).bitcast::<i16x8<S>>());
        (four(sums) + products).store_slice(&mut sums.as_mut_slice()[at..at + 4]);
    }
    sums
}
