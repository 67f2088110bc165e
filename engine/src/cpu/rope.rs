//! Rotary position embedding, and the writes to the KV cache.

use rayon::prelude::*;

use super::{Cache, vectors};
use crate::graph::{Attention, Batch, Fault, Pairing};

/// Gives `qkv` with its queries and keys normed and turned.
pub(super) fn turn_and_store(
    qkv: &[f32],
    attention: &Attention,
    context: usize,
    batch: &Batch,
    cache: &mut Cache,
) -> Result<Vec<f32>, Fault> {
    let (heads, mut turned) = (attention.heads, qkv.to_vec());
    turned.par_chunks_mut(heads.input_width()).zip(&batch.tokens).for_each(|(qkv, token)| {
        turn(&mut qkv[..(heads.query + heads.kv) * heads.size], attention, context, token.position);
    });
    for (qkv, &token) in turned.chunks(heads.input_width()).zip(&batch.tokens) {
        let slot = batch.slot(token, token.position as usize);
        for (index, values) in qkv.chunks(heads.size).skip(heads.query).enumerate() {
            let plane = if index < heads.kv { &mut cache.keys } else { &mut cache.values };
            plane.write(slot, index % heads.kv, values)?;
        }
    }
    Ok(turned)
}

fn turn(queries_and_keys: &mut [f32], attention: &Attention, context: usize, position: u32) {
    let Attention { heads, norms, rotary, .. } = attention;
    let turns = rotary.frequencies_for(context).iter().map(|frequency| {
        let (sin, cos) = (frequency * f64::from(position)).sin_cos();
        (sin as f32 * rotary.magnitude, cos as f32 * rotary.magnitude)
    });
    let turns: Vec<_> = turns.collect();
    for (index, head) in queries_and_keys.chunks_mut(heads.size).enumerate() {
        if let Some(norms) = norms {
            vectors::normalise(&norms[usize::from(index >= heads.query)], head);
        }
        for (pair, (sin, cos)) in turns.iter().enumerate() {
            let (first, second) = match rotary.pairing {
                Pairing::Neighbours => (2 * pair, 2 * pair + 1),
                Pairing::Halves => (pair, pair + turns.len()),
            };
            let (x, y) = (head[first], head[second]);
            (head[first], head[second]) = (x * cos - y * sin, y * cos + x * sin);
        }
    }
}
