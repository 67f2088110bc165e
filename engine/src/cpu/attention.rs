//! Causal attention, with a plain softmax over all the scores at once.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use keel_shaders::layout::PAGE_TOKENS;
use rayon::prelude::*;

use super::Cache;
use super::linear::dots;
use crate::graph::{Batch, Heads};

pub(super) fn attention(
    queries: &[f32],
    heads: Heads,
    scale: f32,
    batch: &Batch,
    cache: &Cache,
    output: &mut [f32],
) {
    let level = Level::new();
    let queries = queries.par_chunks(heads.group() * heads.padded_size());
    output.par_chunks_mut(heads.group() * heads.size).zip(queries).enumerate().for_each(
        |(index, (output, queries))| {
            let token = batch.tokens[index / heads.kv];
            let visible = token.position as usize + 1;
            let page_slots: Vec<usize> =
                (0..visible).step_by(PAGE_TOKENS).map(|first| batch.slot(token, first)).collect();
            let task =
                Task { heads, scale, cache, kv_head: index % heads.kv, visible, page_slots: &page_slots };
            dispatch!(level, simd => task.attend(simd, queries, output));
        },
    );
}

/// One token's query heads that share a KV head.
struct Task<'a> {
    heads: Heads,
    scale: f32,
    cache: &'a Cache,
    kv_head: usize,
    visible: usize,
    /// The first slot of each page that the token sees.
    page_slots: &'a [usize],
}

impl Task<'_> {
    #[inline(always)]
    fn attend<S: Simd>(&self, simd: S, queries: &[f32], output: &mut [f32]) {
        let size = self.heads.size;
        let mut page = vec![0.0; PAGE_TOKENS * size];
        let mut scores = vec![0.0; self.heads.group() * self.visible];
        let pages = || self.page_slots.iter().zip((0..self.visible).step_by(PAGE_TOKENS));

        for (&slot, first) in pages() {
            let keys = &mut page[..PAGE_TOKENS.min(self.visible - first) * size];
            self.cache.keys.read(slot, self.kv_head, keys);
            for (query, scores) in
                queries.chunks(self.heads.padded_size()).zip(scores.chunks_mut(self.visible))
            {
                for (key, score) in keys.chunks(size).zip(&mut scores[first..]) {
                    *score = dots(simd, [key], &query[..size])[0] * self.scale;
                }
            }
        }
        scores.chunks_mut(self.visible).for_each(softmax);

        output.fill(0.0);
        for (&slot, first) in pages() {
            let values = &mut page[..PAGE_TOKENS.min(self.visible - first) * size];
            self.cache.values.read(slot, self.kv_head, values);
            for (output, shares) in output.chunks_mut(size).zip(scores.chunks(self.visible)) {
                for (value, share) in values.chunks(size).zip(&shares[first..]) {
                    for (sum, value) in output.iter_mut().zip(value) {
                        *sum += share * value;
                    }
                }
            }
        }
    }
}

fn softmax(scores: &mut [f32]) {
    let peak = scores.iter().copied().fold(f32::MIN, f32::max);
    scores.iter_mut().for_each(|score| *score = (*score - peak).exp());
    let total: f32 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
}
