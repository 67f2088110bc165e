//! How products of whole numbers become a result. Every method keeps to it, and so gives the same bits.
//!
//! A run is the columns that share a scale. Its products are added up exactly, and join one of [`TOTALS`] sums in f32,
//! which the runs of a row take in turn. A few tokens have those in the lanes of a vector; many have a vector for each.

use std::ops::Add;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

pub(super) const TOTALS: usize = 8;

/// Takes off what the run's offset comes to. `worth` is the sum of its inputs.
#[inline(always)]
pub(super) fn shift<S: Simd, V: SimdFloat<S, Element = f32>>(total: V, worth: V, offset: V) -> V {
    (-worth).mul_add(offset, total)
}

/// Adds the run's products, after its [`shift`].
#[inline(always)]
pub(super) fn add<S: Simd, V: SimdFloat<S, Element = f32>>(total: V, products: V, scale: V) -> V {
    products.mul_add(scale, total)
}

#[inline(always)]
pub(super) fn join<T: Add<Output = T>>([a, b, c, d, e, f, g, h]: [T; TOTALS]) -> T {
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

/// The [`join`] of a vector's lanes.
#[inline(always)]
pub(super) fn join_lanes<S: Simd>(totals: f32x8<S>) -> f32 {
    let (first, second) = totals.split();
    let fours = first + second;
    let twos = fours + fours.zip_high(fours).unzip_low(fours);
    twos[0] + twos[1]
}
