//! Moves lanes about, so that each of a vector's has the sum of one run or of one row.

use std::ops::Add;

use fearless_simd::prelude::*;
use fearless_simd::{i32x8, u64x4};

/// Each half as a matrix of its own: lane `i` of vector `j` changes places with lane `j` of vector `i`.
#[inline(always)]
pub(super) fn transposed<S: Simd>([a, b, c, d]: [i32x8<S>; 4]) -> [i32x8<S>; 4] {
    let [ac, bd] = [zipped(a, c), zipped(b, d)];
    let [low, high] = [zipped(ac[0], bd[0]), zipped(ac[1], bd[1])];
    [low[0], low[1], high[0], high[1]]
}

/// In each half, `[l0, r0, l1, r1]` and `[l2, r2, l3, r3]`.
#[inline(always)]
fn zipped<S: Simd>(left: i32x8<S>, right: i32x8<S>) -> [i32x8<S>; 2] {
    // The portable way would take AVX2's vectors apart, though it can shuffle both halves at once.
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = left.simd.level().as_avx2() {
        use std::arch::x86_64::{__m256i, _mm256_unpackhi_epi32, _mm256_unpacklo_epi32};
        fearless_simd::kernel!(
            #[inline(always)]
            fn unpacked(avx2: Avx2, left: __m256i, right: __m256i) -> [__m256i; 2] {
                [_mm256_unpacklo_epi32(left, right), _mm256_unpackhi_epi32(left, right)]
            }
        );
        let raw = |vector: i32x8<S>| i32x8::from_slice(avx2, vector.as_slice()).into();
        let [low, high] = unpacked(avx2, raw(left), raw(right));
        let vector = |raw: __m256i| i32x8::from_slice(left.simd, i32x8::simd_from(avx2, raw).as_slice());
        return [vector(low), vector(high)];
    }
    let (left, right) = (left.split(), right.split());
    [
        left.0.zip_low(right.0).combine(left.1.zip_low(right.1)),
        left.0.zip_high(right.0).combine(left.1.zip_high(right.1)),
    ]
}

/// The sum of the halves of `first`, and then that of the halves of `second`.
#[inline(always)]
pub(super) fn halves_added<S: Simd, V>(first: V, second: V) -> V
where
    V: SimdSplit<S, Split: SimdCombine<S, Combined = V>> + Add<Output = V>,
{
    let (first, second) = (first.split(), second.split());
    first.0.combine(second.1) + first.1.combine(second.0)
}

/// Eight sums of runs, from two vectors that have the first halves of four groups, and then their second halves.
/// With two runs to a group, `eight` chooses between the vectors.
#[inline(always)]
pub(super) fn by_run<S: Simd>(fours: [i32x8<S>; 2], runs: usize, eight: usize) -> i32x8<S> {
    if runs == 1 {
        return halves_added(fours[0], fours[1]);
    }
    let (first, second) = fours[eight].split();
    first.zip_low(second).combine(first.zip_high(second))
}

/// From two fours of [`transposed`] groups, vectors in which each lane has one run. With two runs to a group, each four
/// keeps its vectors.
#[inline(always)]
pub(super) fn lane_for_each_run<S: Simd>(fours: [[i32x8<S>; 4]; 2], runs: usize) -> [i32x8<S>; 8] {
    let mut turned = [fours[0][0]; 8];
    for at in 0..4 {
        let (first, second) = (fours[0][at].split(), fours[1][at].split());
        [turned[at], turned[4 + at]] = match runs {
            1 => [first.0.combine(second.0), first.1.combine(second.1)],
            _ => [by_run([fours[0][at]; 2], 2, 0), by_run([fours[1][at]; 2], 2, 0)],
        };
    }
    turned
}

/// Eight bytes of the first and eight of the second, in turn.
#[inline(always)]
pub(super) fn by_eights<S: Simd>(first: i32x8<S>, second: i32x8<S>) -> [i32x8<S>; 2] {
    let (front, back) = first.bitcast::<u64x4<S>>().interleave(second.bitcast::<u64x4<S>>());
    [front.bitcast(), back.bitcast()]
}
