//! The text half of Mistral Small 3 and Ministral 3: Llama's layers, with queries that grow with their position.

use super::unimplemented::GROWTH;
use super::{Architecture, Conventions, Net, llama, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Attention, Temperature};

pub(super) const MISTRAL3: Architecture = Architecture {
    conventions: Conventions {
        reorders_heads: true,
        ..Conventions::new("mistral3", &["mistral3", "ministral3"])
    },
    forward,
};

const OLLAMA_GROWTH: Key = Key { gguf: "rope.scaling_beta", config: &[] };

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    let rotary = rotary::read(net)?;
    let temperature = net.number(GROWTH)?.or(net.number(OLLAMA_GROWTH)?).map(|growth| {
        net.required(rotary::ORIGINAL_CONTEXT, Net::count)
            .map(|period| Temperature { growth, period: period as u32 })
    });
    let mask = net.mask()?;
    let attention = Attention { temperature: temperature.transpose()?, ..net.attention(mask) };
    let activation = net.activation(Activation::Silu)?;

    let x = net.embed(1.0);
    let x = llama::layers(net, x, &rotary, attention, activation)?;
    net.predict(x, None)
}
