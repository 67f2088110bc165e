//! Attention with an online softmax. Each page of the cache is read once for all the queries
//! of a task, which are a KV head's group for a few tokens.
//!
//! A query's result depends on nothing else in the step: every task begins a new softmax at the same positions, and
//! joins those spans in order. A page or a span that a query does not see changes no bit of its sums.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use keel_core::Batch;
use keel_shaders::layout::PAGE_TOKENS;
use rayon::prelude::*;

use super::cache::{Cache, Plane};
use super::tiles::{self, Lines, Sheet, TILE_LINES};
use super::vectors::{exp, soft_cap};
use crate::format::floats::{F16, F32};
use crate::graph::{Attention, ScoreBiases};

const TASK_TOKENS: usize = 16;
/// A lone token has a task for each span, since its KV heads may be fewer than the threads.
const SPAN_TOKENS: usize = 8 * PAGE_TOKENS;
/// Weights below this exponent are dropped, because products with them would be denormal, and slow.
const NEGLIGIBLE: f32 = -40.0;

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
    biases: &ScoreBiases,
    batch: &Batch,
    cache: &Cache,
    output: &mut [f32],
) {
    let heads = attention.heads;
    let padded = cache.padded_size();
    let tasks = tasks(attention, batch);
    let run = |task: &Task| {
        let span = |span| dispatch!(Level::new(), simd => task.run(simd, span, turned, (attention, biases), batch, cache));
        spans(task.positions.clone()).map(span).reduce(Partial::joined)
    };
    let mut partials = tasks.par_iter().map(run).collect::<Vec<_>>().into_iter();

    for shared in tasks.chunk_by(|a, b| (&a.tokens, a.kv_head) == (&b.tokens, b.kv_head)) {
        let task = &shared[0];
        let whole = partials.by_ref().take(shared.len()).flatten().reduce(Partial::joined);
        let Partial { sums, weights } = whole.expect("a token sees at least itself");
        for (query, (sums, (peak, total))) in sums.chunks(padded).zip(weights).enumerate() {
            let token = task.tokens.start + query / heads.group();
            let head = task.kv_head * heads.group() + query % heads.group();
            let output = &mut output[(token * heads.query + head) * heads.size..][..heads.size];
            let inverse = (total + biases.sink(head).map_or(0.0, |sink| exp(sink - peak))).recip();
            output.iter_mut().zip(sums).for_each(|(output, sum)| *output = sum * inverse);
        }
    }
}

impl Partial {
    fn joined(mut self, later: Self) -> Self {
        let width = self.sums.len() / self.weights.len();
        let sums = self.sums.chunks_mut(width).zip(later.sums.chunks(width));
        for ((sums, later_sums), ((peak, total), (later_peak, later_total))) in
            sums.zip(self.weights.iter_mut().zip(later.weights))
        {
            let highest = peak.max(later_peak);
            let [fade, later_fade] = [*peak, later_peak].map(|peak| weight(peak - highest));
            sums.iter_mut().zip(later_sums).for_each(|(sum, later)| *sum = *sum * fade + later * later_fade);
            *total = *total * fade + later_total * later_fade;
            *peak = highest;
        }
        self
    }
}

/// `positions`, cut at each multiple of a span.
fn spans(Range { start, end }: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let borders = (start - start % SPAN_TOKENS..end).step_by(SPAN_TOKENS);
    borders.map(move |border| border.max(start)..end.min(border + SPAN_TOKENS))
}

fn tasks(attention: &Attention, batch: &Batch) -> Vec<Task> {
    let mut tasks = Vec::new();
    for run in batch.runs() {
        for first in run.clone().step_by(TASK_TOKENS) {
            let tokens = first..run.end.min(first + TASK_TOKENS);
            let [start, end] =
                [tokens.start, tokens.end - 1].map(|token| attention.mask.of(batch.tokens[token]));
            let positions = start.start / PAGE_TOKENS * PAGE_TOKENS..end.end;
            for kv_head in 0..attention.heads.kv {
                let task = |positions| Task { tokens: tokens.clone(), kv_head, positions };
                match run.len() {
                    1 => tasks.extend(spans(positions.clone()).map(task)),
                    _ => tasks.push(task(positions.clone())),
                }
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
        span: Range<usize>,
        turned: &[f32],
        (attention, biases): (&Attention, &ScoreBiases),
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
        let (mut widened, mut scores) = (Vec::new(), vec![[0.0; PAGE_TOKENS]; count]);
        let page_of =
            |position| batch.slot(cache.group, batch.tokens[self.tokens.start], position) / PAGE_TOKENS;

        for first in span.clone().step_by(PAGE_TOKENS) {
            let place = |plane, page| Place { plane, page, head: self.kv_head };
            let [keys, values] = [&cache.keys, &cache.values].map(|plane| place(plane, page_of(first)));
            let next = match first + PAGE_TOKENS < span.end {
                true => place(&cache.keys, page_of(first + PAGE_TOKENS)),
                false => {
                    Place { head: (self.kv_head + 1) % heads.kv, ..place(&cache.keys, page_of(span.start)) }
                }
            };
            scores.as_flattened_mut().fill(0.0);
            let lines = Lines { values: &queries, stride: heads.size };
            keys.multiply_add(
                simd,
                lines,
                [heads.size, PAGE_TOKENS],
                values,
                &mut widened,
                scores.as_flattened_mut(),
            );

            for (query, scores) in scores.iter_mut().enumerate() {
                let token = batch.tokens[self.tokens.start + query / heads.group()];
                if let Some(cap) = attention.soft_cap {
                    scores.iter_mut().for_each(|score| *score = soft_cap(*score, cap));
                }
                if biases.reach() > 0 {
                    let head = self.kv_head * heads.group() + query % heads.group();
                    (first..)
                        .zip(&mut *scores)
                        .for_each(|(position, score)| *score += biases.at(head, token, position));
                }
                let seen = attention.mask.of(token);
                let [start, end] =
                    [seen.start, seen.end].map(|position| position.saturating_sub(first).min(PAGE_TOKENS));
                let fade = weigh(simd, scores, start..end, &mut partial.weights[query]);
                partial.sums[query * padded..][..padded].iter_mut().for_each(|sum| *sum *= fade);
            }

            let lines = Lines { values: scores.as_flattened(), stride: PAGE_TOKENS };
            let size = [PAGE_TOKENS.min(span.end - first), padded];
            values.multiply_add(simd, lines, size, next, &mut widened, &mut partial.sums);
        }
        partial
    }
}

/// A sheet of the cache.
#[derive(Clone, Copy)]
struct Place<'a> {
    plane: &'a Plane,
    page: usize,
    head: usize,
}

impl Place<'_> {
    /// `sums += left · sheet`, for its first `depth` lines. Meanwhile it asks for the `next`.
    #[inline(always)]
    fn multiply_add<S: Simd>(
        self,
        simd: S,
        left: Lines<'_>,
        [depth, width]: [usize; 2],
        next: Self,
        widened: &mut Vec<f32>,
        sums: &mut [f32],
    ) {
        // A few queries wait for memory, and many gain by having the sheet widened once.
        let is_few = sums.len() <= 2 * TILE_LINES * width;
        match self.plane.halves(self.page, self.head).zip(next.plane.halves(next.page, next.head)) {
            Some((own, next)) if is_few => {
                let sheet = Sheet { bytes: &own[..2 * depth * width], next: next.as_ptr() };
                tiles::multiply_add::<S, F16>(simd, left, sheet, width, sums);
            }
            _ => {
                widened.resize(widened.len().max(depth * width), 0.0);
                self.plane.read(self.page, self.head, &mut widened[..depth * width]);
                let sheet =
                    Sheet { bytes: bytemuck::cast_slice(&widened[..depth * width]), next: std::ptr::null() };
                tiles::multiply_add::<S, F32>(simd, left, sheet, width, sums);
            }
        }
    }
}

/// Turns a page's scores into weights, and gives the factor that earlier weights fade by.
#[inline(always)]
fn weigh<S: Simd>(
    simd: S,
    scores: &mut [f32; PAGE_TOKENS],
    seen: Range<usize>,
    (peak, total): &mut (f32, f32),
) -> f32 {
    scores[..seen.start].fill(f32::NEG_INFINITY);
    scores[seen.end..].fill(f32::NEG_INFINITY);
    let mut peaks = S::f32s::splat(simd, *peak);
    let mut totals = S::f32s::splat(simd, 0.0);
    for scores in scores.chunks_exact(S::f32s::LEN) {
        peaks = peaks.max(S::f32s::from_slice(simd, scores));
    }
    let earlier = std::mem::replace(peak, peaks.reduce_max());
    for score in &mut *scores {
        *score = weight(*score - *peak);
    }
    for weights in scores.chunks_exact(S::f32s::LEN) {
        totals += S::f32s::from_slice(simd, weights);
    }
    let fade = weight(earlier - *peak);
    *total = *total * fade + totals.reduce_sum();
    fade
}

/// What a score that is so far from the largest counts for. The largest counts for exactly one.
#[inline(always)]
fn weight(distance: f32) -> f32 {
    if distance < NEGLIGIBLE { 0.0 } else { exp(distance) }
}
