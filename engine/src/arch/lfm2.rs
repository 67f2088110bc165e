//! LFM2: gated short convolutions, with Qwen3's attention in a few layers, and perhaps with experts.

use super::blocks::Head;
use super::experts::Router;
use super::hyperparameters::{FEED_FORWARD, KV_HEADS};
use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::format::gguf::Value;
use crate::graph::{Activation, Mask};

const CONVENTIONS: Conventions = Conventions {
    names: &[
        ("token_embd_norm", "embedding_norm"),
        ("attn_norm", "layers.#.operator_norm"),
        ("attn_q_norm", "layers.#.self_attn.q_layernorm"),
        ("attn_k_norm", "layers.#.self_attn.k_layernorm"),
        ("attn_output", "layers.#.self_attn.out_proj"),
        ("shortconv.in_proj", "layers.#.conv.in_proj"),
        ("shortconv.conv", "layers.#.conv.conv"),
        ("shortconv.out_proj", "layers.#.conv.out_proj"),
        ("ffn_norm", "layers.#.ffn_norm"),
        ("ffn_gate", "layers.#.feed_forward.w1"),
        ("ffn_up", "layers.#.feed_forward.w3"),
        ("ffn_down", "layers.#.feed_forward.w2"),
        ("ffn_gate_inp", "layers.#.feed_forward.gate"),
        ("exp_probs_b.bias", "layers.#.feed_forward.expert_bias"),
        ("ffn_gate.*", "layers.#.feed_forward.experts.*.w1"),
        ("ffn_up.*", "layers.#.feed_forward.experts.*.w3"),
        ("ffn_down.*", "layers.#.feed_forward.experts.*.w2"),
    ],
    spellings: &[("token_embd_norm", "output_norm")],
    ..Conventions::new("lfm2", &["lfm2"])
};

pub(super) const LFM2: Architecture = Architecture { conventions: CONVENTIONS, forward };
pub(super) const LFM2_MOE: Architecture = Architecture {
    conventions: Conventions {
        name: "lfm2moe",
        model_types: &["lfm2_moe"],
        is_exported: false,
        ..CONVENTIONS
    },
    forward,
};

const TAPS: Key = Key { gguf: "shortconv.l_cache", config: &["conv_L_cache"] };

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let rotary = rotary::read(net)?;
    let width = net.settings.width;
    let taps = net.taps(TAPS)?;
    let mixture = net.mixture(Router::SIGMOID)?;
    if mixture.is_none() {
        // The settings give this width before it is rounded.
        net.settings.feed_forward = net.tensors.rows("blk.0.ffn_gate")?;
        net.export.key(FEED_FORWARD.gguf, net.settings.feed_forward as u32);
    }
    let mut kv_heads = Vec::new();

    let x = net.embed(1.0);
    let x = net.layers(x, |net, _, x| {
        let h = net.rms_norm("attn_norm", x);
        let mixed = if net.has("shortconv.conv.weight") {
            kv_heads.push(0);
            let joined = net.linear(h, "shortconv.in_proj", 3 * width);
            let [b, c, u] = net.graph.split(joined, [width; 3]);
            let gated = net.graph.mul(b, u);
            let convolved = net.conv1d("shortconv.conv", gated, taps, false);
            let gated = net.graph.mul(c, convolved);
            net.linear(gated, "shortconv.out_proj", width)
        } else {
            kv_heads.push(net.settings.heads.kv as i32);
            let [q, k, v] = net.qkv(h);
            let [q, k] = net.norm_heads([q, k]);
            let [q, k] = net.rope([q, k], &rotary);
            net.attend([q, k, v], net.attention(Mask::Causal))
        };
        let x = net.add(x, mixed);

        let h = net.rms_norm("ffn_norm", x);
        let fed = net.feed_forward(h, Activation::Silu, mixture.as_ref());
        net.add(x, fed)
    });
    net.export.key(KV_HEADS.gguf, Value::array(kv_heads));
    net.predict_with(Head { norm: "token_embd_norm", ..Head::PLAIN }, x)
}
