//! BERT, XLM-RoBERTa and Nomic's variant, which embed texts or score pairs of them.

use std::sync::Arc;

use super::{Architecture, Conventions, Net, Task, rotary};
use crate::error::{Problem, quoted};
use crate::format::Key;
use crate::graph::{Activation, Lookup, Mask, Pooling, Rotary, ScoreBiases, Value};

const NAMES: &[(&str, &str)] = &[
    ("token_embd_norm", "embeddings.LayerNorm"),
    ("attn_q", "encoder.layer.#.attention.self.query"),
    ("attn_k", "encoder.layer.#.attention.self.key"),
    ("attn_v", "encoder.layer.#.attention.self.value"),
    ("attn_output", "encoder.layer.#.attention.output.dense"),
    ("attn_output_norm", "encoder.layer.#.attention.output.LayerNorm"),
    ("ffn_up", "encoder.layer.#.intermediate.dense"),
    ("ffn_down", "encoder.layer.#.output.dense"),
    ("layer_output_norm", "encoder.layer.#.output.LayerNorm"),
    ("token_embd", "embeddings.word_embeddings"),
    ("cls", "classifier.dense"),
    ("cls", "pooler.dense"),
    ("cls.output", "classifier.out_proj"),
    ("cls.output", "classifier"),
];

pub(super) const BERT: Architecture = Architecture {
    conventions: Conventions { names: NAMES, ..Conventions::new("bert", &["bert", "xlm-roberta"]) },
    forward: |net| forward(net, false),
};

pub(super) const NOMIC_BERT: Architecture = Architecture {
    conventions: Conventions {
        names: &[
            ("token_embd_norm", "emb_ln"),
            ("attn_qkv", "encoder.layers.#.attn.Wqkv"),
            ("attn_output", "encoder.layers.#.attn.out_proj"),
            ("attn_output_norm", "encoder.layers.#.norm1"),
            ("ffn_gate", "encoder.layers.#.mlp.fc12"),
            ("ffn_up", "encoder.layers.#.mlp.fc11"),
            ("ffn_down", "encoder.layers.#.mlp.fc2"),
            ("layer_output_norm", "encoder.layers.#.norm2"),
            ("token_embd", "embeddings.word_embeddings"),
        ],
        ..Conventions::new("nomic-bert", &["nomic_bert"])
    },
    forward: |net| forward(net, true),
};

const POSITIONS: Key = Key { gguf: "", config: &["position_embedding_type"] };
const PADDING: Key = Key { gguf: "", config: &["pad_token_id"] };

fn forward(net: &mut Net<'_>, is_nomic: bool) -> Result<(), Problem> {
    if let Some(other) = net.checkpoint.text(POSITIONS)?.filter(|kind| kind != "absolute" && !is_nomic) {
        return Err(Problem::unsupported(
            format!("the position embedding {}", quoted(&other)),
            "absolute ones",
        ));
    }
    let rotary = is_nomic.then(|| rotary::read(net)).transpose()?;
    net.export.key("attention.causal", false);

    let words = net.embed(1.0);
    net.settings.segments = net.tensors.rows("token_types")?;
    net.export.keys.insert("tokenizer.ggml.token_type_count".into(), (net.settings.segments as u32).into());
    let segments = net.lookup("token_types", Lookup::Segment, 0..net.settings.segments);
    let mut x = net.add(words, segments);
    if !is_nomic {
        // RoBERTa counts from the row after its padding's. A GGUF's table has been cut to start there.
        let is_offset = net.checkpoint.architecture == "xlm-roberta";
        let first = if is_offset { net.checkpoint.count(PADDING)?.unwrap_or(1) + 1 } else { 0 };
        x = with_positions(net, x, first)?;
    }
    encode(net, x, rotary, None)
}

/// Adds the table's rows from `first` on.
pub(super) fn with_positions(net: &mut Net<'_>, x: Value, first: usize) -> Result<Value, Problem> {
    let rows = net.tensors.rows("position_embd")?;
    let used = first.min(rows - 1)..rows;
    net.settings.context = net.settings.context.min(used.len());
    net.export.key("context_length", net.settings.context as u32);
    let positions = net.lookup("position_embd", Lookup::Position, used);
    Ok(net.add(x, positions))
}

/// All that follows the embeddings. Nomic's variant, which has a `rotary`, also gates its MLP.
pub(super) fn encode(
    net: &mut Net<'_>,
    x: Value,
    rotary: Option<Rotary>,
    biases: Option<Arc<ScoreBiases>>,
) -> Result<(), Problem> {
    let activation = net.activation(if rotary.is_some() { Activation::Silu } else { Activation::Gelu })?;
    let (width, inner) = (net.settings.width, net.settings.feed_forward);
    let x = net.layer_norm("token_embd_norm", x);
    let x = net.layers(x, |net, _, x| {
        let [q, k, v] = net.qkv(x);
        let [q, k] = rotary.as_ref().map_or([q, k], |rotary| net.rope([q, k], rotary));
        let attended = net.graph.biased_attention([q, k, v], net.attention(Mask::Whole), biases.clone());
        let attended = net.linear(attended, "attn_output", width);
        let x = net.add(x, attended);
        let x = net.layer_norm("attn_output_norm", x);

        let fed = if rotary.is_some() {
            net.feed_forward(x, activation, None)
        } else {
            let up = net.linear(x, "ffn_up", inner);
            let activated = net.graph.activate(up, activation);
            net.linear(activated, "ffn_down", width)
        };
        let x = net.add(x, fed);
        net.layer_norm("layer_output_norm", x)
    });
    head(net, x)
}

fn head(net: &mut Net<'_>, hidden: Value) -> Result<(), Problem> {
    // A model that embeds has no use for its pooler, nor any model for the head that it was trained with.
    ["cls.weight", "cls.bias", "output.bias"].into_iter().for_each(|name| net.tensors.ignore(name));
    let result = if net.tensors.has("cls.output.weight") {
        net.settings.task = Task::Rerank;
        net.export.key("pooling_type", 4u32);
        let mut first = net.graph.pool(hidden, Pooling::First);
        if net.tensors.has("cls.weight") {
            let projected = net.linear(first, "cls", net.settings.width);
            first = net.graph.activate(projected, Activation::SoftCap(1.0));
        }
        net.linear(first, "cls.output", 1)
    } else {
        net.settings.task = Task::Embed;
        let pooling = net.pooling(Some(Pooling::Mean))?.unwrap_or(Pooling::Mean);
        net.embedding(hidden, pooling)?
    };
    net.graph.pick(result);
    Ok(())
}
