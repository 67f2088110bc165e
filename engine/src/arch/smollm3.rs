//! SmolLM3: Llama's shape, with no position embedding in every fourth layer.

use super::{Architecture, Net};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Attention, Rotary};

pub(super) const SMOLLM3: Architecture =
    Architecture { reorders_heads: true, ..Architecture::new("smollm3", &["smollm3"], forward) };

/// Despite its name, this lists 1 for each layer that has RoPE.
const TURNING_LAYERS: Key = Key { gguf: "", config: &["no_rope_layers"] };

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let (attention, activation) = (net.attention()?, net.activation(Activation::Silu)?);
    let listed = net.checkpoint.list(TURNING_LAYERS, |flag| Some(flag.as_u64()? != 0))?.unwrap_or_default();
    let masks = net.masks(|_| false)?;

    let hidden = net.embed(1.0);
    net.layers(hidden, |net, layer, hidden| {
        let implied = (layer + 1) % 4 != 0;
        let turns = listed.get(layer).copied().unwrap_or(implied);
        net.export.require(turns == implied, "this choice of layers without RoPE");
        let rotary = if turns { attention.rotary.clone() } else { Rotary::default() };

        let normed = net.rms_norm("attn_norm", hidden);
        let attended = net.attend(normed, Attention { rotary, mask: masks[layer], ..attention.clone() });
        net.add(hidden, attended);

        let normed = net.rms_norm("ffn_norm", hidden);
        net.add_feed_forward(hidden, normed, activation, None);
        hidden
    });
    net.predict(hidden, None)
}
