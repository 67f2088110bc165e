//! Products and attention as they are defined: the oracle for the kernels and for the fast CPU code.

use keel_core::Batch;
use keel_shaders::layout::PAGE_TOKENS;
use rayon::prelude::*;

use super::cache::Cache;
use crate::format::Matrix;
use crate::graph::{Attention, ScoreBiases};

pub(super) fn product(input: &[f32], weights: &[Matrix], output: &mut [f32]) {
    let columns = weights[0].columns;
    let rows = weights.iter().flat_map(Matrix::decoded).collect::<Vec<_>>();
    output.par_chunks_mut(rows.len() / columns).zip(input.par_chunks(columns)).for_each(|(output, input)| {
        for (sum, row) in output.iter_mut().zip(rows.chunks(columns)) {
            *sum = row.iter().zip(input).map(|(weight, value)| weight * value).sum();
        }
    });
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
    let pages = batch.pages.iter().map(|row| row[cache.group] as usize + 1).max().unwrap_or(0);
    let [keys, values] = [&cache.keys, &cache.values].map(|plane| {
        let mut sheets = vec![vec![0.0; PAGE_TOKENS * padded]; pages * heads.kv];
        sheets.iter_mut().enumerate().for_each(|(at, sheet)| plane.read(at / heads.kv, at % heads.kv, sheet));
        sheets
    });
    output.par_chunks_mut(heads.size).enumerate().for_each(|(index, output)| {
        let token = index / heads.query;
        let head = index % heads.query;
        let query = &turned[token * heads.input_width() + head * heads.size..][..heads.size];
        let slots = attention.mask.of(batch.tokens[token]).map(|position| {
            let slot = batch.slot(cache.group, batch.tokens[token], position);
            (slot / PAGE_TOKENS * heads.kv + head / heads.group(), slot % PAGE_TOKENS)
        });
        let score = |(sheet, slot): (usize, usize)| {
            let key = keys[sheet][slot..].iter().step_by(PAGE_TOKENS);
            let score = attention.scale * query.iter().zip(key).map(|(query, key)| query * key).sum::<f32>();
            attention.soft_cap.map_or(score, |cap| cap * (score / cap).tanh())
        };
        let offsets = attention
            .mask
            .of(batch.tokens[token])
            .map(|position| biases.at(head, batch.tokens[token], position));
        let scores = slots.clone().zip(offsets).map(|(slot, offset)| score(slot) + offset);
        let scores: Vec<f32> = scores.chain(biases.sink(head)).collect();
        let peak = scores.iter().copied().fold(f32::MIN, f32::max);
        let total: f32 = scores.iter().map(|score| (score - peak).exp()).sum();
        output.fill(0.0);
        for ((sheet, slot), score) in slots.zip(scores) {
            let weight = (score - peak).exp() / total;
            output
                .iter_mut()
                .zip(&values[sheet][slot * padded..])
                .for_each(|(sum, value)| *sum += weight * value);
        }
    });
}
