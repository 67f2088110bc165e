//! The instructions that multiply shorts and add them up in pairs, which every CPU has in some form.

use fearless_simd::prelude::*;
use fearless_simd::{i16x8, i32x4};

/// Adds to each lane the products of its two quants and its two inputs.
#[inline(always)]
pub(super) fn multiply_add<S: Simd>(mut sums: S::i32s, quants: S::i32s, inputs: S::i32s) -> S::i32s {
    let simd = sums.token();
    #[cfg(target_arch = "x86_64")]
    if let fearless_simd::Level::Avx2(avx2) = simd.level() {
        use fearless_simd::{i16x16, i32x8};

        use super::fence::fenced;
        let shorts = |vector: S::i32s| i32x8::from_slice(avx2, vector.as_slice()).bitcast::<i16x16<_>>();
        let products = shorts(quants).pairwise_dot_product(shorts(inputs));
        return fenced(sums + S::i32s::from_slice(simd, products.as_slice()));
    }
    for at in (0..S::i32s::LEN / 4).map(|fours| 4 * fours) {
        let four = |vector: S::i32s| i32x4::from_slice(simd, &vector.as_slice()[at..at + 4]);
        let products =
            four(quants).bitcast::<i16x8<S>>().pairwise_dot_product(four(inputs).bitcast::<i16x8<S>>());
        (four(sums) + products).store_slice(&mut sums.as_mut_slice()[at..at + 4]);
    }
    sums
}
