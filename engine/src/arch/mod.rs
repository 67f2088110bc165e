//! One short file per architecture, each turning a checkpoint into a graph.

mod architecture;
mod bert;
mod blocks;
mod conventions;
mod deepseek2;
mod draft_head;
mod experts;
mod export;
mod gemma;
mod gemma4;
mod glm4;
mod gpt_oss;
mod granite;
mod hyperparameters;
mod lfm2;
mod llama;
mod loader;
mod lora;
mod mistral3;
mod modules;
mod mpnet;
mod names;
mod nemotron_h;
mod net;
mod phi3;
mod qwen;
mod qwen35;
mod recurrent;
mod role;
mod rotary;
mod settings;
mod smollm3;
mod unimplemented;
mod vision;

use architecture::Architecture;
use conventions::Conventions;
pub(crate) use export::Export;
use net::Net;
pub(crate) use net::Network;
pub(crate) use role::Role;
pub(crate) use settings::Settings;
pub use settings::Task;
pub(crate) use vision::{Encoder, Markup, Piece, Stage, Vision};

use crate::error::{Problem, quoted};
use crate::format::Checkpoint;

const ARCHITECTURES: &[Architecture] = &[
    llama::LLAMA,
    mistral3::MISTRAL3,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    qwen::QWEN3_VL,
    qwen::QWEN3_VL_MOE,
    qwen35::QWEN35,
    qwen35::QWEN35_MOE,
    qwen35::QWEN3_NEXT,
    gemma::GEMMA,
    gemma::GEMMA2,
    gemma::GEMMA3,
    gemma4::GEMMA4,
    gpt_oss::GPT_OSS,
    deepseek2::DEEPSEEK2,
    glm4::GLM4,
    phi3::PHI3,
    smollm3::SMOLLM3,
    lfm2::LFM2,
    lfm2::LFM2_MOE,
    granite::GRANITE,
    granite::GRANITE_MOE,
    granite::GRANITE_HYBRID,
    nemotron_h::NEMOTRON_H,
    bert::BERT,
    bert::NOMIC_BERT,
    mpnet::MPNET,
];

/// Checks every tensor against the settings, so that a network that builds will run.
pub(crate) fn build(checkpoint: &Checkpoint) -> Result<Network, Vec<Problem>> {
    build_as(checkpoint, Role::Model)
}

pub(crate) fn build_as(checkpoint: &Checkpoint, role: Role) -> Result<Network, Vec<Problem>> {
    let Some(architecture) = ARCHITECTURES.iter().find(|known| known.is_named_by(checkpoint)) else {
        let known: Vec<&str> = ARCHITECTURES.iter().map(|known| known.conventions.name).collect();
        let what = format!("the architecture {}", quoted(&checkpoint.architecture));
        return Err(vec![Problem::unsupported(what, known.join(", "))]);
    };
    architecture.build(checkpoint, role)
}
