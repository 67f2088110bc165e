//! Products in f32, for weights that are plain floats, and for quants where activations may not be rounded.
//!
//! Each result has one vector of sums, which takes the row's columns in order and is added up at the end.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::int8::Int8;
use super::task::{TASK_ROWS, TOGETHER, Task, in_parallel, padded};
use crate::cpu::prefetch::{PAGE_BYTES, prefetch};
use crate::format::Format;
use crate::format::floats::{self, Float};

/// With [`TOGETHER`] tokens, their sums fill twelve registers.
const TILE_ROWS: usize = 3;
/// A task's tiles take turns with the input for this much of a row, while that is in the first cache.
const STRETCH_BYTES: usize = 2048;
/// Beyond this many tokens, it pays to widen f16 once for all of them, unless that is free.
const FEW_TOKENS: usize = 12;
const MAX_LANES: usize = 16;

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Aligned([f32; MAX_LANES]);

/// One, two or four tokens, as [step][token][column]. Zeros fill the last step.
struct Set {
    tokens: usize,
    columns: usize,
    values: Vec<Aligned>,
}

pub(super) fn multiply(level: Level, tokens: &[&[f32]], tasks: &mut [Task<'_>]) {
    let set = |tokens| dispatch!(level, simd => Set::new(simd, &padded(tokens)));
    let sets: Vec<Set> = tokens.par_chunks(TOGETHER).with_min_len(FEW_TOKENS / TOGETHER).map(set).collect();
    in_parallel(tasks, |Task { matrix, rows, bytes, outputs }| {
        let decodes = matrix.format.is_quantised()
            || (matrix.format == Format::F16 && tokens.len() > FEW_TOKENS && !widens_halves(level));
        let multiply = match if decodes { Format::F32 } else { matrix.format } {
            Format::F16 => Set::multiply::<floats::F16>,
            Format::Bf16 => Set::multiply::<floats::Bf16>,
            _ => Set::multiply::<floats::F32>,
        };
        let weights = if decodes { *rows * matrix.columns } else { 0 };
        let mut decoded = vec![Aligned::default(); weights.div_ceil(MAX_LANES)];
        let mut bytes = *bytes;
        if decodes {
            let values = &mut bytemuck::cast_slice_mut(&mut decoded)[..weights];
            matrix.format.decode(bytes, values);
            bytes = bytemuck::cast_slice(values);
        }
        for (set, outputs) in sets.iter().zip(outputs.chunks_mut(TOGETHER)) {
            multiply(set, level, bytes, outputs);
        }
    });
}

/// Whether an f16 is widened by an instruction in the loop, at next to no cost. It came to x86 with int8.
fn widens_halves(level: Level) -> bool {
    cfg!(target_arch = "x86_64") && Int8::of(level).is_some()
}

/// Columns in a step: whole vectors, and whole eights, in which weights are widened.
const fn step_columns<S: Simd>() -> usize {
    if S::f32s::LEN > 8 { S::f32s::LEN } else { 8 }
}

impl Set {
    #[inline(always)]
    fn new<S: Simd>(_: S, tokens: &[&[f32]]) -> Self {
        let step = step_columns::<S>();
        let columns = tokens[0].len();
        let mut values = vec![Aligned::default(); columns.div_ceil(MAX_LANES) * tokens.len()];
        for (token, input) in tokens.iter().enumerate() {
            let places =
                bytemuck::cast_slice_mut::<_, f32>(&mut values).chunks_exact_mut(step * tokens.len());
            for (place, input) in places.zip(input.chunks(step)) {
                place[token * step..].iter_mut().zip(input).for_each(|(place, value)| *place = *value);
            }
        }
        Self { tokens: tokens.len(), columns, values }
    }

    fn multiply<F: Float>(&self, level: Level, bytes: &[u8], outputs: &mut [&mut [f32]]) {
        match self.tokens {
            1 => dispatch!(level, simd => self.rows::<_, F, 1>(simd, bytes, outputs)),
            2 => dispatch!(level, simd => self.rows::<_, F, 2>(simd, bytes, outputs)),
            _ => dispatch!(level, simd => self.rows::<_, F, TOGETHER>(simd, bytes, outputs)),
        }
    }

    #[inline(always)]
    fn rows<S: Simd, F: Float, const N: usize>(&self, simd: S, bytes: &[u8], outputs: &mut [&mut [f32]]) {
        let values: &[f32] = bytemuck::cast_slice(&self.values);
        let row_bytes = self.columns * F::BYTES;
        let rows = bytes.len() / row_bytes;
        // Few tokens wait for memory, which is fastest when it is read in order.
        let stretch = if N == TOGETHER { STRETCH_BYTES / F::BYTES } else { self.columns };
        let ahead = PAGE_BYTES.next_multiple_of(TILE_ROWS * row_bytes);
        let mut sums = [[[S::f32s::splat(simd, 0.0); N]; TILE_ROWS]; TASK_ROWS / TILE_ROWS];
        for start in (0..self.columns).step_by(stretch) {
            let length = stretch.min(self.columns - start) * F::BYTES;
            for (top, sums) in (0..rows).step_by(TILE_ROWS).zip(&mut sums) {
                // A tile that overhangs the task repeats its last row.
                let line =
                    |row: usize| &bytes[(top + row).min(rows - 1) * row_bytes + start * F::BYTES..][..length];
                *sums =
                    tile::<S, F, N>(simd, [line(0), line(1), line(2)], &values[start * N..], ahead, *sums);
            }
        }
        for (row, sums) in sums.as_flattened()[..rows].iter().enumerate() {
            for (output, sums) in outputs.iter_mut().zip(sums) {
                output[row] = sums.reduce_sum();
            }
        }
    }
}

/// Meanwhile it asks for the weights that are `ahead` bytes further on.
#[inline(always)]
fn tile<S: Simd, F: Float, const N: usize>(
    simd: S,
    lines: [&[u8]; TILE_ROWS],
    values: &[f32],
    ahead: usize,
    mut sums: [[S::f32s; N]; TILE_ROWS],
) -> [[S::f32s; N]; TILE_ROWS] {
    let step = step_columns::<S>();
    // Two steps at a time halve the loop's own work.
    let [one, two, three] = lines.map(|line| line.chunks_exact(2 * step * F::BYTES));
    let rests = [one.remainder(), two.remainder(), three.remainder()];
    let last = &values[one.len() * 2 * step * N..];
    for (((one, two), three), values) in one.zip(two).zip(three).zip(values.chunks_exact(2 * step * N)) {
        for line in [one, two, three] {
            prefetch(&line[..1], ahead);
        }
        add_step::<S, F, N>(simd, [one, two, three], values, &mut sums);
        let half = step * F::BYTES;
        add_step::<S, F, N>(
            simd,
            [&one[half..], &two[half..], &three[half..]],
            &values[step * N..],
            &mut sums,
        );
    }
    for (index, values) in
        last.chunks_exact(step * N).take(rests[0].len().div_ceil(step * F::BYTES)).enumerate()
    {
        let mut filled = [[0; MAX_LANES * size_of::<f32>()]; TILE_ROWS];
        for (filled, rest) in filled.iter_mut().zip(rests) {
            filled.iter_mut().zip(&rest[index * step * F::BYTES..]).for_each(|(place, byte)| *place = *byte);
        }
        add_step::<S, F, N>(simd, [&filled[0], &filled[1], &filled[2]], values, &mut sums);
    }
    sums
}

#[inline(always)]
fn add_step<S: Simd, F: Float, const N: usize>(
    simd: S,
    lines: [&[u8]; TILE_ROWS],
    values: &[f32],
    sums: &mut [[S::f32s; N]; TILE_ROWS],
) {
    let step = step_columns::<S>();
    let lanes = S::f32s::LEN;
    let mut weights = [[0.0; MAX_LANES]; TILE_ROWS];
    for row in 0..TILE_ROWS {
        for eight in 0..step / 8 {
            let widened = F::widen(simd, &lines[row][8 * eight * F::BYTES..][..8 * F::BYTES]);
            widened.store_slice(&mut weights[row][8 * eight..][..8]);
        }
    }
    for vector in 0..step / lanes {
        for token in 0..N {
            let input = S::f32s::from_slice(simd, &values[token * step + vector * lanes..][..lanes]);
            for (sums, weights) in sums.iter_mut().zip(&weights) {
                let weights = S::f32s::from_slice(simd, &weights[vector * lanes..][..lanes]);
                sums[token] = weights.mul_add(input, sums[token]);
            }
        }
    }
}
