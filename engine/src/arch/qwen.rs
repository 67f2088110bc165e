//! Qwen2 and 2.5, whose projections have biases; Qwen3, which norms each query and key; and its mixture of experts.

use super::experts::Router;
use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::Activation;

pub(super) const QWEN2: Architecture =
    Architecture { conventions: Conventions::new("qwen2", &["qwen2"]), forward: |net| forward(net, false) };
pub(super) const QWEN3: Architecture =
    Architecture { conventions: Conventions::new("qwen3", &["qwen3"]), forward: |net| forward(net, true) };
pub(super) const QWEN3_MOE: Architecture = Architecture {
    conventions: Conventions::new("qwen3moe", &["qwen3_moe"]),
    forward: |net| forward(net, true),
};

const USES_WINDOW: Key = Key { gguf: "", config: &["use_sliding_window"] };
const FULL_LAYERS: Key = Key { gguf: "", config: &["max_window_layers"] };

fn forward(net: &mut Net<'_>, norms_heads: bool) -> Result<(), Problem> {
    let rotary = rotary::read(net)?;
    let activation = net.activation(Activation::Silu)?;
    let uses_window = net.checkpoint.flag(USES_WINDOW)?;
    let full_layers = net.checkpoint.count(FULL_LAYERS)?;
    let masks = net.masks(|layer| uses_window == Some(true) && layer >= full_layers.unwrap_or(0))?;
    let mixture = net.mixture(Router { normalised: net.checkpoint.is_gguf(), ..Router::SOFTMAX })?;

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
