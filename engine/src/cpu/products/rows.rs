//! Products for a few tokens, a row at a time. Quants are multiplied in integers as they are read.
//!
//! Four groups are [`transposed`] first, so that a lane takes half of one group, and few sums are left to gather.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8, i16x16, i32x8, u16x16};

use super::int8::Int8;
use super::rounded::{self, Rounded, Rounding};
use super::shuffles::{halves_added, halves_in_turn, transposed};
use super::task::{PAGE_BYTES, TOGETHER, Task, in_parallel, padded, prefetch};
use super::totals::{self, TOTALS};
use crate::format::blocks::{Block, with_block};
use crate::format::floats::{F16, Float};

/// Groups that are multiplied before their sums are gathered: whole blocks of any format.
const SLICE_GROUPS: usize = 8;

/// What one token has for a vector of quants.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Pair([[i32; 8]; 2]);

/// What the two vectors of a [`Pair`] hold.
#[derive(Clone, Copy)]
enum Split {
    /// The high bytes and the low ones.
    Digits(Int8),
    /// In 16 bits, the even values and the odd ones. Quants are widened so without a shuffle, once they are unsigned.
    Parity,
}

impl Split {
    #[inline(always)]
    fn fastest<B: Block>(level: Level) -> Self {
        match Int8::of(level) {
            // Here int16 takes fewer instructions than int8 does with a lift, or with sums to widen.
            Some(int8) if Int8::lift::<B>() == 0 && int8.longest_chain(B::BITS) == usize::MAX => {
                Self::Digits(int8)
            }
            _ => Self::Parity,
        }
    }

    /// What is added to every quant, and taken off again from each run's sum.
    #[inline(always)]
    fn lift<B: Block>(self) -> u8 {
        if matches!(self, Self::Parity) && !B::HAS_OFFSETS { 1 << (B::BITS - 1) } else { 0 }
    }

    fn index(self) -> usize {
        match self {
            Self::Digits(_) => 0,
            Self::Parity => 1,
        }
    }
}

/// What one token's input has for as many runs as there are totals.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Runs {
    sums: [i32; TOTALS],
    units: [f32; TOTALS],
    /// Each sum times its unit.
    worths: [f32; TOTALS],
}

/// One, two or four tokens.
#[derive(Default)]
struct Together {
    units: Vec<f32>,
    groups: usize,
    /// [split][vector][token], in whole slices.
    pairs: [Vec<Pair>; 2],
    /// For one run to a group and for two: [eight runs][token], in whole slices.
    runs: [Vec<Runs>; 2],
}

pub(super) fn multiply(level: Level, tokens: &[&[f32]], rounding: Rounding, tasks: &mut [Task<'_>]) {
    let together = |tokens| dispatch!(level, simd => Together::new(simd, &padded(tokens), rounding));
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
    fn new<S: Simd>(simd: S, tokens: &[&[f32]], rounding: Rounding) -> Self {
        let mut together = Self::default();
        for (token, values) in tokens.iter().enumerate() {
            let rounded = Rounded::new(values, rounding);
            together.groups = rounded.groups.len();
            let slices = together.groups.div_ceil(SLICE_GROUPS) * tokens.len();
            together.pairs.iter_mut().for_each(|pairs| pairs.resize(slices * SLICE_GROUPS, Pair::default()));
            together.runs[0].resize(slices, Runs::default());
            together.runs[1].resize(2 * slices, Runs::default());
            for (group, &unit) in rounded.group_units.iter().enumerate() {
                let [first, second] = rounded.halves(simd, group);
                let [high, low] = rounded::digits([first, second]);
                let (even, odd) = first.deinterleave(second);
                let splits: [[i32x8<S>; 2]; 2] =
                    [[high.bitcast(), low.bitcast()], [even.bitcast(), odd.bitcast()]];
                for (pairs, [one, other]) in together.pairs.iter_mut().zip(splits) {
                    for word in 0..8 {
                        let Pair(pair) = &mut pairs[(group / 4 * 4 + word % 4) * tokens.len() + token];
                        pair[0][word / 4 * 4 + group % 4] = one[word];
                        pair[1][word / 4 * 4 + group % 4] = other[word];
                    }
                }
                let [first, second] = rounded::sums([first, second]);
                for (kind, run, sum) in
                    [(0, group, first + second), (1, 2 * group, first), (1, 2 * group + 1, second)]
                {
                    let runs = &mut together.runs[kind][run / TOTALS * tokens.len() + token];
                    runs.sums[run % TOTALS] = sum;
                    runs.units[run % TOTALS] = unit;
                    runs.worths[run % TOTALS] = sum as f32 * unit;
                }
            }
            together.units.push(rounded.unit);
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
        let slice_bytes = SLICE_GROUPS / B::GROUPS * B::BYTES;
        let pairs = self.pairs[split.index()].as_chunks::<N>().0.as_chunks::<SLICE_GROUPS>().0;
        let runs = self.runs[B::RUNS - 1].as_chunks::<N>().0;
        for (index, row) in bytes.chunks_exact(self.groups / B::GROUPS * B::BYTES).enumerate() {
            let mut sums = [f32x8::splat(simd, 0.0); N];
            let whole = row.chunks_exact(slice_bytes);
            let rest = whole.remainder();
            for ((bytes, pairs), runs) in whole.zip(pairs).zip(runs.chunks_exact(B::RUNS)) {
                Slice { simd, split, bytes, pairs }.add_to::<B>(runs, &mut sums);
            }
            if const { B::GROUPS == 1 } && !rest.is_empty() {
                let last = pairs.len() - 1;
                Slice { simd, split, bytes: rest, pairs: &pairs[last] }.add_to::<B>(&runs[last..], &mut sums);
            }
            for ((output, sums), unit) in outputs.iter_mut().zip(sums).zip(&self.units) {
                output[index] = totals::join_lanes(sums) * unit;
            }
        }
    }
}

/// Some columns of a row, and of N tokens. A row's last slice may have fewer groups than the others.
#[derive(Clone, Copy)]
struct Slice<'a, S, const N: usize> {
    simd: S,
    split: Split,
    bytes: &'a [u8],
    pairs: &'a [[Pair; N]; SLICE_GROUPS],
}

impl<S: Simd, const N: usize> Slice<'_, S, N> {
    #[inline(always)]
    fn add_to<B: Block>(self, runs: &[[Runs; N]], sums: &mut [f32x8<S>; N]) {
        let simd = self.simd;
        prefetch(self.bytes, PAGE_BYTES);
        let fours = [self.four::<B>(0), self.four::<B>(4)];
        let [scales, offsets] = self.factors::<B>();
        for eight in 0..B::RUNS {
            for (token, sum) in sums.iter_mut().enumerate() {
                let runs = &runs[eight][token];
                let lifted = match B::RUNS {
                    1 => halves_added(fours[0][token], fours[1][token]),
                    _ => halves_in_turn(fours[eight][token]),
                };
                let products =
                    lifted - i32x8::from_slice(simd, &runs.sums) * i32::from(self.split.lift::<B>());
                if B::HAS_OFFSETS {
                    let offsets = f32x8::from_slice(simd, &offsets[eight]);
                    *sum = totals::shift(*sum, f32x8::from_slice(simd, &runs.worths), offsets);
                }
                let products = products.to_float::<f32x8<S>>() * f32x8::from_slice(simd, &runs.units);
                *sum = totals::add(*sum, products, f32x8::from_slice(simd, &scales[eight]));
            }
        }
    }

    /// The scale of each run, and then the offset of each.
    #[inline(always)]
    fn factors<B: Block>(self) -> [[[f32; TOTALS]; 2]; 2] {
        let [mut scales, mut offsets] = [[[0.0; TOTALS]; 2]; 2];
        if const { B::GROUPS == 1 } {
            // A block of one group starts with its scale and its least weight, and eight are widened as fast as one.
            scales[0] = *self.halves::<B>(0);
            if B::HAS_OFFSETS {
                offsets[0] = *-self.halves::<B>(2);
            }
        } else {
            let runs = SLICE_GROUPS * B::RUNS;
            let scales = &mut scales.as_flattened_mut()[..runs];
            B::factors(self.simd, self.bytes, scales, &mut offsets.as_flattened_mut()[..runs]);
        }
        [scales, offsets]
    }

    /// The f16 that each block has at this byte.
    #[inline(always)]
    fn halves<B: Block>(self, at: usize) -> f32x8<S> {
        let mut halves = [0u16; SLICE_GROUPS];
        for (index, half) in halves.iter_mut().enumerate() {
            if let Some(block) = self.bytes.get(index * B::BYTES..(index + 1) * B::BYTES) {
                *half = bytemuck::pod_read_unaligned(&block[at..at + 2]);
            }
        }
        F16::widen(self.simd, bytemuck::cast_slice(&halves))
    }

    /// For each token, the sums of the first halves of four groups, and then those of their second halves.
    #[inline(always)]
    fn four<B: Block>(self, first: usize) -> [i32x8<S>; N] {
        let mut sums = [i32x8::splat(self.simd, 0); N];
        if self.bytes.len() <= first / B::GROUPS * B::BYTES {
            return sums;
        }
        let groups = [
            self.quants::<B>(first),
            self.quants::<B>(first + 1),
            self.quants::<B>(first + 2),
            self.quants::<B>(first + 3),
        ];
        for (vector, quants) in transposed(groups).iter().enumerate() {
            for (sums, pair) in sums.iter_mut().zip(&self.pairs[first + vector]) {
                *sums += products(self.simd, self.split, *quants, pair);
            }
        }
        sums
    }

    /// Zeros, beyond the end of the row.
    #[inline(always)]
    fn quants<B: Block>(self, group: usize) -> i32x8<S> {
        let start = group / B::GROUPS * B::BYTES;
        match self.bytes.get(start..start + B::BYTES) {
            Some(block) => {
                (B::quants(self.simd, block, group % B::GROUPS) + self.split.lift::<B>() as i8).bitcast()
            }
            None => i32x8::splat(self.simd, 0),
        }
    }
}

/// In each lane, the sum of the products of its four quants.
#[inline(always)]
fn products<S: Simd>(simd: S, split: Split, quants: i32x8<S>, Pair([one, other]): &Pair) -> i32x8<S> {
    let (one, other) = (i32x8::from_slice(simd, one), i32x8::from_slice(simd, other));
    match split {
        Split::Digits(int8) => {
            let high = int8.multiply_add(i32x8::splat(simd, 0), quants, one);
            int8.multiply_add(high << 8, quants, other)
        }
        Split::Parity => {
            let pairs: u16x16<S> = quants.bitcast();
            let (even, odd): (i16x16<S>, i16x16<S>) = ((pairs & 0xff).bitcast(), (pairs >> 8).bitcast());
            even.pairwise_dot_product(one.bitcast::<i16x16<S>>())
                + odd.pairwise_dot_product(other.bitcast::<i16x16<S>>())
        }
    }
}
