//! What a model's GGUF file is to hold, before any weights are converted.

use crate::arch::Network;
use crate::error::{Problem, ProblemKind, quoted};
use crate::format::gguf::Keys;
use crate::format::{Checkpoint, Metadata, Original, Tensor};
use crate::tokenizer::Vocabulary;

/// The tokenizer's keys that a repair can change. The others name special tokens, and the file knows best.
const MENDED: &[&str] = &["model", "pre", "tokens", "token_type", "scores", "merges", "add_space_prefix"];

pub(crate) struct Contents {
    pub keys: Keys,
    pub tensors: Vec<Original>,
    pub layers: usize,
}

impl Contents {
    pub(super) fn of(
        checkpoint: &Checkpoint,
        Network { settings, export, .. }: Network,
    ) -> Result<Self, Problem> {
        if !checkpoint.adapters.is_empty() {
            return Err(Problem::unsupported(
                "converting a model with an adapter",
                "adapters beside their model",
            ));
        }
        let vocabulary = Vocabulary::read(checkpoint)?;
        let (keys, mut tensors) = match (&checkpoint.metadata, export.obstacle) {
            (Metadata::Gguf(keys), _) => {
                (mended(keys.clone(), &vocabulary, settings.vocabulary)?, as_they_are(checkpoint))
            }
            (Metadata::HuggingFace(_), _) if !export.is_known => {
                let cause =
                    format!("Keel does not write a {} folder as GGUF", quoted(&checkpoint.architecture));
                let remedy =
                    "run the folder as it is, or quantise a GGUF of it, such as llama.cpp's converter makes";
                return Err(Problem::new(ProblemKind::Unsupported, cause, remedy));
            }
            (Metadata::HuggingFace(_), None) => (
                vocabulary.to_gguf(settings.vocabulary)?.into_iter().chain(export.keys).collect(),
                export.tensors,
            ),
            (Metadata::HuggingFace(_), Some(obstacle)) => return Err(Problem::inexpressible(obstacle)),
        };
        tensors.sort_by(|a, b| (a.layer(), &a.name).cmp(&(b.layer(), &b.name)));
        Ok(Self { keys, tensors, layers: settings.layers })
    }
}

fn mended(mut keys: Keys, vocabulary: &Vocabulary, rows: usize) -> Result<Keys, Problem> {
    if !vocabulary.notices.repairs.is_empty() {
        keys.retain(|key, _| !key.strip_prefix("tokenizer.ggml.").is_some_and(|key| MENDED.contains(&key)));
        keys = vocabulary.to_gguf(rows)?.into_iter().chain(keys).collect();
    }
    // Ollama would look for the tensors that these describe.
    keys.retain(|key, _| !matches!(key.split('.').nth(1), Some("vision" | "mm")));
    Ok(keys)
}

fn as_they_are(checkpoint: &Checkpoint) -> Vec<Original> {
    let original = |(name, Tensor { shape, format, data }): (&String, &Tensor)| {
        Some(Original {
            name: name.clone(),
            shape: shape.clone(),
            format: *format.as_ref().ok()?,
            pieces: vec![data.clone()],
        })
    };
    checkpoint.tensors.iter().filter_map(original).collect()
}
