//! What a user must be told of files that do run.

use std::collections::BTreeMap;

use super::Tensor;
use super::gguf::Keys;
use crate::error::{Problem, ProblemKind};

#[derive(Clone, Debug, Default)]
pub(crate) struct Notices {
    /// What the files lacked or had wrong, and was mended in reading them.
    pub repairs: Vec<String>,
    /// What could not be mended, and limits what the model can be asked.
    pub warnings: Vec<Problem>,
}

impl Notices {
    pub(crate) fn and(&self, other: &Self) -> Self {
        Self {
            repairs: [&self.repairs[..], &other.repairs].concat(),
            warnings: [&self.warnings[..], &other.warnings].concat(),
        }
    }

    pub(crate) fn announce(&self) {
        self.repairs.iter().for_each(|repair| log::warn!("repaired: {repair}"));
        self.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    }
}

/// What Llama 3 was trained for before its RoPE was scaled.
pub(super) const UNSCALED_CONTEXT: usize = 8192;

/// Some converters left out the RoPE scaling of Llama 3.1 and later. It differs by model, so it is not guessed.
pub(super) fn lost_rope_scaling(keys: &Keys, tensors: &BTreeMap<String, Tensor>) -> Option<Problem> {
    let number = |key: &str| keys.get(&format!("llama.{key}"))?.as_number();
    let is_llama_3_1 = number("context_length")? == 131_072.0
        && number("rope.freq_base")? == 500_000.0
        && *tensors.get("token_embd.weight")?.shape.first()? >= 128_256;
    let is_scaled = tensors.contains_key("rope_freqs.weight") || number("rope.scaling.factor").is_some();
    (is_llama_3_1 && !is_scaled).then(|| {
        let cause =
            format!("this looks like Llama 3.1 or later, but lacks rope_freqs.weight, so its context is limited to {UNSCALED_CONTEXT} tokens");
        Problem::new(
            ProblemKind::Damaged,
            cause,
            "convert it again from its safetensors, with `keel convert`",
        )
    })
}
