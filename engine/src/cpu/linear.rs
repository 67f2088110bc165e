//! Matrix products. A few rows at a time are decoded to f32, and used for every token.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8};
use rayon::prelude::*;

use crate::format::Matrix;

/// Rows whose sums are kept in registers together.
const TILE_ROWS: usize = 4;
/// Rows that one thread takes at a time.
const TASK_ROWS: usize = 32;

pub(super) fn linear(input: &[f32], weights: &[Matrix], accumulate: bool, output: &mut [f32]) {
    let tokens = input.len() / weights[0].columns;
    if tokens == 0 {
        return;
    }
    // By row and then token, so that each task owns one slice.
    let mut sums = vec![0.0; output.len()];
    let (level, mut rest) = (Level::new(), &mut sums[..]);
    for matrix in weights {
        let own;
        (own, rest) = rest.split_at_mut(matrix.rows * tokens);
        own.par_chunks_mut(TASK_ROWS * tokens).enumerate().for_each_init(
            || vec![0.0; TILE_ROWS * matrix.columns],
            |decoded, (task, sums)| dispatch!(level, simd => multiply(simd, matrix, task * TASK_ROWS, input, decoded, sums)),
        );
    }
    output.par_chunks_mut(sums.len() / tokens).enumerate().for_each(|(token, output)| {
        for (output, sum) in output.iter_mut().zip(sums[token..].iter().step_by(tokens)) {
            *output = if accumulate { *output + sum } else { *sum };
        }
    });
}

#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    matrix: &Matrix,
    first_row: usize,
    input: &[f32],
    decoded: &mut [f32],
    sums: &mut [f32],
) {
    let (columns, tokens) = (matrix.columns, input.len() / matrix.columns);
    for (tile, sums) in sums.chunks_mut(TILE_ROWS * tokens).enumerate() {
        let rows = sums.len() / tokens;
        let bytes =
            &matrix.data[(first_row + tile * TILE_ROWS) * matrix.row_bytes()..][..rows * matrix.row_bytes()];
        matrix.format.decode(bytes, &mut decoded[..rows * columns]);
        let tile: [&[f32]; TILE_ROWS] = std::array::from_fn(|row| &decoded[row * columns..][..columns]);
        for (token, input) in input.chunks(columns).enumerate() {
            for (row, sum) in dots(simd, tile, input).into_iter().take(rows).enumerate() {
                sums[row * tokens + token] = sum;
            }
        }
    }
}

/// The dot product of each of `rows` with `input`.
#[inline(always)]
pub(super) fn dots<S: Simd, const N: usize>(simd: S, rows: [&[f32]; N], input: &[f32]) -> [f32; N] {
    let (body, tail) = input.as_chunks::<8>();
    let bodies = rows.map(|row| &row.as_chunks::<8>().0[..body.len()]);
    let mut sums = [f32x8::splat(simd, 0.0); N];
    for (at, input) in body.iter().enumerate() {
        let input = f32x8::from_slice(simd, input);
        for (sum, row) in sums.iter_mut().zip(bodies) {
            *sum = f32x8::from_slice(simd, &row[at]).mul_add(input, *sum);
        }
    }
    let mut dots = [0.0; N];
    for ((dot, sum), row) in dots.iter_mut().zip(sums).zip(rows) {
        *dot = sum.reduce_sum() + row[8 * body.len()..].iter().zip(tail).map(|(a, b)| a * b).sum::<f32>();
    }
    dots
}
