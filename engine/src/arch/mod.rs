//! One short file per architecture, each turning a checkpoint into a graph.

mod architecture;
mod bert;
mod blocks;
mod conventions;
mod export;
mod gemma;
mod hyperparameters;
mod lfm2;
mod llama;
mod loader;
mod lora;
mod names;
mod net;
mod phi3;
mod qwen;
mod rotary;
mod settings;
mod smollm3;

use architecture::Architecture;
use conventions::Conventions;
pub(crate) use export::Export;
use net::Net;
pub(crate) use net::Network;
pub(crate) use settings::Settings;
pub use settings::Task;

use crate::error::{Problem, quoted};
use crate::format::Checkpoint;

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

/// Checks every tensor against the settings, so that a network that builds will run.
pub(crate) fn build(checkpoint: &Checkpoint) -> Result<Network, Vec<Problem>> {
    let Some(architecture) = ARCHITECTURES.iter().find(|known| known.is_named_by(checkpoint)) else {
        let known: Vec<&str> = ARCHITECTURES.iter().map(|known| known.conventions.name).collect();
        let what = format!("the architecture {}", quoted(&checkpoint.architecture));
        return Err(vec![Problem::unsupported(what, known.join(", "))]);
    };
    architecture.build(checkpoint)
}
