//! Checks the operations that read no matrix and no cache.

use keel_core::Readback;
use keel_shaders::Kernel;
use keel_shaders::layout::{MAX_CANDIDATES, Pick, Report};

use super::site::{Check, MAX_WORDS, Site};
use crate::cpu::single;
use crate::gpu::budget::peak;
use crate::graph::{Op, Pooling};

/// Of a vector's largest value. A device's `sin` and `tanh` may be off by a thousandth.
const TOLERANCE: f32 = 5e-3;

pub(super) fn check(site: &mut Site<'_>) -> Option<Check> {
    match site.nodes[0].op {
        Op::Pick => pick(site),
        Op::Pool(pooling) => pool(site, pooling),
        Op::Splice(plane) => splice(site, plane),
        _ => one_vector(site),
    }
}

pub(super) fn tolerance(expected: &[f32]) -> f32 {
    TOLERANCE * peak(expected) + 1e-5
}

fn one_vector(site: &mut Site<'_>) -> Option<Check> {
    let node = &site.nodes[0];
    let graph = site.step.graph;
    let shape = graph.shape(node.output?);
    let vector = fastrand::usize(..site.count(node.output?));
    let (owner, own) = (vector / shape.scope.vectors_each(), vector % shape.scope.vectors_each());
    let inputs = node.inputs.iter().map(|&input| {
        let each = graph.shape(input).scope.vectors_each();
        site.inputs(input, owner * each..(owner + 1) * each)
    });
    let inputs: Vec<_> = inputs.collect();
    let outcome = site.outcome(vector)?;
    let op = node.op.clone();
    let token = site.step.batch.tokens[owner];
    Some(Box::new(move |tapped| {
        let inputs: Vec<&[f32]> = inputs.into_iter().map(|input| &tapped[input]).collect();
        single::apply(&op, &inputs, token, shape).is_some_and(|all| {
            let expected = &all[own * shape.width..][..shape.width];
            // Routes are weights of about one, beside the numbers of experts.
            let tolerance = if let Op::TopK(..) = op { TOLERANCE } else { tolerance(expected) };
            outcome.agrees(tapped, expected, tolerance) || single::is_near_tie(&op, inputs[0])
        })
    }))
}

fn splice(site: &mut Site<'_>, plane: usize) -> Option<Check> {
    let image = fastrand::choice(&site.step.batch.images)?;
    let before = site.input(site.nodes[0].onto?, image.token as usize);
    let mut added = image.values[plane * before.len()..][..before.len()].to_vec();
    let outcome = site.outcome(image.token as usize)?;
    Some(Box::new(move |tapped| {
        let replaced = tapped[before].iter().filter(|_| plane == 0);
        added.iter_mut().zip(replaced).for_each(|(added, replaced)| *added -= replaced);
        outcome.agrees(tapped, &added, tolerance(&added))
    }))
}

fn pool(site: &mut Site<'_>, pooling: Pooling) -> Option<Check> {
    let batch = site.step.batch;
    let input = site.nodes[0].inputs[0];
    let width = site.step.graph.shape(input).width;
    let output = fastrand::usize(..batch.outputs.len());
    let last = batch.outputs[output].token as usize;
    let first = if pooling == Pooling::Last { last } else { last - batch.tokens[last].position as usize };
    let count = if pooling == Pooling::Mean { last - first + 1 } else { 1 };
    if count * width > MAX_WORDS {
        return None;
    }
    let inputs = site.inputs(input, first..first + count);
    let outcome = site.outcome(output)?;
    Some(Box::new(move |tapped| {
        let mut expected = vec![0.0; width];
        for vector in tapped[inputs].chunks(width) {
            expected.iter_mut().zip(vector).for_each(|(mean, value)| *mean += value / count as f32);
        }
        outcome.agrees(tapped, &expected, tolerance(&expected))
    }))
}

/// The best token must be the best, and the candidates all the logits from the least of them up.
fn pick(site: &mut Site<'_>) -> Option<Check> {
    const WORD: usize = size_of::<u32>();
    let output = fastrand::usize(..site.step.batch.outputs.len());
    let lists_candidates = matches!(site.step.batch.outputs[output].readback, Readback::Candidates(_));
    let logits = site.input(site.nodes[0].inputs[0], output);
    let at = (size_of::<Report>() + output * size_of::<Pick>()) / WORD;
    let pick = site.tap_after(site.binding(Kernel::Pick, 2)?, at, size_of::<Pick>() / WORD);
    let listed =
        site.tap_after(site.binding(Kernel::Pick, 4)?, output * 2 * MAX_CANDIDATES, 2 * MAX_CANDIDATES);
    Some(Box::new(move |tapped| {
        let logits = &tapped[logits];
        let pick: Pick = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&tapped[pick]));
        if !peak(logits).is_finite() {
            return pick.finite != 1;
        }
        let best = logits.iter().copied().fold(f32::MIN, f32::max);
        let listed =
            tapped[listed].as_chunks().0.get(..pick.candidates as usize).filter(|_| lists_candidates);
        let is_complete = |listed: &[[f32; 2]]| {
            let least = listed.iter().map(|[_, logit]| *logit).min_by(f32::total_cmp).unwrap_or(f32::MIN);
            listed.iter().all(|&[token, logit]| logits.get(token as usize) == Some(&logit))
                && logits.iter().filter(|logit| logit.total_cmp(&least).is_ge()).count() == listed.len()
        };
        logits.get(pick.token as usize) == Some(&best) && listed.is_none_or(is_complete)
    }))
}
