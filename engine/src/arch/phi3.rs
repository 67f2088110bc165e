//! Phi-3 and its successors: Llama's shape, with fused projections and LongRoPE.

use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::graph::Activation;

pub(super) const PHI3: Architecture = Architecture {
    conventions: Conventions {
        names: &[("ffn_up", "layers.#.mlp.gate_up_proj")],
        ..Conventions::new("phi3", &["phi3"])
    },
    forward,
};

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let rotary = rotary::read(net)?;
    let mask = net.mask()?;
    let activation = net.activation(Activation::Silu)?;

    let x = net.embed(1.0);
    let x = net.layers(x, |net, _, x| {
        let h = net.rms_norm("attn_norm", x);
        let [q, k, v] = net.qkv(h);
        let [q, k] = net.rope([q, k], &rotary);
        let attended = net.attend([q, k, v], net.attention(mask));
        let x = net.add(x, attended);

        let h = net.rms_norm("ffn_norm", x);
        let fed = net.joined_feed_forward(h, activation);
        net.add(x, fed)
    });
    net.predict(x, None)
}
