//! Checks lookups and products by a few rows of each matrix, which the host keeps.

use std::sync::Arc;

use keel_shaders::Kernel;
use keel_shaders::layout::{GROUP, Step, TOKEN_WORDS};

use super::site::{Check, Site};
use crate::cpu::single::normalised;
use crate::format::Matrix;
use crate::gpu::budget::{SUBNORMAL, Slack, gated, peak};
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
        let slack = Slack::of(site.dispatches.iter().map(|bound| bound.dispatch.variant));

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
                let (sum, error) = product(slack, row, &input);
                let (expected, tolerance) = match gate.zip(up.as_ref()) {
                    Some((function, up)) => gated(function, (sum, error), product(slack, up, &input)),
                    None => (sum + bias.as_ref().map_or(0.0, |bias| bias[*place]), error),
                };
                outcome.agrees_at(tapped, *place, expected, tolerance + 1e-5 * expected.abs() + 1e-20)
            })
        }))
    }
}

/// A row's product, and its tolerance.
fn product(slack: Slack, row: &Matrix, input: &[f32]) -> (f32, f32) {
    let row = row.decoded();
    let groups = row.chunks(GROUP).zip(input.chunks(GROUP));
    let sums = groups
        .map(|(weights, input)| weights.iter().zip(input).map(|(weight, value)| weight * value).sum::<f32>());
    let sum = sums.map(f64::from).sum::<f64>() as f32;
    (sum, slack.of_product(row.chunks(GROUP).map(peak), &slack.input_groups(input), sum))
}

/// Row `place` of matrices that lie one after another.
fn row(matrices: &[Matrix], mut place: usize) -> Matrix {
    let mut at = 0;
    while place >= matrices[at].rows {
        place -= matrices[at].rows;
        at += 1;
    }
    // A copy, so that no step waits for a disk.
    Matrix { rows: 1, data: matrices[at].slice(place..place + 1).data.to_vec().into(), ..matrices[at] }
}
