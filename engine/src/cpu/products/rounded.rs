//! Activations as whole numbers: of 16 bits, which int8 instructions take as two digits, or of 8.

use fearless_simd::prelude::*;
use fearless_simd::{i8x32, i16x16};
use keel_shaders::layout::GROUP;

use crate::cpu::vectors::largest_magnitude;

/// The largest number whose two digits are both signed bytes.
const LARGEST: f32 = 127.0 * 256.0 + 127.0;

/// One token's input in 16 bits.
pub(super) struct Rounded {
    /// What one is worth.
    pub unit: f32,
    pub groups: Vec<[i16; GROUP]>,
}

impl Rounded {
    #[inline(always)]
    pub(super) fn new(values: &[f32]) -> Self {
        let mut groups = vec![[0; GROUP]; values.len() / GROUP];
        Self { unit: round(values, LARGEST, groups.as_flattened_mut(), |bits| bits as i16), groups }
    }

    #[inline(always)]
    pub(super) fn halves<S: Simd>(&self, simd: S, group: usize) -> [i16x16<S>; 2] {
        let (first, second) = self.groups[group].split_at(GROUP / 2);
        [i16x16::from_slice(simd, first), i16x16::from_slice(simd, second)]
    }
}

/// A group in 8 bits, and what one is worth.
#[inline(always)]
pub(super) fn to_bytes<S: Simd>(simd: S, values: &[f32; GROUP]) -> (f32, i8x32<S>) {
    let mut bytes = [0; GROUP];
    (round(values, 127.0, &mut bytes, |bits| bits as i8), i8x32::from_slice(simd, &bytes))
}

/// Gives the unit, which is not finite if any of the values is not.
#[inline(always)]
fn round<T>(values: &[f32], largest: f32, rounded: &mut [T], low_bits: impl Fn(u32) -> T) -> f32 {
    // Adding this leaves a whole number in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let unit = largest_magnitude(values) / largest;
    let inverse = unit.max(1e-35).recip();
    for (rounded, value) in rounded.iter_mut().zip(values) {
        *rounded = low_bits((value * inverse + ROUNDER).to_bits());
    }
    unit
}

/// The sum of each half of a group, which the weights' offsets multiply.
#[inline(always)]
pub(super) fn sums<S: Simd>([first, second]: [i16x16<S>; 2]) -> [f32; 2] {
    let ones = i16x16::splat(first.simd, 1);
    [
        first.pairwise_dot_product(ones).reduce_sum() as f32,
        second.pairwise_dot_product(ones).reduce_sum() as f32,
    ]
}

/// A group as `256 * high + low`.
#[inline(always)]
pub(super) fn digits<S: Simd>([first, second]: [i16x16<S>; 2]) -> [i8x32<S>; 2] {
    let (low, high) = first.bitcast::<i8x32<S>>().deinterleave(second.bitcast::<i8x32<S>>());
    // Read as signed, a low byte from 128 up is 256 too small.
    [high - (low >> 7), low]
}
