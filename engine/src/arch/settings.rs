//! The settings that every transformer has.

use super::Weights;
use crate::error::{Problem, quoted};
use crate::format::{Checkpoint, Key};
use crate::graph::Heads;

const WIDTH: Key = Key { gguf: "embedding_length", config: &["hidden_size"] };
const FEED_FORWARD: Key = Key { gguf: "feed_forward_length", config: &["intermediate_size"] };
const LAYERS: Key = Key { gguf: "block_count", config: &["num_hidden_layers"] };
const CONTEXT: Key = Key { gguf: "context_length", config: &["max_position_embeddings"] };
const QUERY_HEADS: Key = Key { gguf: "attention.head_count", config: &["num_attention_heads"] };
const KV_HEADS: Key = Key { gguf: "attention.head_count_kv", config: &["num_key_value_heads"] };
const KEY_SIZE: Key = Key { gguf: "attention.key_length", config: &["head_dim"] };
const VALUE_SIZE: Key = Key { gguf: "attention.value_length", config: &[] };
const EPSILON: Key = Key { gguf: "attention.layer_norm_rms_epsilon", config: &["rms_norm_eps"] };
const ACTIVATION: Key = Key { gguf: "", config: &["hidden_act"] };

const MOST_LAYERS: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub width: usize,
    pub feed_forward: usize,
    pub layers: usize,
    pub heads: Heads,
    pub epsilon: f32,
    /// Rows of the embedding table, which may be more than the tokenizer has tokens.
    pub vocabulary: usize,
    /// The context length that the model was trained for.
    pub context: usize,
}

impl Settings {
    pub(super) fn read(checkpoint: &Checkpoint, weights: &Weights<'_>) -> Result<Self, Problem> {
        let size = |key| checkpoint.required(key, Checkpoint::size);
        let (width, layers) = (size(WIDTH)?, size(LAYERS)?);
        if layers > MOST_LAYERS {
            return Err(Problem::unsupported(
                format!("a depth of {layers} layers"),
                format!("up to {MOST_LAYERS}"),
            ));
        }
        Ok(Self {
            width,
            feed_forward: size(FEED_FORWARD)?,
            layers,
            heads: read_heads(checkpoint, width)?,
            epsilon: checkpoint.required(EPSILON, Checkpoint::positive)? as f32,
            vocabulary: weights.rows("token_embd.weight")?,
            context: size(CONTEXT)?,
        })
    }
}

fn read_heads(checkpoint: &Checkpoint, width: usize) -> Result<Heads, Problem> {
    let query = checkpoint.required(QUERY_HEADS, Checkpoint::size)?;
    let kv = checkpoint.size(KV_HEADS)?.unwrap_or(query);
    if !query.is_multiple_of(kv) {
        return Err(Problem::damaged(format!("{query} query heads cannot share {kv} key heads evenly")));
    }
    let size = checkpoint.size(KEY_SIZE)?.unwrap_or(width / query);
    if !(2..=Heads::LARGEST).contains(&size) {
        return Err(Problem::unsupported(
            format!("a head size of {size}"),
            format!("2 to {}", Heads::LARGEST),
        ));
    }
    if checkpoint.size(VALUE_SIZE)?.is_some_and(|value_size| value_size != size) {
        return Err(Problem::unsupported(
            "a value head size unlike the key head size",
            "models where they are equal",
        ));
    }
    Ok(Heads { query, kv, size })
}

/// GGUF implies the activation by the architecture; `config.json` may name another.
pub(super) fn require_activation(checkpoint: &Checkpoint, expected: &str) -> Result<(), Problem> {
    match checkpoint.text(ACTIVATION)? {
        Some(name) if name != expected => {
            let what = format!("the activation {}", quoted(&name));
            Err(Problem::unsupported(what, format!("this architecture with {expected}")))
        }
        _ => Ok(()),
    }
}
