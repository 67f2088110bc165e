//! Products for a few tokens, in integers: 8-bit quants times 16-bit activations.
//!
//! That costs the same instructions as 8-bit activations, which would need their signs moved, and
//! loses far less.

use std::array::from_fn;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8, i16x16};
use keel_shaders::layout::GROUP;

use super::vectors::largest_magnitude;
use crate::format::Format;
use crate::format::blocks::{Block, for_each_part, with_block};
use crate::format::floats::{self, Float};

const RUN: usize = GROUP / 2;
/// Tokens that share one unpacking of the weights.
const TOGETHER: usize = 4;

pub(super) struct Inputs<'a>(Vec<Input<'a>>);

struct Input<'a> {
    exact: &'a [f32],
    rounded: Vec<[i16; GROUP]>,
    scale: f32,
    /// Of each group, and of each half of one. They multiply the weights' offsets.
    sums: [Vec<f32>; 2],
}

impl<'a> Inputs<'a> {
    pub(super) fn new(input: &'a [f32], columns: usize) -> Self {
        Self(input.chunks(columns).map(|exact| dispatch!(Level::new(), _ => Input::new(exact))).collect())
    }
}

impl<'a> Input<'a> {
    #[inline(always)]
    fn new(exact: &'a [f32]) -> Self {
        // Adding this leaves a whole number in the low bits.
        const ROUNDER: f32 = 12_582_912.0;
        let scale = largest_magnitude(exact) / f32::from(i16::MAX);
        let (inverse, mut rounded) = (scale.max(1e-35).recip(), vec![[0; GROUP]; exact.len() / GROUP]);
        for (rounded, value) in rounded.as_flattened_mut().iter_mut().zip(exact) {
            *rounded = (value * inverse + ROUNDER).to_bits() as i16;
        }
        let sum = |run: &[i16; RUN]| run.iter().map(|&value| i32::from(value)).sum::<i32>() as f32;
        let halves: Vec<f32> = rounded.as_flattened().as_chunks().0.iter().map(sum).collect();
        let groups = halves.as_chunks().0.iter().map(|[low, high]| low + high).collect();
        Self { exact, rounded, scale, sums: [groups, halves] }
    }
}

/// Fills each token's output with its products with the rows in `bytes`.
pub(super) fn multiply(
    format: Format,
    bytes: &[u8],
    Inputs(inputs): &Inputs<'_>,
    outputs: &mut [&mut [f32]],
) {
    for (inputs, outputs) in inputs.chunks(TOGETHER).zip(outputs.chunks_mut(TOGETHER)) {
        match inputs {
            [input] => together(format, bytes, [input], outputs),
            [first, second] => together(format, bytes, [first, second], outputs),
            _ => together::<TOGETHER>(format, bytes, from_fn(|token| &inputs[token.min(inputs.len() - 1)]), outputs),
        }
    }
}

fn together<const N: usize>(format: Format, bytes: &[u8], inputs: [&Input<'_>; N], outputs: &mut [&mut [f32]]) {
    let level = Level::new();
    with_block!(format, B => dispatch!(level, simd => rows::<_, B, N>(simd, bytes, inputs, outputs)), _ => match format {
        Format::F16 => dispatch!(level, simd => float_rows::<_, floats::F16, N>(simd, bytes, inputs, outputs)),
        Format::Bf16 => dispatch!(level, simd => float_rows::<_, floats::Bf16, N>(simd, bytes, inputs, outputs)),
        _ => dispatch!(level, simd => float_rows::<_, floats::F32, N>(simd, bytes, inputs, outputs)),
    });
}

#[inline(always)]
fn float_rows<S: Simd, F: Float, const N: usize>(
    simd: S,
    bytes: &[u8],
    inputs: [&Input<'_>; N],
    outputs: &mut [&mut [f32]],
) {
    let inputs = inputs.map(|input| input.exact);
    for (index, row) in bytes.chunks_exact(inputs[0].len() * F::BYTES).enumerate() {
        for (output, sum) in outputs.iter_mut().zip(float_dots::<S, F, N>(simd, row, inputs)) {
            output[index] = sum;
        }
    }
}

#[inline(always)]
fn float_dots<S: Simd, F: Float, const N: usize>(simd: S, row: &[u8], inputs: [&[f32]; N]) -> [f32; N] {
    // Few tokens need more sums each, so that no multiply-add waits for another.
    let (mut sums, chains) = ([[f32x8::splat(simd, 0.0); 4]; N], if N > 2 { 2 } else { 4 });
    let groups = row.chunks_exact(GROUP * F::BYTES);
    let (tail, whole) = (groups.remainder(), groups.len() * GROUP);
    for (index, group) in groups.enumerate() {
        for at in 0..4 {
            let weights = F::widen(simd, &group[8 * at * F::BYTES..][..8 * F::BYTES]);
            for (sums, input) in sums.iter_mut().zip(inputs) {
                let values = f32x8::from_slice(simd, &input[index * GROUP..][..GROUP][8 * at..][..8]);
                sums[at % chains] = weights.mul_add(values, sums[at % chains]);
            }
        }
    }
    let (mut totals, last) = ([0.0; N], &mut [0.0; GROUP][..tail.len() / F::BYTES]);
    floats::decode::<S, F>(simd, tail, last);
    for ((total, sums), input) in totals.iter_mut().zip(sums).zip(inputs) {
        let rest: f32 = last.iter().zip(&input[whole..]).map(|(weight, value)| weight * value).sum();
        *total = (sums[0] + sums[1] + (sums[2] + sums[3])).reduce_sum() + rest;
    }
    totals
}

#[inline(always)]
fn rows<S: Simd, B: Block, const N: usize>(
    simd: S,
    bytes: &[u8],
    inputs: [&Input<'_>; N],
    outputs: &mut [&mut [f32]],
) {
    let groups = inputs[0].rounded.len();
    let (mut scales, mut offsets) = (vec![0.0; groups * B::RUNS], vec![0.0; groups * B::RUNS]);
    for (index, row) in bytes.chunks_exact(groups / B::GROUPS * B::BYTES).enumerate() {
        // Factors that take work to unpack get a pass of their own, in which they vectorise.
        if B::GROUPS > 1 || B::HAS_OFFSETS {
            let runs = B::GROUPS * B::RUNS;
            let factors = scales.chunks_exact_mut(runs).zip(offsets.chunks_exact_mut(runs));
            for (block, (scales, offsets)) in row.chunks_exact(B::BYTES).zip(factors) {
                B::all_factors(block, scales, offsets);
            }
        }
        let sums = row_sums::<S, B, N>(simd, row, &scales, inputs);
        for ((output, input), sum) in outputs.iter_mut().zip(inputs).zip(sums) {
            let offsets = bytemuck::cast_slice(&offsets);
            let sums = [&input.sums[B::RUNS - 1][..]];
            let [offset] = if B::HAS_OFFSETS { float_dots::<S, floats::F32, 1>(simd, offsets, sums) } else { [0.0] };
            output[index] = (sum.reduce_sum() - offset) * input.scale;
        }
    }
}

#[inline(always)]
fn row_sums<S: Simd, B: Block, const N: usize>(
    simd: S,
    row: &[u8],
    scales: &[f32],
    inputs: [&Input<'_>; N],
) -> [f32x8<S>; N] {
    // Two sums take turns, so that neither waits for the other's multiply-add.
    let mut sums = [[f32x8::splat(simd, 0.0); 2]; N];
    let blocks = row.chunks_exact(B::BYTES).zip(scales.chunks_exact(B::GROUPS * B::RUNS));
    for (index, (block, scales)) in blocks.enumerate() {
        let mut rounded = [&inputs[0].rounded[..0]; N];
        for (rounded, input) in rounded.iter_mut().zip(inputs) {
            *rounded = &input.rounded[index * B::GROUPS..][..B::GROUPS];
        }
        for_each_part!(part in B => {
            let (low, high) = B::quants(simd, block, part).widen();
            let first = if B::GROUPS > 1 { scales[part * B::RUNS] } else { B::factors(block, 0).0 };
            for (sums, rounded) in sums.iter_mut().zip(rounded) {
                let low = low.pairwise_dot_product(i16x16::from_slice(simd, &rounded[part][..RUN]));
                let high = high.pairwise_dot_product(i16x16::from_slice(simd, &rounded[part][RUN..]));
                *sums = if B::RUNS == 1 {
                    let sum = (low + high).to_float::<f32x8<S>>();
                    if N == 1 { [sums[1], sum.mul_add(first, sums[0])] } else { [sum.mul_add(first, sums[0]), sums[1]] }
                } else {
                    let (low, high) = (low.to_float::<f32x8<S>>(), high.to_float::<f32x8<S>>());
                    [low.mul_add(first, sums[0]), high.mul_add(scales[(part + 1) * B::RUNS - 1], sums[1])]
                };
            }
        });
    }
    let mut totals = [sums[0][0]; N];
    for (total, [first, second]) in totals.iter_mut().zip(sums) {
        *total = first + second;
    }
    totals
}
