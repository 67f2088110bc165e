//! Attention with an online softmax. Each page of the cache is widened once for all the queries
//! of a task, which are a KV head's group for a few tokens.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use keel_core::Batch;
use keel_shaders::layout::PAGE_TOKENS;
use rayon::prelude::*;

use super::cache::Cache;
use super::tiles::{self, Lines};
use super::vectors::{exp, soft_cap};
use crate::graph::Attention;

const TASK_TOKENS: usize = 16;
/// A lone token's positions are shared out in spans, since its KV heads may be fewer than the threads.
const SPAN_TOKENS: usize = 8 * PAGE_TOKENS;

struct Task {
    tokens: Range<usize>,
    kv_head: usize,
    positions: Range<usize>,
}

/// For each query: its weighted sums of values, and its largest score and its total weight.
struct Partial {
    sums: Vec<f32>,
    weights: Vec<(f32, f32)>,
}

pub(super) fn attend(
    turned: &[f32],
    attention: &Attention,
    batch: &Batch,
    cache: &Cache,
    output: &mut [f32],
) {
    let heads = attention.heads;
    let padded = cache.padded_size();
    let tasks = tasks(attention, batch);
    let run = |task: &Task| dispatch!(Level::new(), simd => task.run(simd, turned, attention, batch, cache));
    let partials: Vec<_> = tasks.par_iter().map(|task| (task, run(task))).collect();

    output.fill(0.0);
    for spans in partials.chunk_by(|(a, _), (b, _)| (&a.tokens, a.kv_head) == (&b.tokens, b.kv_head)) {
        let task = spans[0].0;
        for query in 0..task.tokens.len() * heads.group() {
            let weights = || spans.iter().map(|(_, partial)| partial.weights[query]);
            let highest = weights().map(|(peak, _)| peak).fold(f32::MIN, f32::max);
            let total: f32 = weights().map(|(peak, total)| exp(peak - highest) * total).sum();
            let token = task.tokens.start + query / heads.group();
            let head = task.kv_head * heads.group() + query % heads.group();
            let output = &mut output[(token * heads.query + head) * heads.size..][..heads.size];
            for (_, Partial { sums, weights }) in spans {
                let weight = exp(weights[query].0 - highest) / total;
                output
                    .iter_mut()
                    .zip(&sums[query * padded..])
                    .for_each(|(output, sum)| *output += weight * sum);
            }
        }
    }
}

fn tasks(attention: &Attention, batch: &Batch) -> Vec<Task> {
    let mut tasks = Vec::new();
    for run in batch.runs() {
        for first in run.clone().step_by(TASK_TOKENS) {
            let tokens = first..run.end.min(first + TASK_TOKENS);
            let [start, end] =
                [tokens.start, tokens.end - 1].map(|token| attention.mask.of(batch.tokens[token]));
            let start = start.start / PAGE_TOKENS * PAGE_TOKENS;
            let end = end.end;
            let span = if run.len() == 1 { SPAN_TOKENS } else { end };
            for kv_head in 0..attention.heads.kv {
                let task =
                    |start| Task { tokens: tokens.clone(), kv_head, positions: start..end.min(start + span) };
                tasks.extend((start..end).step_by(span).map(task));
            }
        }
    }
    tasks
}

impl Task {
    #[inline(always)]
    fn run<S: Simd>(
        &self,
        simd: S,
        turned: &[f32],
        attention: &Attention,
        batch: &Batch,
        cache: &Cache,
    ) -> Partial {
        let heads = attention.heads;
        let padded = cache.padded_size();
        let group = heads.group() * heads.size;
        let of_token = |token| &turned[token * heads.input_width() + self.kv_head * group..][..group];
        let queries: Vec<f32> =
            self.tokens.clone().flat_map(of_token).map(|value| value * attention.scale).collect();
        let count = queries.len() / heads.size;
        let mut partial = Partial { sums: vec![0.0; count * padded], weights: vec![(f32::MIN, 0.0); count] };
        let (mut sheet, mut scores) = (vec![0.0; PAGE_TOKENS * padded], vec![[0.0; PAGE_TOKENS]; count]);

        for first in self.positions.clone().step_by(PAGE_TOKENS) {
            let page = batch.slot(cache.group, batch.tokens[self.tokens.start], first) / PAGE_TOKENS;
            let keys = &mut sheet[..heads.size * PAGE_TOKENS];
            cache.keys.read(page, self.kv_head, keys);
            scores.as_flattened_mut().fill(0.0);
            let lines = Lines { values: &queries, stride: heads.size };
            tiles::multiply_add(simd, lines, keys, PAGE_TOKENS, scores.as_flattened_mut());

            for (query, scores) in scores.iter_mut().enumerate() {
                let seen = attention.mask.of(batch.tokens[self.tokens.start + query / heads.group()]);
                let [start, end] =
                    [seen.start, seen.end].map(|position| position.saturating_sub(first).min(PAGE_TOKENS));
                let fade = weigh(simd, scores, start..end, attention.soft_cap, &mut partial.weights[query]);
                partial.sums[query * padded..][..padded].iter_mut().for_each(|sum| *sum *= fade);
            }

            let values = &mut sheet[..PAGE_TOKENS.min(self.positions.end - first) * padded];
            cache.values.read(page, self.kv_head, values);
            let lines = Lines { values: scores.as_flattened(), stride: PAGE_TOKENS };
            tiles::multiply_add(simd, lines, values, padded, &mut partial.sums);
        }
        partial
    }
}

/// Turns a page's scores into weights, and gives the factor that earlier weights fade by.
#[inline(always)]
fn weigh<S: Simd>(
    simd: S,
    scores: &mut [f32; PAGE_TOKENS],
    seen: Range<usize>,
    cap: Option<f32>,
    (peak, total): &mut (f32, f32),
) -> f32 {
    // Smaller weights are dropped, because products with them would be denormal, and slow.
    const NEGLIGIBLE: f32 = -40.0;
    if let Some(cap) = cap {
        scores.iter_mut().for_each(|score| *score = soft_cap(*score, cap));
    }
    scores[..seen.start].fill(f32::NEG_INFINITY);
    scores[seen.end..].fill(f32::NEG_INFINITY);
    let mut peaks = S::f32s::splat(simd, *peak);
    let mut totals = S::f32s::splat(simd, 0.0);
    for scores in scores.chunks_exact(S::f32s::LEN) {
        peaks = peaks.max(S::f32s::from_slice(simd, scores));
    }
    let earlier = std::mem::replace(peak, peaks.reduce_max());
    let weight = |score: f32| if score - *peak < NEGLIGIBLE { 0.0 } else { exp(score - *peak) };
    for score in &mut *scores {
        *score = weight(*score);
    }
    for weights in scores.chunks_exact(S::f32s::LEN) {
        totals += S::f32s::from_slice(simd, weights);
    }
    *total = *total * weight(earlier) + totals.reduce_sum();
    weight(earlier)
}
