//! Llama, and the models that share its shape: Mistral, Mixtral, TinyLlama, SmolLM2, Code Llama and others.

use super::experts::Router;
use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::graph::{Activation, Attention, Rotary, Value};

pub(super) const LLAMA: Architecture = Architecture {
    conventions: Conventions {
        reorders_heads: true,
        ..Conventions::new("llama", &["llama", "mistral", "mixtral", "idefics3", "smolvlm"])
    },
    forward,
};

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let rotary = rotary::read(net)?;
    let attention = net.mask().map(|mask| net.attention(mask))?;
    let activation = net.activation(Activation::Silu)?;
    let x = net.embed(1.0);
    let x = layers(net, x, &rotary, attention, activation)?;
    net.predict(x, None)
}

/// Other architectures have these too, and differ around them.
pub(super) fn layers(
    net: &mut Net<'_>,
    x: Value,
    rotary: &Rotary,
    attention: Attention,
    activation: Activation,
) -> Result<Value, Problem> {
    let mixture = net.mixture(Router::SOFTMAX)?;
    Ok(net.layers(x, |net, _, x| {
        let h = net.rms_norm("attn_norm", x);
        let [q, k, v] = net.qkv(h);
        let [q, k] = net.rope([q, k], rotary);
        let attended = net.attend([q, k, v], attention);
        let x = net.add(x, attended);

        let h = net.rms_norm("ffn_norm", x);
        let fed = net.feed_forward(h, activation, mixture.as_ref());
        net.add(x, fed)
    }))
}
