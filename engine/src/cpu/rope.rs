//! Rotary position embedding, and the writes to the KV cache.

use rayon::prelude::*;

use super::Cache;
use crate::graph::{Batch, Fault, Heads, Pairing, Rotary};

pub(super) fn rope(
    qkv: &[f32],
    heads: Heads,
    rotary: &Rotary,
    batch: &Batch,
    cache: &mut Cache,
    queries: &mut [f32],
) -> Result<(), Fault> {
    let width = (heads.query + 2 * heads.kv) * heads.size;
    let mut turned = qkv.to_vec();
    turned.par_chunks_mut(width).zip(&batch.tokens).for_each(|(qkv, token)| {
        turn(&mut qkv[..(heads.query + heads.kv) * heads.size], heads.size, rotary, token.position);
    });

    let queries = queries.chunks_mut(heads.query * heads.padded_size());
    for ((qkv, queries), &token) in turned.chunks(width).zip(queries).zip(&batch.tokens) {
        let mut each_head = qkv.chunks(heads.size);
        for (padded, query) in queries.chunks_mut(heads.padded_size()).zip(&mut each_head) {
            padded[..heads.size].copy_from_slice(query);
            padded[heads.size..].fill(0.0);
        }
        let slot = batch.slot(token, token.position as usize);
        for plane in [&mut cache.keys, &mut cache.values] {
            (0..heads.kv)
                .zip(&mut each_head)
                .try_for_each(|(head, values)| plane.write(slot, head, values))?;
        }
    }
    Ok(())
}

fn turn(heads: &mut [f32], head_size: usize, rotary: &Rotary, position: u32) {
    for (pair, frequency) in rotary.frequencies.iter().enumerate() {
        let (sin, cos) = (frequency * f64::from(position)).sin_cos();
        let (sin, cos) = (sin as f32, cos as f32);
        let (first, second) = match rotary.pairing {
            Pairing::Neighbours => (2 * pair, 2 * pair + 1),
            Pairing::Halves => (pair, pair + rotary.frequencies.len()),
        };
        for head in heads.chunks_mut(head_size) {
            let (x, y) = (head[first], head[second]);
            (head[first], head[second]) = (x * cos - y * sin, y * cos + x * sin);
        }
    }
}
