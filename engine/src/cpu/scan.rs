//! A linear recurrence, as `recurrence.wgsl` defines it. Tokens go one by one, so their steps change no bit of a result.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};
use keel_core::{Batch, CacheGroup};
use keel_shaders::layout::{PAGE_TOKENS, STRIP};
use rayon::prelude::*;

use super::vectors::activated;
use crate::graph::{Activation, Decay, Recurrence, UpdateRule};

/// A state that decays by more than this exponent is dropped, because it would be denormal, and slow.
const NEGLIGIBLE: f32 = -40.0;

/// What one token gives one head.
pub(super) struct Update<'a> {
    pub query: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    pub query_scale: f32,
    key_scale: f32,
    decay: f32,
    rate: f32,
}

/// The page that `position` is on, holding the state before that position.
pub(super) fn carried_over(
    states: &mut [f32],
    size: usize,
    position: usize,
    page: impl Fn(usize) -> usize,
) -> &mut [f32] {
    let own = page(position) * size;
    match position.checked_sub(1).map(|before| page(before) * size) {
        None => states[own..][..size].fill(0.0),
        Some(before) if before != own => states.copy_within(before..before + size, own),
        Some(_) => {}
    }
    &mut states[own..][..size]
}

pub(super) fn scan(
    recurrence: &Recurrence,
    [input, gates]: [&[f32]; 2],
    batch: &Batch,
    states: &mut [f32],
    output: &mut [f32],
) {
    let shape = recurrence.shape;
    let mut end = 0;
    for tokens in batch.tokens.chunk_by(|one, next| {
        one.table == next.table && !(next.position as usize).is_multiple_of(PAGE_TOKENS)
    }) {
        let own = end..end + tokens.len();
        end = own.end;
        let page = |position| batch.slot(CacheGroup::State, tokens[0], position) / PAGE_TOKENS;
        let state =
            carried_over(states, shape.value_heads * shape.head_state(), tokens[0].position as usize, page);
        let results = state.par_chunks_mut(shape.head_state()).enumerate().map(|(head, state)| {
            let inputs = input.chunks(shape.input_width()).zip(gates.chunks(shape.gates_width()));
            let updates = inputs
                .skip(own.start)
                .take(own.len())
                .map(|(input, gates)| Update::new(recurrence, head, input, gates));
            advance(recurrence, head, state, &updates.collect::<Vec<_>>())
        });
        for (head, results) in results.collect::<Vec<_>>().iter().enumerate() {
            for (token, result) in own.clone().zip(results.chunks(shape.value_size)) {
                output[(token * shape.value_heads + head) * shape.value_size..][..result.len()]
                    .copy_from_slice(result);
            }
        }
    }
}

impl<'a> Update<'a> {
    pub(super) fn new(
        Recurrence { shape, heads }: &Recurrence,
        head: usize,
        input: &'a [f32],
        gates: &[f32],
    ) -> Self {
        let [queries, keys, values] = shape.starts();
        let key_head = head / shape.sharers() % shape.key_heads;
        let [query, key] =
            [queries, keys].map(|start| &input[start + key_head * shape.key_size..][..shape.key_size]);
        let Decay { growth, time_bias, .. } = heads[head];
        let step = gates[gates.len() - shape.value_heads + head] + time_bias;
        let time = step.max(0.0) + (-step.abs()).exp().ln_1p();
        let decay = if growth * time < NEGLIGIBLE { 0.0 } else { (growth * time).exp() };
        let value = &input[values + head * shape.value_size..][..shape.value_size];
        let plain = Self { query, key, value, query_scale: 1.0, key_scale: 1.0, decay, rate: time };
        let to_unit = |vector: &[f32]| {
            (super::vectors::total(vector, |value| value * value) + 1e-6).sqrt().recip() as f32
        };
        match shape.rule {
            UpdateRule::Mamba2 => plain,
            UpdateRule::GatedDelta => Self {
                query_scale: to_unit(query) / (shape.key_size as f32).sqrt(),
                key_scale: to_unit(key),
                rate: activated(Activation::Sigmoid, gates[head]),
                ..plain
            },
        }
    }

    /// Updates one strip of a state, and gives its product with the query.
    #[inline(always)]
    fn apply<S: Simd>(
        &self,
        simd: S,
        rule: UpdateRule,
        strip: &mut [[[f32; STRIP]; 4]],
        value: f32x16<S>,
    ) -> f32x16<S> {
        let total = |[a, b, c, d]: [f32x16<S>; 4]| (a + b) + (c + d);
        let zeros = [f32x16::splat(simd, 0.0); 4];
        let (keys, queries) = (self.key.as_chunks::<4>().0, self.query.as_chunks::<4>().0);
        let mut recalled = zeros;
        if rule == UpdateRule::GatedDelta {
            for (rows, key) in strip.iter().zip(keys) {
                for at in 0..4 {
                    recalled[at] += f32x16::from_slice(simd, &rows[at]) * key[at];
                }
            }
        }
        let update = (value - total(recalled) * (self.decay * self.key_scale)) * (self.rate * self.key_scale);
        let mut sums = zeros;
        for ((rows, key), query) in strip.iter_mut().zip(keys).zip(queries) {
            for at in 0..4 {
                let row = f32x16::from_slice(simd, &rows[at]) * self.decay + update * key[at];
                row.store_slice(&mut rows[at]);
                sums[at] += row * query[at];
            }
        }
        total(sums) * self.query_scale
    }
}

/// Takes tokens into one head's state, and gives their outputs. A strip stays in the nearest cache for all of them.
pub(super) fn advance(
    Recurrence { shape, heads }: &Recurrence,
    head: usize,
    state: &mut [f32],
    updates: &[Update<'_>],
) -> Vec<f32> {
    let mut results = vec![0.0; updates.len() * shape.value_size];
    for (first, strip) in (0..).step_by(STRIP).zip(state.chunks_mut(shape.key_size * STRIP)) {
        let strip = strip.as_chunks_mut().0.as_chunks_mut().0;
        let columns = first..shape.value_size.min(first + STRIP);
        dispatch!(Level::new(), simd => {
            for (update, result) in updates.iter().zip(results.chunks_mut(shape.value_size)) {
                let mut padded = [0.0; STRIP];
                padded[..columns.len()].copy_from_slice(&update.value[columns.clone()]);
                let value = f32x16::from_slice(simd, &padded);
                (update.apply(simd, shape.rule, strip, value) + value * heads[head].skip).store_slice(&mut padded);
                result[columns.clone()].copy_from_slice(&padded[..columns.len()]);
            }
        });
    }
    results
}
