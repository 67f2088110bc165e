//! Facts about a model that need no device.

use std::collections::HashMap;

use super::Opened;
use crate::arch::Task;
use crate::error::Result;
use crate::format::{Metadata, Source};

/// GGUF's `general.file_type`, for the mixes that a count of tensors cannot name.
const MIXES: &[(u64, &str)] = &[
    (10, "Q2_K"),
    (11, "Q3_K_S"),
    (12, "Q3_K_M"),
    (13, "Q3_K_L"),
    (14, "Q4_K_S"),
    (15, "Q4_K_M"),
    (16, "Q5_K_S"),
    (17, "Q5_K_M"),
    (19, "IQ2_XXS"),
    (20, "IQ2_XS"),
    (21, "Q2_K_S"),
    (22, "IQ3_XS"),
    (23, "IQ3_XXS"),
    (24, "IQ1_S"),
    (26, "IQ3_S"),
    (27, "IQ3_M"),
    (28, "IQ2_S"),
    (29, "IQ2_M"),
    (31, "IQ1_M"),
    (38, "MXFP4_MOE"),
];

/// What a model is.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct ModelInfo {
    /// `gguf` or `safetensors`.
    pub format: String,
    /// Its architecture's name, such as `llama`.
    pub architecture: String,
    /// What it is for.
    pub task: Task,
    /// The format of most of its weights, or the name of their mix, such as `Q4_K_M`.
    pub quantization: String,
    /// How many weights it has.
    pub parameters: u64,
    /// The size of those weights in bytes.
    pub weight_bytes: u64,
    /// How many layers it has.
    pub layers: usize,
    /// The size of its hidden state, or of its embeddings if it makes those.
    pub width: usize,
    /// How many token ids it has.
    pub vocabulary: usize,
    /// The context length that it was trained for.
    pub trained_context: usize,
    /// Whether it has a chat template of its own. Without one, messages are continued as plain text.
    pub has_template: bool,
}

impl ModelInfo {
    /// Checks a model's files as loading would, but touches no device and reads no weights.
    pub fn read(source: impl Into<Source>) -> Result<Self> {
        Opened::with(&source.into().0, |opened, _| Ok(Self::of(&opened)))
    }

    pub(super) fn of(Opened { checkpoint, network, prompter }: &Opened) -> Self {
        let mut weights = HashMap::<&str, u64>::new();
        for tensor in checkpoint.tensors.values() {
            if let Ok(format) = tensor.format {
                *weights.entry(format.spec().name).or_default() +=
                    tensor.shape.iter().product::<usize>() as u64;
            }
        }
        let file_type = match &checkpoint.metadata {
            Metadata::Gguf(keys) => keys.get("general.file_type").and_then(|value| value.as_count()),
            Metadata::HuggingFace(_) => None,
        };
        let mix = MIXES.iter().find(|(number, _)| Some(*number) == file_type).map(|(_, name)| *name);
        let commonest = weights.iter().max_by_key(|&(name, count)| (count, name)).map(|(name, _)| *name);
        Self {
            format: if checkpoint.is_gguf() { "gguf" } else { "safetensors" }.into(),
            architecture: checkpoint.architecture.clone(),
            task: network.settings.task,
            quantization: mix.or(commonest).unwrap_or_default().into(),
            parameters: weights.values().sum(),
            weight_bytes: checkpoint.tensors.values().map(|tensor| tensor.data.len() as u64).sum(),
            layers: network.settings.layers,
            width: network.settings.embedding_width.unwrap_or(network.settings.width),
            vocabulary: network.settings.vocabulary,
            trained_context: network.settings.context,
            has_template: prompter.template.is_some(),
        }
    }
}
