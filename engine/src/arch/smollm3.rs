//! SmolLM3: Llama's shape, with no position embedding in every fourth layer.

use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::Activation;

pub(super) const SMOLLM3: Architecture = Architecture {
    conventions: Conventions { reorders_heads: true, ..Conventions::new("smollm3", &["smollm3"]) },
    forward,
};

/// Despite its name, this lists 1 for each layer that has RoPE.
const ROPE_LAYERS: Key = Key { gguf: "", config: &["no_rope_layers"] };

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let rotary = rotary::read(net)?;
    let activation = net.activation(Activation::Silu)?;
    let listed = net.checkpoint.list(ROPE_LAYERS, |flag| Some(flag.as_u64()? != 0))?.unwrap_or_default();
    let masks = net.masks(|_| false)?;

    let x = net.embed(1.0);
    let x = net.layers(x, |net, layer, x| {
        let implied = (layer + 1) % 4 != 0;
        let has_rope = listed.get(layer).copied().unwrap_or(implied);
        net.export.require(has_rope == implied, "this choice of layers without RoPE");

        let h = net.rms_norm("attn_norm", x);
        let [q, k, v] = net.qkv(h);
        let [q, k] = if has_rope { net.rope([q, k], &rotary) } else { [q, k] };
        let attended = net.attend([q, k, v], net.attention(masks[layer]));
        let x = net.add(x, attended);

        let h = net.rms_norm("ffn_norm", x);
        let fed = net.feed_forward(h, activation, None);
        net.add(x, fed)
    });
    net.predict(x, None)
}
