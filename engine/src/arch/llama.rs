//! Llama, and the models that share its shape: TinyLlama, SmolLM2, Code Llama and others.

use super::{Settings, Weights, rotary, settings};
use crate::error::Problem;
use crate::format::Checkpoint;
use crate::graph::{Builder, Pairing};

pub(super) fn forward(
    checkpoint: &Checkpoint,
    settings: &Settings,
    weights: &mut Weights<'_>,
    graph: &mut Builder,
) -> Result<(), Problem> {
    let &Settings { width, feed_forward, heads, epsilon, vocabulary, .. } = settings;
    settings::require_activation(checkpoint, "silu")?;
    // Converting to GGUF reorders the rows of the query and key projections.
    let pairing = if checkpoint.is_gguf() { Pairing::Neighbours } else { Pairing::Halves };
    let rotary = rotary::read(checkpoint, weights, heads.size, pairing)?;
    let scale = (heads.size as f32).powf(-0.5);

    let embedding = weights.matrix("token_embd.weight", vocabulary, width);
    let hidden = graph.embed(embedding.clone());
    for layer in 0..settings.layers {
        let name = |part: &str| format!("blk.{layer}.{part}.weight");

        let normed = graph.rms_norm(hidden, weights.vector(&name("attn_norm"), width), epsilon);
        let projections = [("attn_q", heads.query), ("attn_k", heads.kv), ("attn_v", heads.kv)]
            .map(|(part, count)| weights.matrix(&name(part), count * heads.size, width));
        let qkv = graph.linear(normed, projections);
        let attended = graph.attention(qkv, heads, &rotary, scale);
        graph.add_linear(
            hidden,
            attended,
            weights.matrix(&name("attn_output"), width, heads.query * heads.size),
        );

        let normed = graph.rms_norm(hidden, weights.vector(&name("ffn_norm"), width), epsilon);
        let projections = ["ffn_gate", "ffn_up"].map(|part| weights.matrix(&name(part), feed_forward, width));
        let gate_and_up = graph.linear(normed, projections);
        let activated = graph.gated(gate_and_up);
        graph.add_linear(hidden, activated, weights.matrix(&name("ffn_down"), width, feed_forward));
    }

    let last = graph.select_outputs(hidden);
    let normed = graph.rms_norm(last, weights.vector("output_norm.weight", width), epsilon);
    let logits = graph.linear(normed, [weights.output_projection(embedding)?]);
    graph.predict(logits);
    Ok(())
}
