//! Checks the operations that read no matrix and no KV cache.

use keel_core::{CacheGroup, Readback};
use keel_shaders::Kernel;
use keel_shaders::layout::{MAX_CANDIDATES, MAX_TAPS, PAGE_TOKENS, Pick, Report};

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
        Op::Conv1d(_) => convolution(site),
        _ => one_vector(site),
    }
}

fn tolerance(expected: &[f32]) -> f32 {
    TOLERANCE * peak(expected) + 1e-5
}

fn one_vector(site: &mut Site<'_>) -> Option<Check> {
    let node = &site.nodes[0];
    let count = site.count(node.output?);
    let vector = fastrand::usize(..count);
    let inputs = node.inputs.iter().map(|&input| {
        let each = site.count(input) / count;
        site.inputs(input, vector * each..(vector + 1) * each)
    });
    let inputs: Vec<_> = inputs.collect();
    let outcome = site.outcome(vector)?;
    let op = node.op.clone();
    let width = site.step.graph.shape(node.output?).width;
    let tokens = &site.step.batch.tokens;
    let token = tokens[vector * tokens.len() / count];
    Some(Box::new(move |tapped| {
        let inputs: Vec<&[f32]> = inputs.into_iter().map(|input| &tapped[input]).collect();
        single::apply(&op, &inputs, token, width).is_some_and(|expected| {
            // Routes are weights up to one, beside the numbers of experts.
            let tolerance = if let Op::TopK(_) = op { TOLERANCE } else { tolerance(&expected) };
            outcome.agrees(tapped, &expected, tolerance)
        })
    }))
}

/// A run's tokens, as far as the first that reads nothing of the state before it.
fn convolution(site: &mut Site<'_>) -> Option<Check> {
    let node = &site.nodes[0];
    let Op::Conv1d(taps) = node.op.clone() else { return None };
    let batch = site.step.batch;
    let run = fastrand::choice(batch.runs().collect::<Vec<_>>())?;
    let first = batch.tokens[run.start];
    let states = site.binding(Kernel::Conv, 5)?;
    let state = (first.position as usize).checked_sub(1).map(|before| {
        let page = batch.slot(CacheGroup::State, first, before) / PAGE_TOKENS;
        site.tap_before(states, page * taps.len() * MAX_TAPS, taps.len() * MAX_TAPS)
    });
    let last = fastrand::usize(run.start..run.end.min(run.start + MAX_TAPS));
    let inputs = site.inputs(node.inputs[0], run.start..last + 1);
    let outcome = site.outcome(last)?;
    Some(Box::new(move |tapped| {
        let expected = taps.iter().enumerate().map(|(channel, taps_of_channel)| {
            let history =
                state.iter().flat_map(|state| &tapped[state.start + channel * MAX_TAPS..][..MAX_TAPS]);
            let latest = history.chain(tapped[inputs.clone()][channel..].iter().step_by(taps.len())).rev();
            latest.zip(taps_of_channel.iter().rev()).map(|(value, tap)| value * tap).sum()
        });
        let expected: Vec<f32> = expected.collect();
        outcome.agrees(tapped, &expected, tolerance(&expected))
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
