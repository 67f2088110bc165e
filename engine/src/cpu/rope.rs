//! Rotary position embedding, and the writes to the KV cache.

use keel_core::{Batch, Fault, Token};
use rayon::prelude::*;

use super::cache::{Cache, Plane};
use super::vectors;
use crate::graph::{Attention, Norm, Pairing, Rotary};

pub(super) fn turn_each(input: &[f32], rotary: &Rotary, head_size: usize, batch: &Batch, output: &mut [f32]) {
    output.copy_from_slice(input);
    let vectors = output.chunks_mut(input.len() / batch.tokens.len());
    vectors.zip(&batch.tokens).for_each(|(heads, &token)| turn(heads, rotary, head_size, token));
}

/// Gives `qkv` with its heads normed, and its queries and keys turned.
pub(super) fn turn_and_store(
    qkv: &[f32],
    attention: Attention,
    norms: &[Norm],
    rotary: &Rotary,
    batch: &Batch,
    cache: &mut Cache,
) -> Result<Vec<f32>, Fault> {
    let heads = attention.heads;
    let mut turned = qkv.to_vec();
    turned.par_chunks_mut(heads.input_width()).zip(&batch.tokens).for_each(|(qkv, &token)| {
        for (number, head) in qkv.chunks_mut(heads.size).enumerate() {
            norms.get(heads.role(number)).inspect(|norm| vectors::normalise(norm, head));
        }
        turn(&mut qkv[..(heads.query + heads.kv) * heads.size], rotary, heads.size, token);
        let factor = attention.query_factor(token);
        qkv[..heads.query * heads.size].iter_mut().for_each(|value| *value *= factor);
    });
    let Cache { group, keys, values } = cache;
    let store = |plane: &mut Plane, first: usize| {
        for (qkv, &token) in turned.chunks(heads.input_width()).zip(&batch.tokens) {
            let slot = batch.slot(*group, token, token.position as usize);
            let mut own = qkv.chunks(heads.size).skip(first).take(heads.kv).enumerate();
            own.try_for_each(|(head, values)| plane.write(slot, head, values))?;
        }
        Ok(())
    };
    let (keys, values) = rayon::join(|| store(keys, heads.query), || store(values, heads.query + heads.kv));
    keys.and(values).map(|()| turned)
}

fn turn(heads: &mut [f32], rotary: &Rotary, head_size: usize, token: Token) {
    let turns = rotary.frequencies_for(token.is_long).iter().enumerate().map(|(pair, frequency)| {
        let (sin, cos) = (frequency * f64::from(token.axes[rotary.axis(pair)])).sin_cos();
        (sin as f32 * rotary.magnitude, cos as f32 * rotary.magnitude)
    });
    let turns: Vec<_> = turns.collect();
    for head in heads.chunks_mut(head_size) {
        for (pair, (sin, cos)) in turns.iter().enumerate() {
            let (first, second) = match rotary.pairing {
                Pairing::Neighbours => (2 * pair, 2 * pair + 1),
                Pairing::Halves => (pair, pair + turns.len()),
            };
            let x = head[first];
            let y = head[second];
            (head[first], head[second]) = (x * cos - y * sin, y * cos + x * sin);
        }
    }
}
