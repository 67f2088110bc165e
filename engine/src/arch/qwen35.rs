//! Qwen3.5, 3.6 and Qwen3-Next: gated delta nets, with gated attention in every few layers.

use super::experts::Router;
use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Mask, Scope, UpdateRule, Value};

const CONVENTIONS: Conventions = Conventions {
    names: &[
        ("attn_qkv", "layers.#.linear_attn.in_proj_qkv"),
        ("attn_gate", "layers.#.linear_attn.in_proj_z"),
        ("ssm_in", "layers.#.linear_attn.in_proj_qkvz"),
        ("ssm_beta", "layers.#.linear_attn.in_proj_b"),
        ("ssm_alpha", "layers.#.linear_attn.in_proj_a"),
        ("ssm_ba", "layers.#.linear_attn.in_proj_ba"),
        ("ssm_conv1d", "layers.#.linear_attn.conv1d"),
        ("ssm_a", "layers.#.linear_attn.A_log"),
        ("ssm_dt.bias", "layers.#.linear_attn.dt_bias"),
        ("ssm_norm", "layers.#.linear_attn.norm"),
        ("ssm_out", "layers.#.linear_attn.out_proj"),
        ("post_attention_norm", "layers.#.post_attention_layernorm"),
        ("ffn_gate_inp_shexp", "layers.#.mlp.shared_expert_gate"),
        ("ffn_gate_shexp", "layers.#.mlp.shared_expert.gate_proj"),
        ("ffn_up_shexp", "layers.#.mlp.shared_expert.up_proj"),
        ("ffn_down_shexp", "layers.#.mlp.shared_expert.down_proj"),
        ("nextn.eh_proj", "mtp.fc"),
        ("nextn.enorm", "mtp.pre_fc_norm_embedding"),
        ("nextn.hnorm", "mtp.pre_fc_norm_hidden"),
        ("nextn.shared_head_norm", "mtp.norm"),
    ],
    spellings: &[("ssm_dt.bias", "blk.#.ssm_dt")],
    defaults: &[("partial_rotary_factor", 0.25)],
    gain_offset: 1.0,
    is_exported: false,
    runs_draft_head: true,
    ..Conventions::new("qwen35", &["qwen3_5", "qwen3_5_text"])
};

pub(super) const QWEN35: Architecture = Architecture { conventions: CONVENTIONS, forward };
pub(super) const QWEN35_MOE: Architecture = Architecture {
    conventions: Conventions {
        name: "qwen35moe",
        model_types: &["qwen3_5_moe", "qwen3_5_moe_text"],
        ..CONVENTIONS
    },
    forward,
};
pub(super) const QWEN3_NEXT: Architecture = Architecture {
    conventions: Conventions { name: "qwen3next", model_types: &["qwen3_next"], ..CONVENTIONS },
    forward,
};

const IS_TILED: Key = Key { gguf: "ssm.v_head_reordered", config: &[] };

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let rotary = rotary::read_with_axes(net, [11, 11, 10])?;
    let mixture = net.mixture(Router::SOFTMAX)?;
    let mut space = net.state_space(UpdateRule::GatedDelta)?;
    // Converters reorder the value heads of Qwen3.5, and not of Qwen3-Next, whatever they call it.
    let is_tiled = net.checkpoint.flag(IS_TILED)?.unwrap_or(net.tensors.has("blk.0.ssm_beta.weight"));
    space.heads.is_tiled = is_tiled && net.checkpoint.is_gguf();
    net.lora.tiled_heads = is_tiled.then_some(space.heads);
    // MLX adds the one to each gain as it saves a model, and turns the filters on their side.
    if net
        .tensors
        .find("blk.0.ssm_conv1d.weight")
        .is_some_and(|filters| matches!(filters.shape[..], [_, taps, 1] if taps > 1))
    {
        net.gain_offset = 0.0;
    }

    let x = net.embed(1.0);
    let x = net.layers(x, |net, _, x| {
        let h = net.rms_norm("attn_norm", x);
        let mixed = if net.has("attn_q.weight") || net.has("attn_output.weight") {
            let [q, gate, k, v] = projections(net, h);
            let [q, k] = net.norm_heads([q, k]);
            let [q, k] = net.rope([q, k], &rotary);
            let attended = net.graph.attention([q, k, v], net.attention(Mask::Causal));
            let gated = net.gated([gate, attended], Activation::Sigmoid);
            net.linear(gated, "attn_output", net.settings.width)
        } else {
            net.delta_net(h, space)
        };
        let x = net.add(x, mixed);

        let h = net.rms_norm("post_attention_norm", x);
        let fed = net.feed_forward(h, Activation::Silu, mixture.as_ref());
        net.add(x, fed)
    });
    net.predict(x, None)
}

/// Each head's query is followed by its gate.
fn projections(net: &mut Net<'_>, input: Value) -> [Value; 4] {
    let heads = net.settings.heads;
    let (queries, keys) = (2 * heads.query * heads.size, heads.kv * heads.size);
    let parts = net.linears(input, [("attn_q", queries), ("attn_k", keys), ("attn_v", keys)]);
    let joined = net.graph.concat(&parts);
    let [q, gate] = net.ungroup(joined, heads.query, [heads.size; 2]);
    let [k, v] =
        [queries, queries + keys].map(|start| net.select(joined, Scope::Tokens, keys, |at| start + at));
    [q, gate, k, v]
}
