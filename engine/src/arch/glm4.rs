//! GLM-4: norms on both sides of each block, and RoPE on neighbours in half of each head.

use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Mask, Pairing, Rotary};

pub(super) const GLM4: Architecture = Architecture {
    conventions: Conventions {
        names: &[
            ("post_attention_norm", "layers.#.post_self_attn_layernorm"),
            ("ffn_up", "layers.#.mlp.gate_up_proj"),
            ("post_ffw_norm", "layers.#.post_mlp_layernorm"),
        ],
        defaults: &[("partial_rotary_factor", 0.5)],
        ..Conventions::new("glm4", &["glm4"])
    },
    forward,
};

const SECTIONS: Key = Key { gguf: "rope.dimension_sections", config: &[] };

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    if net.checkpoint.list(SECTIONS, serde_json::Value::as_f64)?.is_some() {
        return Err(Problem::unsupported("GLM-4 with RoPE on several axes", "the GLM-4 models for text"));
    }
    let rotary = Rotary { pairing: Pairing::Neighbours, ..rotary::read(net)? };
    let activation = net.activation(Activation::Silu)?;

    let x = net.embed(1.0);
    let x = net.layers(x, |net, _, x| {
        let h = net.rms_norm("attn_norm", x);
        let [q, k, v] = net.qkv(h);
        let [q, k] = net.rope([q, k], &rotary);
        let attended = net.attend([q, k, v], net.attention(Mask::Causal));
        let attended = net.rms_norm("post_attention_norm", attended);
        let x = net.add(x, attended);

        let h = net.rms_norm("ffn_norm", x);
        let fed = net.joined_feed_forward(h, activation);
        let fed = net.rms_norm("post_ffw_norm", fed);
        net.add(x, fed)
    });
    net.predict(x, None)
}
