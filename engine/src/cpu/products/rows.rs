//! Products for a few tokens, a row at a time. Quants are multiplied in integers as they are read.
//!
//! Four groups are [`transposed`] first, so that a lane takes half of one group, and few sums are left to gather.

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8, i32x8};

use super::factors::{Factors, blocks_of, factors, slice_factors};
use super::fence::fenced;
use super::rounded::Rounding;
use super::shuffles::{by_run, transposed};
use super::split::Split;
use super::task::{TOGETHER, Task, in_parallel, padded};
use super::together::{Inputs, Together};
use super::totals::{self, SLICE_GROUPS};
use crate::cpu::prefetch::{PAGE_BYTES, prefetch};
use crate::format::blocks::{Block, with_block};
use crate::format::codebooks::Gathered;

/// Rows whose results fill a vector, and whose last groups make whole slices between them.
const BAND_ROWS: usize = 8;

pub(super) fn multiply(level: Level, tokens: &[&[f32]], rounding: Rounding, tasks: &mut [Task<'_>]) {
    for tasks in tasks.chunk_by_mut(|a, b| a.matrix.format == b.matrix.format) {
        with_block!(tasks[0].matrix.format, B => multiply_blocks::<B>(level, tokens, rounding, tasks),
            _ => unreachable!("floats have their own method"));
    }
}

fn multiply_blocks<B: Block>(level: Level, tokens: &[&[f32]], rounding: Rounding, tasks: &mut [Task<'_>]) {
    let count = dispatch!(level, simd => max_together(simd));
    let together = |tokens| Together::new::<B>(level, &padded(tokens), rounding);
    let sets: Vec<Together> = tokens.chunks(count).map(together).collect();
    in_parallel(tasks, |Task { bytes, outputs, .. }| {
        for (set, outputs) in sets.iter().zip(outputs.chunks_mut(count)) {
            match set.units.len() {
                1 => dispatch!(level, simd => rows_if_chosen::<_, B, 1>(simd, set, bytes, outputs)),
                2 => dispatch!(level, simd => rows_if_chosen::<_, B, 2>(simd, set, bytes, outputs)),
                _ => dispatch!(level, simd => rows_if_chosen::<_, B, TOGETHER>(simd, set, bytes, outputs)),
            }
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

/// It keeps the compiler from building what no CPU runs.
#[inline(always)]
fn rows_if_chosen<S: Simd, B: Block, const N: usize>(
    simd: S,
    set: &Together,
    bytes: &[u8],
    outputs: &mut [&mut [f32]],
) {
    if const { S::f32s::LEN < 16 && (N == 1 || has_registers::<S>()) } {
        rows::<S, B, N>(simd, set, bytes, outputs);
    } else {
        unreachable!("this CPU takes tokens singly, or by bands");
    }
}

#[inline(always)]
fn rows<S: Simd, B: Block, const N: usize>(
    simd: S,
    set: &Together,
    bytes: &[u8],
    outputs: &mut [&mut [f32]],
) {
    let split = Split::fastest::<B>(simd.level());
    let row_bytes = set.groups / B::GROUPS * B::BYTES;
    let slice_bytes = SLICE_GROUPS / B::GROUPS * B::BYTES;
    let (whole, rest) = set.slices.as_chunks::<N>().0.split_at(set.groups / SLICE_GROUPS);
    let zeros = [f32x8::splat(simd, 0.0); N];
    let mut totals = [zeros; BAND_ROWS];
    for (index, band) in bytes.chunks(BAND_ROWS * row_bytes).enumerate() {
        for (row, totals) in band.chunks_exact(row_bytes).zip(&mut totals) {
            let mut sums = zeros;
            let slices = row.chunks_exact(slice_bytes);
            prefetch(slices.remainder(), PAGE_BYTES);
            for (bytes, inputs) in slices.zip(whole) {
                prefetch(bytes, PAGE_BYTES);
                let slice =
                    Slice { simd, split, rounding: set.rounding, blocks: blocks_of::<B>(bytes), inputs };
                slice.add_to::<B>(slice_factors::<S, B>(simd, bytes), &mut sums);
            }
            *totals = sums;
        }
        let mut rests = zeros;
        if const { B::GROUPS == 1 } {
            // A short band repeats its last row, whose other results nobody takes.
            let last = band.len() - row_bytes;
            for (group, inputs) in (whole.len() * SLICE_GROUPS..).zip(rest) {
                let blocks = std::array::from_fn(|row| {
                    &band[last.min(row * row_bytes) + group * B::BYTES..][..B::BYTES]
                });
                Slice { simd, split, rounding: set.rounding, blocks, inputs }
                    .add_to::<B>(factors::<S, B>(simd, blocks), &mut rests);
            }
        }
        for (token, output) in (0..N).zip(outputs.iter_mut()) {
            let joined = totals::join_each(std::array::from_fn(|row| totals[row][token]));
            let results = (joined + rests[token]) * set.units[token];
            let output = &mut output[index * BAND_ROWS..];
            match output.first_chunk_mut() {
                Some(band) => *band = *results,
                None => output.copy_from_slice(&results.as_slice()[..output.len()]),
            }
        }
    }
}

/// Eight groups of weights, and what N tokens have for them.
#[derive(Clone, Copy)]
struct Slice<'a, S, const N: usize> {
    simd: S,
    split: Split,
    rounding: Rounding,
    /// The block of each group.
    blocks: [&'a [u8]; SLICE_GROUPS],
    inputs: &'a [Inputs; N],
}

impl<S: Simd, const N: usize> Slice<'_, S, N> {
    #[inline(always)]
    fn add_to<B: Block>(self, [scales, offsets]: Factors, sums: &mut [f32x8<S>; N]) {
        let simd = self.simd;
        let mut gathered = Gathered::zeroed();
        B::gather(simd, self.blocks[0], &mut gathered);
        let fours = [self.four::<B>(0, &gathered), self.four::<B>(4, &gathered)];
        for eight in 0..B::RUNS {
            for (token, sum) in sums.iter_mut().enumerate() {
                let runs = &self.inputs[token].runs[eight];
                let mut products = by_run([fours[0][token], fours[1][token]], B::RUNS, eight);
                if self.split.lift::<B>() > 0 {
                    products += i32x8::from_slice(simd, &runs.lifts);
                }
                if B::HAS_OFFSETS {
                    let offsets = f32x8::from_slice(simd, &offsets[eight]);
                    *sum = totals::shift(*sum, f32x8::from_slice(simd, &runs.worths), offsets);
                }
                let mut scales = f32x8::from_slice(simd, &scales[eight]);
                if self.rounding == Rounding::Byte {
                    scales *= f32x8::from_slice(simd, &runs.units);
                }
                *sum = totals::add(*sum, products.to_float(), scales);
            }
        }
    }

    /// For each token, the sums of the first halves of four groups, and then those of their second halves.
    #[inline(always)]
    fn four<B: Block>(self, first: usize, gathered: &Gathered) -> [i32x8<S>; N] {
        let groups = transposed([
            self.quants::<B>(first, gathered),
            self.quants::<B>(first + 1, gathered),
            self.quants::<B>(first + 2, gathered),
            self.quants::<B>(first + 3, gathered),
        ]);
        let mut sums = [i32x8::splat(self.simd, 0); N];
        for (vector, quants) in groups.iter().enumerate() {
            for (sums, inputs) in sums.iter_mut().zip(self.inputs) {
                *sums = fenced(*sums + self.split.products(*quants, &inputs.fours[first / 4][vector]));
            }
        }
        sums
    }

    #[inline(always)]
    fn quants<B: Block>(self, group: usize, gathered: &Gathered) -> i32x8<S> {
        let quants = B::quants(self.simd, self.blocks[group], group % B::GROUPS, gathered);
        (quants + self.split.lift::<B>() as i8).bitcast()
    }
}
