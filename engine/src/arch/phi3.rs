//! Phi-3 and its successors: Llama's shape, with fused projections and LongRoPE.

use super::{Architecture, Net};
use crate::error::Problem;
use crate::graph::{Activation, Attention};

pub(super) const PHI3: Architecture = Architecture {
    names: &[("ffn_up", "layers.#.mlp.gate_up_proj")],
    ..Architecture::new("phi3", &["phi3"], forward)
};

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let attention = Attention { mask: net.mask()?, ..net.attention()? };
    let (activation, width, inner) =
        (net.activation(Activation::Silu)?, net.settings.width, net.settings.feed_forward);

    let hidden = net.embed(1.0);
    net.layers(hidden, |net, _, hidden| {
        let normed = net.rms_norm("attn_norm", hidden);
        let attended = net.attend(normed, attention.clone());
        net.add(hidden, attended);

        let normed = net.rms_norm("ffn_norm", hidden);
        let gate_and_up = net.linear(normed, &[("ffn_up", 2 * inner)]);
        let activated = net.graph.gated(gate_and_up, activation);
        let down = net.linear(activated, &[("ffn_down", width)]);
        net.add(hidden, down);
        hidden
    });
    net.predict(hidden, None)
}
