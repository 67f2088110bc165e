//! Products in integers on an [`Extension`], a band of rows at a time.
//!
//! A slice of a few rows is [`Turned`] once, and every token then meets it in registers. No sum crosses lanes until the
//! row ends, so each further token costs little more than its multiplications.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::rounded::Rounding;
use super::task::{Task, in_parallel};
use super::together::{Inputs, Together};
use super::totals::{self, SLICE_GROUPS};
use super::turned::{Extension, Turned};
use crate::cpu::prefetch::prefetch_at;
use crate::format::blocks::{Block, with_block};

/// Tokens that share one turning of the weights.
pub(super) const MAX_TOKENS: usize = 16;
/// Vectors of rows in a band, whose results then fill one vector.
const BAND: usize = 8;
/// How far ahead weights are asked for. Less does not hide memory's delay, and more leaves the first cache.
const AHEAD_BYTES: usize = 8192;

pub(super) fn multiply<E: Extension>(
    extension: E,
    tokens: &[&[f32]],
    rounding: Rounding,
    tasks: &mut [Task<'_>],
) {
    for tasks in tasks.chunk_by_mut(|a, b| a.matrix.format == b.matrix.format) {
        with_block!(tasks[0].matrix.format, B => multiply_blocks::<E, B>(extension, tokens, rounding, tasks),
            _ => unreachable!("floats have their own method"));
    }
}

fn multiply_blocks<E: Extension, B: Block>(
    extension: E,
    tokens: &[&[f32]],
    rounding: Rounding,
    tasks: &mut [Task<'_>],
) {
    let sets = Together::sets::<B>(extension.simd().level(), tokens, MAX_TOKENS, rounding, E::ORDER);
    in_parallel(tasks, |Task { bytes, outputs, .. }| {
        for (set, outputs) in sets.iter().zip(outputs.chunks_mut(MAX_TOKENS)) {
            if const { !E::HOLDS_TWO } {
                bands::<E, B, 1, MAX_TOKENS>(extension, set, bytes, outputs);
            } else if outputs.len() == 1 {
                // A lone token waits for memory, which is fastest when few rows are read side by side.
                bands::<E, B, 1, 1>(extension, set, bytes, outputs);
            } else {
                bands::<E, B, 2, MAX_TOKENS>(extension, set, bytes, outputs);
            }
        }
    });
}

/// With N vectors of rows at once, for up to TOKENS.
fn bands<E: Extension, B: Block, const N: usize, const TOKENS: usize>(
    extension: E,
    set: &Together,
    bytes: &[u8],
    outputs: &mut [&mut [f32]],
) {
    extension.simd().vectorize(
        #[inline(always)]
        || {
            let row_bytes = set.groups / B::GROUPS * B::BYTES;
            let zeros = E::Floats::splat(extension.simd(), 0.0);
            let mut totals = [[zeros; TOKENS]; BAND + 1];
            for (index, band) in bytes.chunks(BAND * E::ROWS * row_bytes).enumerate() {
                // A short band repeats its last row, whose other results nobody takes.
                let mut rows = [&band[band.len() - row_bytes..]; 2 * BAND];
                for (row, bytes) in rows.iter_mut().zip(band.chunks_exact(row_bytes)) {
                    *row = bytes;
                }
                add_band::<E, B, N, TOKENS>(extension, set, &rows, &mut totals);
                for (token, (output, unit)) in (0..TOKENS).zip(outputs.iter_mut().zip(&set.units)) {
                    let mut own = [zeros; BAND + 1];
                    for (own, totals) in own.iter_mut().zip(&mut totals) {
                        *own = std::mem::replace(&mut totals[token], zeros);
                    }
                    finish(extension, &own, *unit, &mut output[index * BAND * E::ROWS..]);
                }
            }
        },
    );
}

/// `totals` are [vector of rows][token]. The last are those of the groups beyond the whole slices, with a lane for each row.
#[inline(always)]
fn add_band<E: Extension, B: Block, const N: usize, const TOKENS: usize>(
    extension: E,
    set: &Together,
    rows: &[&[u8]; 2 * BAND],
    totals: &mut [[E::Floats; TOKENS]; BAND + 1],
) {
    let (tokens, step) = (set.units.len().min(TOKENS), N * E::ROWS);
    let (row_bytes, slice_bytes) = (rows[0].len(), SLICE_GROUPS / B::GROUPS * B::BYTES);
    let (whole, rest) = set.slices.split_at(set.groups / SLICE_GROUPS * tokens);
    for (rows, totals) in rows.chunks_exact(step).zip(totals[..BAND].as_chunks_mut::<N>().0) {
        let mut ahead = rows[0].as_ptr().wrapping_add(AHEAD_BYTES.max(step * row_bytes));
        let of = |row: usize| rows[row % step].chunks_exact(slice_bytes);
        let slices = of(0).zip(of(1)).zip(of(E::ROWS)).zip(of(E::ROWS + 1));
        for ((((a, b), c), d), inputs) in slices.zip(whole.chunks_exact(tokens)) {
            prefetch_at(ahead, step * slice_bytes);
            ahead = ahead.wrapping_add(step * slice_bytes);
            let mut turned = [extension.turn::<B>([a, b]); N];
            if const { N == 2 } {
                turned[N - 1] = extension.turn::<B>([c, d]);
            }
            meet::<E, B, N, TOKENS>(extension, &turned, inputs, set.rounding, totals);
        }
        prefetch_at(ahead, step * (row_bytes % slice_bytes));
    }
    if const { B::GROUPS == 1 } {
        for (start, inputs) in
            (row_bytes - row_bytes % slice_bytes..).step_by(B::BYTES).zip(rest.chunks_exact(tokens))
        {
            let mut blocks = [[rows[0]; SLICE_GROUPS]; 2];
            for (block, row) in blocks.as_flattened_mut().iter_mut().zip(rows) {
                *block = &row[start..][..B::BYTES];
            }
            let turned = [Turned::of_blocks::<B>(extension, blocks)];
            meet::<E, B, 1, TOKENS>(
                extension,
                &turned,
                inputs,
                set.rounding,
                std::array::from_mut(&mut totals[BAND]),
            );
        }
    }
}

/// Writes one token's results for a band, as far as `output` reaches.
#[inline(always)]
fn finish<E: Extension>(extension: E, totals: &[E::Floats; BAND + 1], unit: f32, output: &mut [f32]) {
    let simd = extension.simd();
    for (half, output) in (0..E::ROWS).zip(output.chunks_mut(BAND)) {
        let mut rows = [f32x8::splat(simd, 0.0); BAND];
        for (row, lanes) in (half * BAND..).zip(&mut rows) {
            *lanes = f32x8::from_slice(simd, &totals[row / E::ROWS].as_slice()[row % E::ROWS * 8..][..8]);
        }
        let rest = f32x8::from_slice(simd, &totals[BAND].as_slice()[8 * half..][..8]);
        let results = (totals::join_each(rows) + rest) * unit;
        match output.first_chunk_mut() {
            Some(whole) => *whole = *results,
            None => output.copy_from_slice(&results.as_slice()[..output.len()]),
        }
    }
}

/// Adds each token's products with the rows to their totals. Two tokens at a time keep the multipliers busy.
#[inline(always)]
fn meet<E: Extension, B: Block, const N: usize, const TOKENS: usize>(
    extension: E,
    weights: &[Turned<E>; N],
    inputs: &[Inputs],
    rounding: Rounding,
    totals: &mut [[E::Floats; TOKENS]; N],
) {
    let (twos, last) = inputs.as_chunks::<2>();
    if const { TOKENS > 1 } {
        for (two, inputs) in (0..TOKENS / 2).zip(twos) {
            add_tokens::<E, B, N, TOKENS, 2>(extension, weights, inputs, rounding, totals, 2 * two);
        }
    }
    if let Some(last) = last.first_chunk() {
        add_tokens::<E, B, N, TOKENS, 1>(extension, weights, last, rounding, totals, 2 * twos.len() % TOKENS);
    }
}

/// For T tokens, from the `first` on.
#[inline(always)]
fn add_tokens<E: Extension, B: Block, const N: usize, const TOKENS: usize, const T: usize>(
    extension: E,
    weights: &[Turned<E>; N],
    inputs: &[Inputs; T],
    rounding: Rounding,
    totals: &mut [[E::Floats; TOKENS]; N],
    first: usize,
) {
    for eight in 0..B::RUNS {
        let products = extension.products::<B, N, T>(weights, inputs, eight);
        for token in 0..T {
            let runs = &inputs[token].runs[eight];
            for vector in 0..N {
                let (mut scales, mut total) = (weights[vector].scales[eight], totals[vector][first + token]);
                if B::HAS_OFFSETS {
                    total = totals::shift(
                        total,
                        extension.for_each_row(&runs.worths),
                        weights[vector].offsets[eight],
                    );
                }
                if rounding == Rounding::Byte {
                    std::hint::cold_path();
                    scales *= extension.for_each_row(&runs.units);
                }
                totals[vector][first + token] = totals::add(total, products[token][vector], scales);
            }
        }
    }
}
