//! Activations as whole numbers: of 16 bits, which int8 instructions take as two digits, or of 8.

use fearless_simd::prelude::*;
use fearless_simd::{i8x32, i16x16};
use keel_shaders::layout::GROUP;

use crate::cpu::vectors::largest_magnitude;

/// The largest number whose two digits are both signed bytes.
const LARGEST: f32 = 127.0 * 256.0 + 127.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rounding {
    /// With a unit for each group.
    Byte,
    /// It has the range for one unit to serve a whole token.
    Short,
}

/// One token's input. One is worth its group's unit times the token's.
pub(super) struct Rounded {
    pub unit: f32,
    pub group_units: Vec<f32>,
    pub groups: Vec<[i16; GROUP]>,
}

impl Rounded {
    #[inline(always)]
    pub(super) fn new(values: &[f32], rounding: Rounding) -> Self {
        let count = values.len() / GROUP;
        let mut rounded = Self { unit: 1.0, group_units: vec![1.0; count], groups: vec![[0; GROUP]; count] };
        match rounding {
            Rounding::Short => rounded.unit = round(values, LARGEST, rounded.groups.as_flattened_mut()),
            Rounding::Byte => {
                let groups = rounded.groups.iter_mut().zip(values.as_chunks::<GROUP>().0);
                for (unit, (group, values)) in rounded.group_units.iter_mut().zip(groups) {
                    *unit = round(values, 127.0, group);
                }
            }
        }
        rounded
    }

    #[inline(always)]
    pub(super) fn halves<S: Simd>(&self, simd: S, group: usize) -> [i16x16<S>; 2] {
        let (first, second) = self.groups[group].split_at(GROUP / 2);
        [i16x16::from_slice(simd, first), i16x16::from_slice(simd, second)]
    }
}

/// Gives the unit, which is not finite if any of the values is not.
#[inline(always)]
fn round(values: &[f32], largest: f32, rounded: &mut [i16]) -> f32 {
    // Adding this leaves a whole number in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let unit = largest_magnitude(values) / largest;
    let inverse = unit.max(1e-35).recip();
    for (rounded, value) in rounded.iter_mut().zip(values) {
        *rounded = (value * inverse + ROUNDER).to_bits() as i16;
    }
    unit
}

/// The sum of each half of a group, which the weights' offsets and lifts multiply.
#[inline(always)]
pub(super) fn sums<S: Simd>([first, second]: [i16x16<S>; 2]) -> [i32; 2] {
    let ones = i16x16::splat(first.simd, 1);
    [first.pairwise_dot_product(ones).reduce_sum(), second.pairwise_dot_product(ones).reduce_sum()]
}

/// A group as `256 * high + low`.
#[inline(always)]
pub(super) fn digits<S: Simd>([first, second]: [i16x16<S>; 2]) -> [i8x32<S>; 2] {
    let (low, high) = first.bitcast::<i8x32<S>>().deinterleave(second.bitcast::<i8x32<S>>());
    // Read as signed, a low byte from 128 up is 256 too small.
    [high - (low >> 7), low]
}
