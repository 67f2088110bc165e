//! Checks lookups and products by a few rows of each matrix, which the host keeps.

use std::sync::Arc;

use keel_shaders::layout::{GROUP, Step, TOKEN_WORDS};
use keel_shaders::{Kernel, Rounding};

use super::site::{Check, SUBNORMAL, Site, peak};
use crate::cpu::single::{activated, normalised};
use crate::format::Matrix;
use crate::gpu::budget::error_budget;
use crate::graph::{Node, Op, Weights};

/// Results that are checked of a product, and of each expert's.
const RESULTS: usize = 8;
const EXPERT_RESULTS: usize = 2;

#[derive(Default)]
pub(super) struct KeptRows {
    /// All of it, since any row may be looked up. So the model's file stays mapped.
    table: Option<Matrix>,
    /// For each expert.
    results: Arc<Vec<Vec<Sample>>>,
}

/// What one result of a product is computed from.
struct Sample {
    place: usize,
    row: Matrix,
    /// In a gated product, the row whose result multiplies it.
    up: Option<Matrix>,
}

impl KeptRows {
    pub(super) fn of(nodes: &[Node], weights: &Weights) -> Self {
        let Some(at) = nodes.iter().position(|node| !node.op.weights().is_empty()) else {
            return Self::default();
        };
        let experts = weights.by_expert(nodes[at].op.weights());
        if let Op::Embed { .. } = nodes[at].op {
            return Self { table: Some(experts[0][0].clone()), ..Self::default() };
        }
        let is_gated = at + 1 < nodes.len();
        let width = experts[0].iter().map(|matrix| matrix.rows).sum::<usize>() / (1 + usize::from(is_gated));
        let count = if experts.len() > 1 { EXPERT_RESULTS } else { RESULTS };
        let samples = |matrices: &Vec<Matrix>| {
            // The last is in a tile that may overhang the matrix.
            let places = (1..count).map(|_| fastrand::usize(..width)).chain([width - 1]);
            let sample = |place| Sample {
                place,
                row: row(matrices, place),
                up: is_gated.then(|| row(matrices, width + place)),
            };
            places.map(sample).collect()
        };
        Self { results: Arc::new(experts.iter().map(samples).collect()), ..Self::default() }
    }

    pub(super) fn lookup(&self, site: &mut Site<'_>) -> Option<Check> {
        let Op::Embed { by, scale, .. } = site.nodes[0].op else { return None };
        let table = self.table.clone()?;
        let token = fastrand::usize(..site.step.batch.tokens.len());
        // Only the device knows the ids of a step that follows another.
        let word = size_of::<Step>() / size_of::<u32>() + token * TOKEN_WORDS + by as usize;
        let row = site.tap_before(site.binding(Kernel::Embed, 1)?, word, 1);
        let outcome = site.outcome(token)?;
        Some(Box::new(move |tapped| {
            let row = tapped[row.start].to_bits() as usize;
            row < table.rows && {
                let expected: Vec<f32> =
                    table.slice(row..row + 1).decoded().iter().map(|value| value * scale).collect();
                outcome.agrees(tapped, &expected, 1e-3 * peak(&expected) + SUBNORMAL * scale.abs())
            }
        }))
    }

    /// With the norm and the gate that are joined to it.
    pub(super) fn product(&self, site: &mut Site<'_>) -> Option<Check> {
        let (first, last) = (&site.nodes[0], site.nodes.last()?);
        let node = site.nodes.iter().find(|node| matches!(node.op, Op::MatMul { .. }))?;
        let Op::MatMul { routing, bias, .. } = node.op.clone() else { return None };
        let norm = if let Op::Norm(norm) = &first.op { Some(norm.clone()) } else { None };
        let gate = if let Op::Activate { function, .. } = last.op { Some(function) } else { None };
        let slack = Slack::of(site);

        let count = site.count(node.output?);
        let vector = fastrand::usize(..count);
        let input = site.input(first.inputs[0], vector / (count / site.count(first.inputs[0])));
        let expert_at = routing.map(|routing| {
            site.input(node.inputs[1], vector / routing.used).start + routing.used + vector % routing.used
        });
        let outcome = site.outcome(vector)?;
        let results = Arc::clone(&self.results);
        Some(Box::new(move |tapped| {
            let input = norm.map_or_else(
                || tapped[input.clone()].to_vec(),
                |norm| normalised(&norm, &tapped[input.clone()]),
            );
            let Some(samples) = results.get(expert_at.map_or(0, |at| tapped[at] as usize)) else {
                return false;
            };
            samples.iter().all(|Sample { place, row, up }| {
                let (sum, error) = slack.product(row, &input);
                let (expected, tolerance) = match gate.zip(up.as_ref()) {
                    Some((function, up)) => {
                        let (up, up_error) = slack.product(up, &input);
                        let gate = activated(function, sum);
                        // No activation's slope is beyond 1.2.
                        let gate_error = 1.2 * error + 1e-4 * sum.abs();
                        (gate * up, gate_error * (up.abs() + up_error) + gate.abs() * up_error)
                    }
                    None => (sum + bias.as_ref().map_or(0.0, |bias| bias[*place]), error),
                };
                outcome.agrees_at(tapped, *place, expected, tolerance + 1e-5 * expected.abs() + 1e-20)
            })
        }))
    }
}

/// How far a group's kernels may be off.
#[derive(Clone, Copy)]
struct Slack {
    budget: f32,
    has_f16: bool,
    has_int8: bool,
}

impl Slack {
    fn of(site: &Site<'_>) -> Self {
        let variants = || site.dispatches.iter().map(|dispatch| dispatch.variant);
        let rounds_to = |rounding| variants().any(|variant| variant.rounding() == rounding);
        Self {
            budget: variants().map(error_budget).fold(0.0, f32::max),
            has_f16: rounds_to(Rounding::F16),
            has_int8: rounds_to(Rounding::Int8),
        }
    }

    /// A row's product, and its tolerance. Errors follow the largest weight and input of each group, and mostly cancel.
    fn product(self, row: &Matrix, input: &[f32]) -> (f32, f32) {
        let floor = if self.has_f16 { SUBNORMAL / self.budget } else { 0.0 };
        let [mut sum, mut squares, mut drift] = [0f64; 3];
        for (weights, input) in row.decoded().chunks(GROUP).zip(input.chunks(GROUP)) {
            let largest = peak(weights) + floor;
            sum += f64::from(weights.iter().zip(input).map(|(weight, value)| weight * value).sum::<f32>());
            squares += GROUP as f64 * f64::from(largest * (peak(input) + floor)).powi(2);
            // Beside an outlier, small inputs of one sign all round to zero in int8, and that does not cancel.
            if self.has_int8 {
                let unit = (peak(input) / 127.0).max(1e-30);
                let lost: f32 = input.iter().map(|value| value - (value / unit).round() * unit).sum();
                drift += f64::from(largest * lost.abs());
            }
        }
        let error = f64::from(self.budget) * (squares.sqrt() / 2.0 + sum.abs()) + drift;
        (sum as f32, error as f32)
    }
}

/// Row `place` of matrices that lie one after another.
fn row(matrices: &[Matrix], mut place: usize) -> Matrix {
    let mut at = 0;
    while place >= matrices[at].rows {
        place -= matrices[at].rows;
        at += 1;
    }
    // A copy, so that no step waits for a disk.
    Matrix { rows: 1, data: matrices[at].row(place).to_vec().into(), ..matrices[at] }
}
