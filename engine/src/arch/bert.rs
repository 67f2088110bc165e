//! BERT and Nomic's variant of it, which embed texts or score pairs of them.

use super::{Architecture, Net, Task};
use crate::error::{Problem, quoted};
use crate::format::Key;
use crate::graph::{Activation, Attention, Lookup, Mask, Pooling, Rotary, Value};

pub(super) const BERT: Architecture = Architecture {
    names: &[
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
    ],
    ..Architecture::new("bert", &["bert"], |net| forward(net, false))
};

pub(super) const NOMIC_BERT: Architecture = Architecture {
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
    ..Architecture::new("nomic-bert", &["nomic_bert"], |net| forward(net, true))
};

const POSITIONS: Key = Key { gguf: "", config: &["position_embedding_type"] };

fn forward(net: &mut Net<'_>, is_nomic: bool) -> Result<(), Problem> {
    if let Some(other) = net.checkpoint.text(POSITIONS)?.filter(|kind| kind != "absolute" && !is_nomic) {
        return Err(Problem::unsupported(
            format!("the position embedding {}", quoted(&other)),
            "absolute ones",
        ));
    }
    let attention = net.attention()?;
    let rotary = if is_nomic { attention.rotary.clone() } else { Rotary::default() };
    let attention = Attention { mask: Mask::Whole, rotary, ..attention };
    let activation = net.activation(if is_nomic { Activation::Silu } else { Activation::Gelu })?;
    let (width, inner) = (net.settings.width, net.settings.feed_forward);
    net.export.key("attention.causal", false);

    let embedded = net.embed(1.0);
    net.settings.segments = net.weights.rows("token_types")?;
    net.export.keys.insert("tokenizer.ggml.token_type_count".into(), (net.settings.segments as u32).into());
    net.add_lookup(embedded, "token_types", Lookup::Segment, net.settings.segments);
    if !is_nomic {
        let positions = net.weights.rows("position_embd")?;
        net.settings.context = net.settings.context.min(positions);
        net.add_lookup(embedded, "position_embd", Lookup::Position, positions);
    }
    let hidden = net.layer_norm("token_embd_norm", embedded);
    let hidden = net.layers(hidden, |net, _, hidden| {
        let attended = net.attend(hidden, attention.clone());
        net.add(hidden, attended);
        let hidden = net.layer_norm("attn_output_norm", hidden);

        let fed = if is_nomic {
            net.feed_forward(hidden, activation)
        } else {
            let up = net.linear(hidden, &[("ffn_up", inner)]);
            let activated = net.graph.activate(up, activation);
            net.linear(activated, &[("ffn_down", width)])
        };
        net.add(hidden, fed);
        net.layer_norm("layer_output_norm", hidden)
    });
    head(net, hidden)
}

fn head(net: &mut Net<'_>, hidden: Value) -> Result<(), Problem> {
    let result = if net.weights.has("cls.output.weight") {
        net.settings.task = Task::Rerank;
        net.export.key("pooling_type", 4u32);
        let mut first = net.graph.pool(hidden, Pooling::First);
        if net.weights.has("cls.weight") {
            let projected = net.linear(first, &[("cls", net.settings.width)]);
            first = net.graph.activate(projected, Activation::SoftCap(1.0));
        }
        net.linear(first, &[("cls.output", 1)])
    } else {
        net.settings.task = Task::Embed;
        ["cls.weight", "cls.bias"].into_iter().for_each(|name| net.weights.ignore(name));
        let pooling = net.pooling(Some(Pooling::Mean))?.unwrap_or(Pooling::Mean);
        net.graph.pool(hidden, pooling)
    };
    net.graph.pick(result);
    Ok(())
}
