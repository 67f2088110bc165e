//! Llama, and the models that share its shape: Mistral, Mixtral, TinyLlama, SmolLM2, Code Llama and others.

use super::{Architecture, Net};
use crate::error::Problem;
use crate::graph::{Activation, Attention};

pub(super) const LLAMA: Architecture = Architecture {
    reorders_heads: true,
    ..Architecture::new("llama", &["llama", "mistral", "mixtral"], forward)
};

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let attention = Attention { mask: net.mask()?, ..net.attention()? };
    let (activation, routing) = (net.activation(Activation::Silu)?, net.routing(true)?);

    let hidden = net.embed(1.0);
    net.layers(hidden, |net, _, hidden| {
        let normed = net.rms_norm("attn_norm", hidden);
        let attended = net.attend(normed, attention.clone());
        net.add(hidden, attended);

        let normed = net.rms_norm("ffn_norm", hidden);
        net.add_feed_forward(hidden, normed, activation, routing);
        hidden
    });
    net.predict(hidden, None)
}
