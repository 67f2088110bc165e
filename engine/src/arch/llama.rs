//! Llama, and the models that share its shape: Mistral, Mixtral, TinyLlama, SmolLM2, Code Llama and others.

use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::graph::Activation;

pub(super) const LLAMA: Architecture = Architecture {
    conventions: Conventions {
        reorders_heads: true,
        ..Conventions::new("llama", &["llama", "mistral", "mixtral"])
    },
    forward,
};

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let rotary = rotary::read(net)?;
    let mask = net.mask()?;
    let activation = net.activation(Activation::Silu)?;
    let routing = net.routing(true)?;

    let x = net.embed(1.0);
    let x = net.layers(x, |net, _, x| {
        let h = net.rms_norm("attn_norm", x);
        let [q, k, v] = net.qkv(h);
        let [q, k] = net.rope([q, k], &rotary);
        let attended = net.attend([q, k, v], net.attention(mask));
        let x = net.add(x, attended);

        let h = net.rms_norm("ffn_norm", x);
        let fed = net.feed_forward(h, activation, routing);
        net.add(x, fed)
    });
    net.predict(x, None)
}
