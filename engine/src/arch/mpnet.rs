//! MPNet: BERT without segments, and with a learnt bias for the distance between two tokens.

use super::{Architecture, Conventions, Net, bert};
use crate::error::Problem;
use crate::graph::ScoreBiases;

pub(super) const MPNET: Architecture = Architecture {
    conventions: Conventions {
        names: &[
            ("token_embd", "embeddings.word_embeddings"),
            ("token_embd_norm", "embeddings.LayerNorm"),
            ("attn_rel_b", "encoder.relative_attention_bias"),
            ("attn_q", "encoder.layer.#.attention.attn.q"),
            ("attn_k", "encoder.layer.#.attention.attn.k"),
            ("attn_v", "encoder.layer.#.attention.attn.v"),
            ("attn_output", "encoder.layer.#.attention.attn.o"),
            ("attn_output_norm", "encoder.layer.#.attention.LayerNorm"),
            ("ffn_up", "encoder.layer.#.intermediate.dense"),
            ("ffn_down", "encoder.layer.#.output.dense"),
            ("layer_output_norm", "encoder.layer.#.output.LayerNorm"),
        ],
        is_exported: false,
        ..Conventions::new("mpnet", &["mpnet"])
    },
    forward,
};

/// The row after that of its padding.
const FIRST_POSITION: usize = 2;
const BUCKETS: usize = 32;
/// Farther tokens all fall in the last bucket of their side.
const REACH: isize = 128;

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let heads = net.settings.heads.query;
    let table = net.numbers("attn_rel_b.weight", &[BUCKETS, heads]);
    let of_head =
        |head: usize| (-REACH..=REACH).map(|distance| table[bucket(distance) * heads + head]).collect();
    let biases =
        ScoreBiases { relative: (0..table.len() / BUCKETS).map(of_head).collect(), ..ScoreBiases::default() };
    let words = net.embed(1.0);
    let x = bert::with_positions(net, words, FIRST_POSITION)?;
    bert::encode(net, x, None, Some(biases.into()))
}

/// As in T5: one for each of the nearest eight on a side, and then two for each doubling.
fn bucket(distance: isize) -> usize {
    let far = distance.unsigned_abs();
    let on_its_side = if far < 8 { far } else { (2 + (far * far).ilog2() as usize).min(15) };
    on_its_side + if distance > 0 { BUCKETS / 2 } else { 0 }
}
