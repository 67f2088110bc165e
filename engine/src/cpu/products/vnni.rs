//! x86's VNNI, in both widths. Weights are transposed so that each lane has one run.

use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, f32x8, f32x16, i8x32, i8x64, i32x8, i32x16};

use super::int8::Int8;
use super::k_quants::{self, picked};
use super::shuffles::{lane_for_each_run, transposed};
use super::together::{Inputs, Order};
use super::turned::{Extension, Turned};
use crate::format::Format;
use crate::format::blocks::Block;

trait Vnni: Extension<Floats: SimdCvtFloat<Self::Ints>> {
    /// Adds to each lane the products of its four unsigned quants and its four digits.
    ///
    /// It is assembly, because the compiler would put intrinsics in long chains that each wait for the one before.
    fn multiply_add(self, sums: Self::Ints, quants: Self::Ints, digits: Self::Ints) -> Self::Ints;

    /// The same eight lanes for each row.
    fn repeated(self, lanes: &[i32; 8]) -> Self::Ints;
}

#[inline(always)]
fn products<V: Vnni, B: Block, const N: usize, const T: usize>(
    vnni: V,
    weights: &[Turned<V>; N],
    inputs: &[Inputs; T],
    eight: usize,
) -> [[V::Floats; N]; T] {
    // [token][digit][vector]
    let mut sums = [[[V::Ints::splat(vnni.simd(), 0); N]; 2]; T];
    if Int8::lift::<B>() > 0 {
        for (sums, inputs) in sums.iter_mut().zip(inputs) {
            sums[1] = [vnni.repeated(&inputs.runs[eight].lifts); N];
        }
    }
    macro_rules! each {
        ($($at:literal)+) => {$(if const { $at < 8 / B::RUNS } {
            for (sums, inputs) in sums.iter_mut().zip(inputs) {
                for (sums, digits) in sums.iter_mut().zip(&inputs.fours.as_flattened()[4 * eight + $at]) {
                    let digits = vnni.repeated(digits);
                    for (sums, weights) in sums.iter_mut().zip(weights) {
                        *sums = vnni.multiply_add(*sums, weights.quants[4 * eight + $at], digits);
                    }
                }
            }
        })+};
    }
    each!(0 1 2 3 4 5 6 7);
    let mut products = [[V::Floats::splat(vnni.simd(), 0.0); N]; T];
    for (products, [high, low]) in products.iter_mut().zip(sums) {
        for (vector, product) in products.iter_mut().enumerate() {
            *product = ((high[vector] << 8) + low[vector]).to_float();
        }
    }
    products
}

/// Proof that the CPU has VNNI for AVX2's registers.
#[derive(Clone, Copy, Debug)]
pub(super) struct AvxVnni(Avx2);

impl AvxVnni {
    pub(super) fn detect(avx2: Avx2) -> Option<Self> {
        is_x86_feature_detected!("avxvnni").then_some(Self(avx2))
    }
}

impl Vnni for AvxVnni {
    #[inline(always)]
    fn multiply_add(self, sums: i32x8<Avx2>, quants: i32x8<Avx2>, digits: i32x8<Avx2>) -> i32x8<Avx2> {
        fearless_simd::kernel!(
            #[inline(always)]
            fn vnni(avx2: Avx2, sums: __m256i, quants: __m256i, digits: __m256i) -> __m256i {
                let mut sums = sums;
                // SAFETY: `AvxVnni` is made only where the CPU has the instruction, which touches only these registers.
                unsafe {
                    std::arch::asm!(
                        "{{vex}} vpdpbusd {0}, {1}, {2}",
                        inout(ymm_reg) sums, in(ymm_reg) quants, in(ymm_reg) digits,
                        options(nomem, nostack, preserves_flags),
                    );
                }
                sums
            }
        );
        vnni(self.0, sums.into(), quants.into(), digits.into()).simd_into(self.0)
    }

    #[inline(always)]
    fn repeated(self, lanes: &[i32; 8]) -> i32x8<Avx2> {
        i32x8::from_slice(self.0, lanes)
    }
}

impl Extension for AvxVnni {
    type S = Avx2;
    type Ints = i32x8<Avx2>;
    type Floats = f32x8<Avx2>;
    const ORDER: Order = Order::Runs;

    #[inline(always)]
    fn simd(self) -> Avx2 {
        self.0
    }

    #[inline(always)]
    fn arranged<B: Block>(self, [[a, b, c, d, e, f, g, h], _]: [[Self::Ints; 8]; 2]) -> [Self::Ints; 8] {
        let mut turned = lane_for_each_run([transposed([a, b, c, d]), transposed([e, f, g, h])], B::RUNS);
        for quants in &mut turned {
            *quants = (quants.bitcast::<i8x32<_>>() + Int8::lift::<B>() as i8).bitcast();
        }
        turned
    }

    #[inline(always)]
    fn products<B: Block, const N: usize, const T: usize>(
        self,
        weights: &[Turned<Self>; N],
        inputs: &[Inputs; T],
        eight: usize,
    ) -> [[Self::Floats; N]; T] {
        products::<Self, B, N, T>(self, weights, inputs, eight)
    }

    #[inline(always)]
    fn for_each_row(self, lanes: &[f32; 8]) -> Self::Floats {
        f32x8::from_slice(self.0, lanes)
    }
}

impl Vnni for Avx512 {
    #[inline(always)]
    fn multiply_add(self, sums: i32x16<Self>, quants: i32x16<Self>, digits: i32x16<Self>) -> i32x16<Self> {
        fearless_simd::kernel!(
            #[inline(always)]
            fn vnni(avx512: Avx512, sums: __m512i, quants: __m512i, digits: __m512i) -> __m512i {
                let mut sums = sums;
                // SAFETY: this level has the instruction, which touches only these registers.
                unsafe {
                    std::arch::asm!(
                        "vpdpbusd {0}, {1}, {2}",
                        inout(zmm_reg) sums, in(zmm_reg) quants, in(zmm_reg) digits,
                        options(nomem, nostack, preserves_flags),
                    );
                }
                sums
            }
        );
        vnni(self, sums.into(), quants.into(), digits.into()).simd_into(self)
    }

    #[inline(always)]
    fn repeated(self, lanes: &[i32; 8]) -> i32x16<Self> {
        let lanes = i32x8::from_slice(self, lanes);
        lanes.combine(lanes)
    }
}

impl Extension for Avx512 {
    type S = Self;
    type Ints = i32x16<Self>;
    type Floats = f32x16<Self>;
    const HOLDS_TWO: bool = true;
    const ORDER: Order = Order::Runs;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn arranged<B: Block>(self, [first, second]: [[i32x8<Self>; 8]; 2]) -> [Self::Ints; 8] {
        let mut fours = [[i32x16::splat(self, 0); 4]; 2];
        for (group, both) in fours.as_flattened_mut().iter_mut().enumerate() {
            *both = first[group].combine(second[group]);
        }
        for four in &mut fours {
            let [ac, bd] = [zipped(four[0], four[2]), zipped(four[1], four[3])];
            let [low, high] = [zipped(ac[0], bd[0]), zipped(ac[1], bd[1])];
            *four = [low[0], low[1], high[0], high[1]];
        }
        let mut turned = [fours[0][0]; 8];
        for (at, turned) in turned.iter_mut().enumerate() {
            let quants = match B::RUNS {
                1 => picked([fours[0][at % 4], fours[1][at % 4]], |row, run| {
                    16 * (run / 4) + 8 * row + at / 4 * 4 + run % 4
                }),
                _ => picked([fours[at / 4][at % 4]; 2], |row, run| 8 * row + run % 2 * 4 + run / 2),
            };
            *turned = (quants.bitcast::<i8x64<_>>() + Int8::lift::<B>() as i8).bitcast();
        }
        turned
    }

    #[inline(always)]
    fn products<B: Block, const N: usize, const T: usize>(
        self,
        weights: &[Turned<Self>; N],
        inputs: &[Inputs; T],
        eight: usize,
    ) -> [[Self::Floats; N]; T] {
        products::<Self, B, N, T>(self, weights, inputs, eight)
    }

    #[inline(always)]
    fn for_each_row(self, lanes: &[f32; 8]) -> Self::Floats {
        self.repeated(bytemuck::cast_ref(lanes)).bitcast()
    }

    #[inline(always)]
    fn turn<B: Block>(self, slices: [&[u8]; 2]) -> Turned<Self> {
        if const { matches!(B::FORMAT, Format::Q4K | Format::Q5K) } {
            k_quants::with_offsets::<B>(self, slices)
        } else if const { matches!(B::FORMAT, Format::Q6K) } {
            k_quants::q6_k(self, slices)
        } else {
            Turned::of_slices::<B>(self, slices)
        }
    }
}

/// In each quarter, `[l0, r0, l1, r1]` and `[l2, r2, l3, r3]`.
#[inline(always)]
fn zipped(left: i32x16<Avx512>, right: i32x16<Avx512>) -> [i32x16<Avx512>; 2] {
    fearless_simd::kernel!(
        #[inline(always)]
        fn unpacked(avx512: Avx512, left: __m512i, right: __m512i) -> [__m512i; 2] {
            [_mm512_unpacklo_epi32(left, right), _mm512_unpackhi_epi32(left, right)]
        }
    );
    let [low, high] = unpacked(left.simd, left.into(), right.into());
    [low.simd_into(left.simd), high.simd_into(left.simd)]
}
