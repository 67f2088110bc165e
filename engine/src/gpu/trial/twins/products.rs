//! The twins of the products, and of the rounding before them.

use std::collections::HashMap;
use std::ops::Range;

use half::f16;
use keel_shaders::Rounding;
use keel_shaders::layout::{self, BAND, GROUP, Report};
use rayon::prelude::*;

use super::scene::Scene;
use crate::cpu::single::normalised;
use crate::format::Matrix;
use crate::gpu::budget::{SUBNORMAL, Slack, gated, peak};
use crate::gpu::trial::outputs::{Number, Output};
use crate::graph::{Norm, Op};

pub(super) fn product(scene: &Scene<'_>) -> Option<Vec<Output>> {
    let result = scene.result()?;
    let node = scene.nodes.iter().find(|node| matches!(node.op, Op::MatMul { .. }))?;
    let Op::MatMul { weights, routing, .. } = &node.op else { return None };
    let (inputs, sums) = (scene.cpu.value(node.inputs[0]), scene.cpu.value(node.output?));
    let variant = scene.dispatch.variant;
    // A model then moves to kernels that take f32.
    if variant.rounding() == Rounding::F16 && is_beyond_f16(inputs) {
        return Some(Vec::new());
    }
    let slab: layout::Slab = scene.parameters();
    let rows = slab.first_row as usize..(slab.first_row + slab.rows) as usize;
    let [columns, all_rows] = [node.inputs[0], node.output?].map(|value| scene.graph.shape(value).width);
    let experts = scene.weights.by_expert(weights);
    let slack = Slack::of([variant].into_iter());
    let mut peaks = HashMap::new();
    let output = result.output(|vector, values| {
        let expert = routing.map_or(0, |routing| {
            scene.cpu.value(node.inputs[1])
                [(2 * (vector / routing.used) + 1) * routing.used + vector % routing.used]
                as usize
        });
        let peaks = peaks.entry(expert).or_insert_with(|| weight_peaks(&experts[expert], rows.clone()));
        let input = vector / (sums.len() / all_rows / (inputs.len() / columns));
        let input = slack.input_groups(&inputs[input * columns..][..columns]);
        let sum = |row: usize| {
            let sum = sums[vector * all_rows + row] - node.onto.map_or(0.0, |_| result.before(vector)[row]);
            (sum, slack.of_product(peaks[row - rows.start].iter().copied(), &input, sum))
        };
        let tolerances: Vec<f32> = match result.node.op {
            Op::Activate { function, .. } => {
                (0..result.width).map(|row| gated(function, sum(row), sum(result.width + row)).1).collect()
            }
            _ => rows.clone().map(|row| sum(row).1).collect(),
        };
        let with_rounding = tolerances
            .iter()
            .zip(&values[rows.start..])
            .map(|(error, value)| error + 1e-5 * value.abs() + 1e-20);
        (rows.start, with_rounding.collect())
    });
    Some(vec![output])
}

/// Of each group of each row.
fn weight_peaks(matrices: &[Matrix], rows: Range<usize>) -> Vec<Vec<f32>> {
    let all = matrices.iter().flat_map(|matrix| (0..matrix.rows).map(move |row| (matrix, row)));
    let taken: Vec<_> = all.skip(rows.start).take(rows.len()).collect();
    taken
        .par_iter()
        .map(|&(matrix, row)| matrix.slice(row..row + 1).decoded().chunks(GROUP).map(peak).collect())
        .collect()
}

fn is_beyond_f16(values: &[f32]) -> bool {
    peak(values) > f16::MAX.to_f32_const()
}

/// See `prepared.wgsl`.
pub(super) fn prepare(scene: &Scene<'_>) -> Vec<Output> {
    let layout::Prepare { width, groups, epsilon } = scene.parameters();
    let (width, groups) = (width as usize, groups as usize);
    let count = scene.dispatch.grid(scene.batch, scene.split).map_or(0, |(grid, _)| grid[1] as usize);
    let norm = (epsilon > 0.0).then(|| Norm { gain: scene.floats(3)[..width].into(), bias: None, epsilon });
    let vectors = scene.floats(4).chunks(groups * GROUP).take(count).map(|padded| {
        let mut vector =
            norm.as_ref().map_or(padded[..width].to_vec(), |norm| normalised(norm, &padded[..width]));
        vector.resize(padded.len(), 0.0);
        vector
    });
    let vectors: Vec<_> = vectors.collect();
    let is_int8 = scene.dispatch.variant.served().is_some_and(|product| product.rounding() == Rounding::Int8);
    if is_int8 { to_int8(&vectors, groups) } else { to_f16(&vectors, groups) }
}

fn to_f16(vectors: &[Vec<f32>], groups: usize) -> Vec<Output> {
    let overflows = vectors.iter().any(|vector| is_beyond_f16(vector));
    let flag = std::mem::offset_of!(Report, overflowed) / size_of::<u32>();
    let flag = Output::new("overflow flag", 2, Number::U32).exactly(flag, [u32::from(overflows)]);
    let mut halves = Output::new("rounded values", 5, Number::F16);
    for (vector, values) in vectors.iter().enumerate().filter(|_| !overflows) {
        for (at, &value) in values.iter().enumerate() {
            let piece = ((vector / BAND * 2 * groups + at / 16) * BAND + vector % BAND) * 2;
            let index = 8 * piece + at % 16 / 4 * 4 + [0, 2, 1, 3][at % 4];
            halves.push(index, f16::from_f32(value), 1e-3 * value.abs() + SUBNORMAL);
        }
    }
    vec![flag, halves]
}

fn to_int8(vectors: &[Vec<f32>], groups: usize) -> Vec<Output> {
    let mut quants = Output::new("quants", 5, Number::I8);
    let mut floats = Output::new("scales and sums", 5, Number::F32);
    for (vector, values) in vectors.iter().enumerate() {
        for (group, values) in values.chunks(GROUP).enumerate() {
            let piece = (vector / BAND * groups + group) * 3 * BAND + vector % BAND;
            let scale = peak(values) / 127.0;
            let (mut sums, mut ties) = ([0.0; 2], 0.0);
            for (at, value) in values.iter().enumerate() {
                let exact = value / scale.max(1e-30);
                let may_differ = f32::from((exact.abs().fract() - 0.5).abs() < 0.01);
                quants.push(16 * (piece + at / 16 * BAND) + at % 16, exact.round_ties_even(), may_differ);
                sums[at / 16] += exact.round_ties_even() * scale;
                ties += may_differ;
            }
            let start = 4 * (piece + 2 * BAND);
            floats.push(start, scale, 1e-4 * scale + 1e-30);
            for (index, sum) in (start + 1..).zip([sums[0], sums[1], sums[0] + sums[1]]) {
                floats.push(index, sum, (ties + 0.4) * scale + 1e-30);
            }
        }
    }
    vec![quants, floats]
}
