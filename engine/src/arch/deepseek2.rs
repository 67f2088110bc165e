//! DeepSeek V2 and V3, and GLM-4.7-Flash: latent attention, and many small experts beside a shared one.

use keel_shaders::layout::MAX_EXPERTS;

use super::experts::Router;
use super::{Architecture, Conventions, Net, hyperparameters, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Attention, Heads, Mask, Pairing, Rotary, Scope, Value, Weight};

pub(super) const DEEPSEEK2: Architecture = Architecture {
    conventions: Conventions {
        aliases: &["glm4moelite"],
        names: &[
            ("attn_q_a", "layers.#.self_attn.q_a_proj"),
            ("attn_q_a_norm", "layers.#.self_attn.q_a_layernorm"),
            ("attn_q_b", "layers.#.self_attn.q_b_proj"),
            ("attn_kv_a_mqa", "layers.#.self_attn.kv_a_proj_with_mqa"),
            ("attn_kv_a_norm", "layers.#.self_attn.kv_a_layernorm"),
            ("attn_kv_b", "layers.#.self_attn.kv_b_proj"),
            ("nextn.eh_proj", "layers.#.eh_proj"),
            ("nextn.enorm", "layers.#.enorm"),
            ("nextn.hnorm", "layers.#.hnorm"),
            ("nextn.shared_head_norm", "layers.#.shared_head.norm"),
        ],
        measures_heads: true,
        is_exported: false,
        runs_draft_head: true,
        ..Conventions::new("deepseek2", &["deepseek_v2", "deepseek_v3", "glm4_moe_lite"])
    },
    forward,
};

const RANK: Key = Key { gguf: "attention.kv_lora_rank", config: &["kv_lora_rank"] };
const TURNED: Key = Key { gguf: "rope.dimension_count", config: &["qk_rope_head_dim"] };
const INTERLEAVES: Key = Key { gguf: "", config: &["rope_interleave"] };

/// The cache holds one head for all: the part of a key that turns, and then the latent, which also serves as the value.
struct Latent {
    attention: Attention,
    rotary: Rotary,
    rank: usize,
    turned: usize,
    /// The rest of a head's query, and its output.
    still: usize,
    value: usize,
}

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let latent = latent(net)?;
    let activation = net.activation(Activation::Silu)?;
    // V3 brought a bias for each expert, along with its way of routing.
    let is_v3 = net.tensors.has(&format!("blk.{}.exp_probs_b.bias", net.settings.layers - 1));
    let mixture = net.mixture(Router { is_sigmoid: is_v3, normalised: is_v3 })?;

    let x = net.embed(1.0);
    let x = net.layers(x, |net, _, x| {
        let h = net.rms_norm("attn_norm", x);
        let attended = attend(net, h, &latent);
        let x = net.add(x, attended);

        let h = net.rms_norm("ffn_norm", x);
        let fed = net.feed_forward(h, activation, mixture.as_ref());
        net.add(x, fed)
    });
    net.predict(x, None)
}

/// Files differ on which of their settings mean which sizes, so the tensors decide.
fn latent(net: &mut Net<'_>) -> Result<Latent, Problem> {
    let (rank, turned, query) =
        (net.required(RANK, Net::count)?, net.required(TURNED, Net::count)?, net.settings.heads.query);
    let heads = hyperparameters::checked(Heads { query, kv: 1, size: turned + rank })?;
    let size = net.tensors.rows(if net.tensors.has("blk.0.attn_q.weight") {
        "blk.0.attn_q"
    } else {
        "blk.0.attn_q_b"
    })? / query;
    let [_, values] = net.tensors.shape("blk.0.attn_output")?;
    if size <= turned || values < query || query > MAX_EXPERTS {
        return Err(Problem::damaged(format!(
            "the first layer's tensors do not fit {query} heads that each turn {turned} values"
        )));
    }
    net.settings.heads.size = turned;
    let mut rotary = rotary::read(net)?;
    rotary.pairing =
        if net.checkpoint.flag(INTERLEAVES)? == Some(false) { Pairing::Halves } else { Pairing::Neighbours };
    net.settings.heads = heads;

    // YaRN sharpens the whole score, and not only its part that turns. GGUF's weight includes YaRN's tenth.
    let mut scale = (size as f32).powf(-0.5);
    if net.checkpoint.text(rotary::SCALING)?.as_deref() == Some("yarn") {
        let weight =
            net.number(rotary::DULLING)?.unwrap_or(0.0) * if net.checkpoint.is_gguf() { 1.0 } else { 0.1 };
        scale *= (1.0 + weight * net.required(rotary::FACTOR, Net::number)?.max(1.0).ln()).powi(2);
        rotary.magnitude = if net.checkpoint.is_gguf() { 1.0 } else { rotary.magnitude };
    }
    let attention = Attention::new(heads, scale, Mask::Causal);
    Ok(Latent { attention, rotary, rank, turned, still: size - turned, value: values / query })
}

fn attend(net: &mut Net<'_>, input: Value, latent: &Latent) -> Value {
    let &Latent { attention, ref rotary, rank, turned, still, value } = latent;
    let (heads, size) = (attention.heads.query, still + turned);
    let q = if net.has("attn_q.weight") {
        net.linear(input, "attn_q", heads * size)
    } else {
        let [rows, _] = net.measure("attn_q_a");
        let narrowed = net.linear(input, "attn_q_a", rows);
        let normed = net.rms_norm("attn_q_a_norm", narrowed);
        net.linear(normed, "attn_q_b", heads * size)
    };
    let compressed = net.linear(input, "attn_kv_a_mqa", rank + turned);
    let [shared, key] = net.graph.split(compressed, [rank, turned]);
    let shared = net.rms_norm("attn_kv_a_norm", shared);
    let [to_latent, from_latent] = expansions(net, latent);
    if !net.tensors.is_sound() {
        let [attended] = net.graph.split(q, [heads * value]);
        return net.linear(attended, "attn_output", net.settings.width);
    }

    let each = |size: usize, part: std::ops::Range<usize>| {
        (0..heads).flat_map(move |head| part.clone().map(move |at| head * size + at))
    };
    let attended = net.graph.by_head(q, heads, |graph, routes, routing| {
        let stills = graph.select_into(q, Scope::Routes(heads), each(size, 0..still));
        let absorbed = graph.expert_matmul(stills, routes, to_latent, routing);
        let absorbed = graph.select(absorbed, 0..heads * rank);
        let all = graph.concat(&[q, absorbed, key, shared]);
        let [absorbed_at, key_at] = [heads * size, heads * (size + rank)];
        let query = |head: usize| {
            (head * size + still..(head + 1) * size)
                .chain(absorbed_at + head * rank..absorbed_at + (head + 1) * rank)
        };
        let q = graph.select(all, (0..heads).flat_map(query));
        let [k, v] = [(); 2].map(|()| graph.select(all, key_at..key_at + turned + rank));
        let [q, k] = [q, k].map(|value| graph.rope(value, rotary, turned + rank));
        let attended = graph.attention([q, k, v], attention);
        let latents =
            graph.select_into(attended, Scope::Routes(heads), each(turned + rank, turned..turned + rank));
        let values = graph.expert_matmul(latents, routes, from_latent, routing);
        graph.select(values, 0..heads * value)
    });
    net.linear(attended, "attn_output", net.settings.width)
}

/// Each head's matrix from its query to the latent, and back to its output. Folders and older GGUFs hold both in one.
fn expansions(net: &mut Net<'_>, &Latent { attention, rank, still, value, .. }: &Latent) -> [Weight; 2] {
    let heads = attention.heads.query;
    let shapes = [[heads, rank, still], [heads, value, rank]];
    let [keys, values] = if net.has("attn_k_b.weight") {
        net.tensors.ignore(&net.full_name("attn_kv_b.weight"));
        [net.stack("attn_k_b.weight", shapes[0]), net.stack("attn_v_b.weight", shapes[1])]
    } else {
        let both = net.tensors.take(&net.full_name("attn_kv_b.weight"), &[heads * (still + value), rank]);
        let starts = || (0..heads).map(|head| head * (still + value));
        [
            both.as_ref().map(|both| starts().map(|at| both.slice(at..at + still).transposed()).collect()),
            both.as_ref().map(|both| starts().map(|at| both.slice(at + still..at + still + value)).collect()),
        ]
    };
    [net.named("attn_k_b.weight", keys, shapes[0]), net.named("attn_v_b.weight", values, shapes[1])]
}
