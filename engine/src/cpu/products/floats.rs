//! Products of a few tokens with weights that are plain floats, a row at a time.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8};
use keel_shaders::layout::GROUP;

use super::task::{PAGE_BYTES, TOGETHER, Task, in_parallel, padded, prefetch};
use crate::format::Format;
use crate::format::floats::{self, Float};

pub(super) fn multiply(level: Level, tokens: &[&[f32]], tasks: &mut [Task<'_>]) {
    let sets: Vec<_> = tokens.chunks(TOGETHER).map(padded).collect();
    in_parallel(tasks, |Task { matrix, bytes, outputs, .. }| {
        for (tokens, outputs) in sets.iter().zip(outputs.chunks_mut(TOGETHER)) {
            let multiply = match matrix.format {
                Format::F16 => multiply_set::<floats::F16>,
                Format::Bf16 => multiply_set::<floats::Bf16>,
                _ => multiply_set::<floats::F32>,
            };
            multiply(level, tokens, bytes, outputs);
        }
    });
}

fn multiply_set<F: Float>(level: Level, tokens: &[&[f32]], bytes: &[u8], outputs: &mut [&mut [f32]]) {
    match tokens.len() {
        1 => dispatch!(level, simd => rows::<_, F, 1>(simd, tokens, bytes, outputs)),
        2 => dispatch!(level, simd => rows::<_, F, 2>(simd, tokens, bytes, outputs)),
        _ => dispatch!(level, simd => rows::<_, F, TOGETHER>(simd, tokens, bytes, outputs)),
    }
}

#[inline(always)]
fn rows<S: Simd, F: Float, const N: usize>(
    simd: S,
    tokens: &[&[f32]],
    bytes: &[u8],
    outputs: &mut [&mut [f32]],
) {
    let inputs = std::array::from_fn(|token| tokens[token]);
    for (index, row) in bytes.chunks_exact(tokens[0].len() * F::BYTES).enumerate() {
        for (output, sum) in outputs.iter_mut().zip(dots::<S, F, N>(simd, row, inputs)) {
            output[index] = sum.reduce_sum();
        }
    }
}

#[inline(always)]
fn dots<S: Simd, F: Float, const N: usize>(simd: S, row: &[u8], inputs: [&[f32]; N]) -> [f32x8<S>; N] {
    // Few tokens need more sums each, so that no multiply-add waits for another.
    let (mut sums, chains) = ([[f32x8::splat(simd, 0.0); 4]; N], if N > 2 { 2 } else { 4 });
    let groups = row.chunks_exact(GROUP * F::BYTES);
    let (tail, whole) = (groups.remainder(), groups.len() * GROUP);
    for (index, group) in groups.enumerate() {
        prefetch(group, PAGE_BYTES);
        for at in 0..4 {
            let weights = F::widen(simd, &group[8 * at * F::BYTES..][..8 * F::BYTES]);
            for (sums, input) in sums.iter_mut().zip(inputs) {
                let values = f32x8::from_slice(simd, &input[index * GROUP..][..GROUP][8 * at..][..8]);
                sums[at % chains] = weights.mul_add(values, sums[at % chains]);
            }
        }
    }
    let mut totals = [sums[0][0]; N];
    for (total, sums) in totals.iter_mut().zip(sums) {
        *total = sums[0] + sums[1] + (sums[2] + sums[3]);
    }
    if !tail.is_empty() {
        let last = &mut [0.0; GROUP][..tail.len() / F::BYTES];
        floats::decode::<S, F>(simd, tail, last);
        for (total, input) in totals.iter_mut().zip(inputs) {
            *total +=
                last.iter().zip(&input[whole..]).map(|(weight, value)| weight * value).sum::<f32>() / 8.0;
        }
    }
    totals
}
