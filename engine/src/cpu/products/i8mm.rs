//! NEON's `i8mm`. One instruction multiplies eight quants of two rows by both digits of a token, so nothing is transposed.

use std::arch::aarch64::int32x4_t;

use fearless_simd::prelude::*;
use fearless_simd::{Neon, f32x8, f32x16, i32x4, i32x8, i32x16};

use super::shuffles::by_eights;
use super::together::{Inputs, Order};
use super::turned::{Extension, Turned};
use crate::format::blocks::Block;

/// Proof that the CPU has it.
#[derive(Clone, Copy, Debug)]
pub(super) struct I8mm(Neon);

impl I8mm {
    pub(super) fn detect(neon: Neon) -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("i8mm").then_some(Self(neon))
    }

    /// Adds the first row's products with the high digits and the low ones, and then the second row's.
    #[inline(always)]
    fn multiply_add(self, sums: i32x4<Neon>, quants: &[i32], digits: &[i32]) -> i32x4<Neon> {
        let raw = |words: &[i32]| int32x4_t::from(i32x4::from_slice(self.0, &words[..4]));
        let mut sums = int32x4_t::from(sums);
        // SAFETY: `I8mm` is made only where the CPU has the instruction, which touches only these registers. Its
        // intrinsic is not in stable Rust.
        unsafe {
            std::arch::asm!(
                ".arch_extension i8mm",
                "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sums, in(vreg) raw(quants), in(vreg) raw(digits),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums.simd_into(self.0)
    }

    /// Of both rows, for the run with this number and the next: `[first's, second's, first's, second's]`.
    #[inline(always)]
    fn two_runs<B: Block>(self, weights: &Turned<Self>, inputs: &Inputs, first: usize) -> i32x4<Neon> {
        let mut sums = [i32x4::splat(self.0, 0); 2];
        for step in 0..4 / B::RUNS {
            for (run, sums) in (first..).zip(&mut sums) {
                let (group, at) = (run / B::RUNS, 8 * (run % B::RUNS) + 4 * step);
                let digits = inputs.fours.as_flattened()[group].as_flattened();
                *sums = self.multiply_add(*sums, &weights.quants[group].as_slice()[at..], &digits[at..]);
            }
        }
        let (high, low) = sums[0].deinterleave(sums[1]);
        high * 256 + low
    }
}

impl Extension for I8mm {
    type S = Neon;
    type Ints = i32x16<Neon>;
    type Floats = f32x16<Neon>;
    const ORDER: Order = Order::Eights;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn arranged<B: Block>(self, [first, second]: [[i32x8<Neon>; 8]; 2]) -> [Self::Ints; 8] {
        let mut groups = [i32x16::splat(self.0, 0); 8];
        for (group, both) in groups.iter_mut().enumerate() {
            let [front, back] = by_eights(first[group], second[group]);
            *both = front.combine(back);
        }
        groups
    }

    #[inline(always)]
    fn products<B: Block, const N: usize, const T: usize>(
        self,
        weights: &[Turned<Self>; N],
        inputs: &[Inputs; T],
        eight: usize,
    ) -> [[Self::Floats; N]; T] {
        let mut products = [[f32x16::splat(self.0, 0.0); N]; T];
        for (products, inputs) in products.iter_mut().zip(inputs) {
            for (product, weights) in products.iter_mut().zip(weights) {
                macro_rules! four_runs {
                    ($first:expr) => {
                        (self.two_runs::<B>(weights, inputs, $first)).deinterleave(self.two_runs::<B>(
                            weights,
                            inputs,
                            $first + 2,
                        ))
                    };
                }
                let (front, back) = (four_runs!(8 * eight), four_runs!(8 * eight + 4));
                *product = front.0.combine(back.0).combine(front.1.combine(back.1)).to_float();
            }
        }
        products
    }

    #[inline(always)]
    fn for_each_row(self, lanes: &[f32; 8]) -> Self::Floats {
        let lanes = f32x8::from_slice(self.0, lanes);
        lanes.combine(lanes)
    }
}
