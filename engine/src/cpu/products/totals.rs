//! How products of whole numbers become a result. Every method keeps to it, and so gives the same bits.
//!
//! A run is the columns that share a scale. Its products are added up exactly, and join one of [`TOTALS`] sums in f32,
//! which the runs of a row take in turn. A few tokens have those in the lanes of a vector; many have a vector for each.
//! The groups that are left after a row's whole slices have one more sum, which is added to the [`join`] of the others.

use std::ops::Add;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::shuffles::{halves_added, transposed};

pub(super) const TOTALS: usize = 8;
/// Groups in a slice, which is whole blocks of any format.
pub(super) const SLICE_GROUPS: usize = 8;

/// Takes off what the run's offset comes to. `worth` is the sum of its inputs.
#[inline(always)]
pub(super) fn shift<S: Simd, V: SimdFloat<S, Element = f32>>(total: V, worth: V, offset: V) -> V {
    (-worth).mul_add(offset, total)
}

/// Adds the run's products, after its [`shift`]. `scale` is the weights' times the unit of the input's group.
#[inline(always)]
pub(super) fn add<S: Simd, V: SimdFloat<S, Element = f32>>(total: V, products: V, scale: V) -> V {
    products.mul_add(scale, total)
}

#[inline(always)]
pub(super) fn join<T: Add<Output = T>>([a, b, c, d, e, f, g, h]: [T; TOTALS]) -> T {
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

/// In each lane, the [`join`] of the lanes of that vector.
#[inline(always)]
pub(super) fn join_each<S: Simd>(totals: [f32x8<S>; 8]) -> f32x8<S> {
    let mut fours = [totals[0].bitcast(); 4];
    for (at, four) in fours.iter_mut().enumerate() {
        *four = halves_added(totals[at], totals[4 + at]).bitcast();
    }
    let [ae, bf, cg, dh] = transposed(fours);
    (ae.bitcast::<f32x8<S>>() + cg.bitcast::<f32x8<S>>())
        + (bf.bitcast::<f32x8<S>>() + dh.bitcast::<f32x8<S>>())
}
