//! Qwen2 and 2.5, whose projections have biases; Qwen3, which norms each query and key; its mixture of experts; and
//! the text half of Qwen3-VL.

use super::experts::Router;
use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::Activation;

pub(super) const QWEN2: Architecture = Architecture {
    conventions: Conventions::new("qwen2", &["qwen2"]),
    forward: |net| forward(net, false, None),
};
pub(super) const QWEN3: Architecture = Architecture {
    conventions: Conventions::new("qwen3", &["qwen3"]),
    forward: |net| forward(net, true, None),
};
pub(super) const QWEN3_MOE: Architecture = Architecture {
    conventions: Conventions::new("qwen3moe", &["qwen3_moe"]),
    forward: |net| forward(net, true, None),
};

pub(super) const QWEN3_VL: Architecture = Architecture {
    conventions: Conventions {
        is_exported: false,
        ..Conventions::new("qwen3vl", &["qwen3_vl", "qwen3_vl_text"])
    },
    forward: |net| forward(net, true, Some([24, 20, 20])),
};
pub(super) const QWEN3_VL_MOE: Architecture = Architecture {
    conventions: Conventions {
        name: "qwen3vlmoe",
        model_types: &["qwen3_vl_moe", "qwen3_vl_moe_text"],
        ..QWEN3_VL.conventions
    },
    ..QWEN3_VL
};

const USES_WINDOW: Key = Key { gguf: "", config: &["use_sliding_window"] };
const FULL_LAYERS: Key = Key { gguf: "", config: &["max_window_layers"] };

/// Only a model that was made for images has `sections`.
fn forward(net: &mut Net<'_>, norms_heads: bool, sections: Option<[usize; 3]>) -> Result<(), Problem> {
    let rotary = match sections {
        Some(sections) => rotary::read_with_axes(net, sections),
        None => rotary::read(net),
    }?;
    let activation = net.activation(Activation::Silu)?;
    let uses_window = net.checkpoint.flag(USES_WINDOW)?;
    let full_layers = net.checkpoint.count(FULL_LAYERS)?;
    let masks = net.masks(|layer| uses_window == Some(true) && layer >= full_layers.unwrap_or(0))?;
    let normalised = net.checkpoint.is_gguf() || sections.is_some();
    let mixture = net.mixture(Router { normalised, ..Router::SOFTMAX })?;

    let x = net.embed(1.0);
    let x = net.layers(x, |net, layer, x| {
        let h = net.rms_norm("attn_norm", x);
        let [q, k, v] = net.qkv(h);
        let [q, k] = if norms_heads { net.norm_heads([q, k]) } else { [q, k] };
        let [q, k] = net.rope([q, k], &rotary);
        let attended = net.attend([q, k, v], net.attention(masks[layer]));
        let x = net.add(x, attended);

        let h = net.rms_norm("ffn_norm", x);
        let fed = net.feed_forward(h, activation, mixture.as_ref());
        net.add(x, fed)
    });
    net.predict(x, None)
}
