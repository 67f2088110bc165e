//! Products for a few tokens, a row at a time. Quants are multiplied in integers as they are read.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x4, f32x8, i8x32, i16x16, i32x8, u8x32, u16x16};

use super::int8::Int8;
use super::rounded::{self, Rounded};
use super::task::{PAGE_BYTES, TOGETHER, Task, in_parallel, padded, prefetch};
use crate::format::blocks::{Block, for_each_part, with_block};

/// A group of one token's input, as two vectors.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Pair([[i32; 8]; 2]);

/// What the two vectors of a [`Pair`] hold.
#[derive(Clone, Copy)]
enum Split {
    /// The high bytes and the low ones.
    Digits(Int8),
    /// In 16 bits, the even values and the odd ones. Quants are widened so without a shuffle, but
    /// signed ones come out 256 times as large, for which full bytes have no room.
    Parity,
    /// In 16 bits, the first half and the second.
    Halves,
}

impl Split {
    #[inline(always)]
    fn fastest<B: Block>(level: Level) -> Self {
        match Int8::of(level) {
            // Here int16 takes fewer instructions than int8 does with a lift, or with sums to widen.
            Some(int8) if Int8::lift::<B>() == 0 && int8.longest_chain(B::BITS) == usize::MAX => {
                Self::Digits(int8)
            }
            _ if B::BITS == 8 => Self::Halves,
            _ => Self::Parity,
        }
    }

    fn index(self) -> usize {
        match self {
            Self::Digits(_) => 0,
            Self::Parity => 1,
            Self::Halves => 2,
        }
    }
}

/// One, two or four tokens.
#[derive(Default)]
struct Together {
    units: Vec<f32>,
    /// [split][group][token]
    pairs: [Vec<Pair>; 3],
    /// For each token, the sums of its groups and of their halves, in whole vectors.
    sums: Vec<[Vec<f32>; 2]>,
}

pub(super) fn multiply(level: Level, tokens: &[&[f32]], tasks: &mut [Task<'_>]) {
    let together = |tokens| dispatch!(level, simd => Together::new(simd, &padded(tokens)));
    let count = dispatch!(level, simd => max_together(simd));
    let sets: Vec<Together> = tokens.chunks(count).map(together).collect();
    in_parallel(tasks, |Task { matrix, bytes, outputs, .. }| {
        for (set, outputs) in sets.iter().zip(outputs.chunks_mut(count)) {
            with_block!(matrix.format, B => match set.units.len() {
                1 => dispatch!(level, simd => set.rows::<_, B, 1>(simd, bytes, outputs)),
                2 => dispatch!(level, simd => set.rows_of_several::<_, B, 2>(simd, bytes, outputs)),
                _ => dispatch!(level, simd => set.rows_of_several::<_, B, TOGETHER>(simd, bytes, outputs)),
            }, _ => unreachable!("floats have their own method"));
        }
    });
}

/// SSE's few narrow registers hold the sums of one token only, and code for more would be slow to build.
const fn has_registers<S: Simd>() -> bool {
    !cfg!(target_arch = "x86_64") || S::f32s::LEN > 4
}

fn max_together<S: Simd>(_: S) -> usize {
    if has_registers::<S>() { TOGETHER } else { 1 }
}

impl Together {
    #[inline(always)]
    fn new<S: Simd>(simd: S, tokens: &[&[f32]]) -> Self {
        let mut together = Self::default();
        for (token, values) in tokens.iter().enumerate() {
            let rounded = Rounded::new(values);
            let groups = rounded.groups.len();
            let mut sums = [1, 2].map(|runs| vec![0.0; (runs * groups).next_multiple_of(8)]);
            together.pairs.iter_mut().for_each(|pairs| pairs.resize(groups * tokens.len(), Pair::default()));
            for group in 0..groups {
                let [first, second] = rounded.halves(simd, group);
                let ([high, low], (even, odd)) =
                    (rounded::digits([first, second]), first.deinterleave(second));
                let splits: [[i32x8<S>; 2]; 3] = [
                    [high.bitcast(), low.bitcast()],
                    [even.bitcast(), odd.bitcast()],
                    [first.bitcast(), second.bitcast()],
                ];
                for (pairs, [one, other]) in together.pairs.iter_mut().zip(splits) {
                    pairs[group * tokens.len() + token] = Pair([*one, *other]);
                }
                let halves = rounded::sums([first, second]);
                sums[0][group] = halves[0] + halves[1];
                sums[1][2 * group..][..2].copy_from_slice(&halves);
            }
            together.units.push(rounded.unit);
            together.sums.push(sums);
        }
        together
    }

    #[inline(always)]
    fn rows_of_several<S: Simd, B: Block, const N: usize>(
        &self,
        simd: S,
        bytes: &[u8],
        outputs: &mut [&mut [f32]],
    ) {
        if const { has_registers::<S>() } {
            self.rows::<S, B, N>(simd, bytes, outputs);
        } else {
            unreachable!("this CPU takes tokens singly");
        }
    }

    #[inline(always)]
    fn rows<S: Simd, B: Block, const N: usize>(&self, simd: S, bytes: &[u8], outputs: &mut [&mut [f32]]) {
        let split = Split::fastest::<B>(simd.level());
        let (pairs, runs) = (&self.pairs[split.index()], B::GROUPS * B::RUNS);
        let groups = pairs.len() / N;
        let widening = if matches!(split, Split::Parity) && !B::HAS_OFFSETS { 256.0 } else { 1.0 };
        // Whole vectors, as the sums that they multiply are.
        let [mut scales, mut offsets] = [(); 2].map(|()| vec![0.0; (groups * B::RUNS).next_multiple_of(8)]);
        let totals: [_; N] = std::array::from_fn(|token| self.sums[token][B::RUNS - 1].as_chunks::<8>().0);
        let units: [_; N] = std::array::from_fn(|token| self.units[token] / widening);
        for (index, row) in bytes.chunks_exact(groups / B::GROUPS * B::BYTES).enumerate() {
            if has_a_pass_for_factors::<B>() {
                let factors = scales.chunks_exact_mut(runs).zip(offsets.chunks_exact_mut(runs));
                for (block, (scales, offsets)) in row.chunks_exact(B::BYTES).zip(factors) {
                    B::factors(simd, block, scales, offsets);
                }
            }

            let mut shifts = [f32x8::splat(simd, 0.0); N];
            for (shift, totals) in shifts.iter_mut().zip(totals).filter(|_| B::HAS_OFFSETS) {
                for (offsets, totals) in offsets.as_chunks::<8>().0.iter().zip(totals) {
                    *shift =
                        f32x8::from_slice(simd, offsets).mul_add(f32x8::from_slice(simd, totals), *shift);
                }
            }
            let sums = row_sums::<S, B, N>(simd, split, row, &scales, pairs);
            for (token, output) in outputs.iter_mut().enumerate().take(N) {
                output[index] = (sums[token] - shifts[token]).reduce_sum() * units[token];
            }
        }
    }
}

/// A lone scale is loaded where it is used.
const fn has_a_pass_for_factors<B: Block>() -> bool {
    B::GROUPS > 1 || B::HAS_OFFSETS
}

/// A group's products, in eight sums. Except by halves, each half of them has one of the group's runs.
#[inline(always)]
fn products<S: Simd, B: Block>(
    simd: S,
    split: Split,
    quants: i8x32<S>,
    Pair([one, other]): &Pair,
) -> i32x8<S> {
    let (one, other) = (i32x8::from_slice(simd, one), i32x8::from_slice(simd, other));
    let pairs: u16x16<S> = quants.bitcast();
    let (first, second): (i16x16<S>, i16x16<S>) = match split {
        Split::Digits(int8) => {
            let quants: i32x8<S> = quants.bitcast();
            let high = int8.multiply_add(i32x8::splat(simd, 0), quants, one);
            return int8.multiply_add(high << 8, quants, other);
        }
        Split::Parity if B::HAS_OFFSETS => ((pairs & 0xff).bitcast(), (pairs >> 8).bitcast()),
        Split::Parity => ((pairs << 8).bitcast(), (pairs & 0xff00).bitcast()),
        Split::Halves => quants.widen(),
    };
    first.pairwise_dot_product(one.bitcast::<i16x16<S>>())
        + second.pairwise_dot_product(other.bitcast::<i16x16<S>>())
}

#[inline(always)]
fn row_sums<S: Simd, B: Block, const N: usize>(
    simd: S,
    split: Split,
    row: &[u8],
    scales: &[f32],
    pairs: &[Pair],
) -> [f32x8<S>; N] {
    // A lone token's two sums take turns, so that neither waits for the other's multiply-add.
    let (mut sums, mut spare) = ([f32x8::splat(simd, 0.0); N], f32x8::splat(simd, 0.0));
    let blocks = row.chunks_exact(B::BYTES).zip(scales.chunks_exact(B::GROUPS * B::RUNS));
    for ((block, mut scales), pairs) in blocks.zip(pairs.chunks_exact(B::GROUPS * N)) {
        prefetch(block, PAGE_BYTES);
        let mut lone = [0.0];
        if !has_a_pass_for_factors::<B>() {
            B::factors(simd, block, &mut lone, &mut []);
            scales = &lone;
        }
        for_each_part!(part in B => {
            let quants = B::quants(simd, block, part);
            let scale = match B::RUNS {
                1 => f32x8::splat(simd, scales[part]),
                _ => {
                    let four = f32x8::block_splat(f32x4::from_slice(simd, &scales[part / 2 * 4..][..4]));
                    four.swizzle_dyn_within_blocks(u8x32::from_fn(simd, |i| (part % 2 * 8 + i / 16 * 4 + i % 4) as u8))
                }
            };
            for (sum, pair) in sums.iter_mut().zip(&pairs[part * N..][..N]) {
                *sum = products::<S, B>(simd, split, quants, pair).to_float::<f32x8<S>>().mul_add(scale, *sum);
            }
            if N == 1 {
                std::mem::swap(&mut sums[0], &mut spare);
            }
        });
    }
    sums[0] += spare;
    sums
}
