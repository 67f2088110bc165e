//! One short file per architecture, each turning a checkpoint into a graph.

mod bert;
mod blocks;
mod export;
mod gemma;
mod lfm2;
mod llama;
mod lora;
mod names;
mod net;
mod phi3;
mod qwen;
mod rotary;
mod settings;
mod smollm3;
mod weights;

pub(crate) use export::Export;
use net::Net;
pub(crate) use settings::Settings;
pub use settings::Task;

use crate::error::{Problem, quoted};
use crate::format::Checkpoint;
use crate::graph::{Graph, Weights};

const ARCHITECTURES: &[Architecture] = &[
    llama::LLAMA,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    gemma::GEMMA2,
    gemma::GEMMA3,
    phi3::PHI3,
    smollm3::SMOLLM3,
    lfm2::LFM2,
    bert::BERT,
    bert::NOMIC_BERT,
];

struct Architecture {
    /// GGUF's `general.architecture`.
    name: &'static str,
    /// What `config.json` may give as `model_type`.
    model_types: &'static [&'static str],
    forward: fn(&mut Net<'_>) -> Result<(), Problem>,
    /// Hugging Face's names for tensors, where they differ from those in `names.rs`.
    names: &'static [(&'static str, &'static str)],
    /// For settings that files may leave out, by their names in GGUF.
    defaults: &'static [(&'static str, f64)],
    /// Whether GGUF reorders the rows of queries and keys, so that RoPE turns neighbours.
    reorders_heads: bool,
    /// What GGUF has added to each norm's gain, and safetensors have not.
    gain_offset: f32,
}

impl Architecture {
    const fn new(
        name: &'static str,
        model_types: &'static [&'static str],
        forward: fn(&mut Net<'_>) -> Result<(), Problem>,
    ) -> Self {
        Self {
            name,
            model_types,
            forward,
            names: &[],
            defaults: &[],
            reorders_heads: false,
            gain_offset: 0.0,
        }
    }
}

pub(crate) struct Network {
    pub graph: Graph,
    pub weights: Weights,
    pub settings: Settings,
    pub export: Export,
}

/// Checks every tensor against the settings, so that a network that builds will run.
pub(crate) fn build(checkpoint: &Checkpoint) -> Result<Network, Vec<Problem>> {
    let named = |known: &&Architecture| match checkpoint.is_gguf() {
        true => known.name == checkpoint.architecture,
        false => known.model_types.contains(&checkpoint.architecture.as_str()),
    };
    let Some(architecture) = ARCHITECTURES.iter().find(named) else {
        let known: Vec<&str> = ARCHITECTURES.iter().map(|known| known.name).collect();
        let what = format!("the architecture {}", quoted(&checkpoint.architecture));
        return Err(vec![Problem::unsupported(what, known.join(", "))]);
    };
    let mut net = Net::new(checkpoint, architecture).map_err(|problem| vec![problem])?;
    (architecture.forward)(&mut net).map_err(|problem| vec![problem])?;
    net.finish()
}
