//! What a model's GGUF file is to hold, before any weights are converted.

use crate::arch::Network;
use crate::error::Problem;
use crate::format::gguf::Keys;
use crate::format::{Bytes, Checkpoint, Format, Metadata};
use crate::text::Vocabulary;

/// The tokenizer's keys that a repair can change. The others name special tokens, and the file knows best.
const MENDED: &[&str] = &["model", "pre", "tokens", "token_type", "scores", "merges", "add_space_prefix"];

pub(super) struct Contents {
    pub keys: Keys,
    pub tensors: Vec<Original>,
    pub layers: usize,
}

/// A tensor under its GGUF name, in the format that it came in.
pub(super) struct Original {
    pub name: String,
    pub shape: Vec<usize>,
    pub format: Format,
    pub data: Bytes,
}

impl Contents {
    pub(super) fn of(checkpoint: &Checkpoint, network: Network) -> Result<Self, Problem> {
        let Metadata::Gguf(keys) = &checkpoint.metadata else {
            return Err(Problem::unsupported("converting a folder", "conversions of GGUF files"));
        };
        let (mut keys, vocabulary) = (keys.clone(), Vocabulary::read(checkpoint)?);
        if !vocabulary.notices.repairs.is_empty() {
            keys.retain(|key, _| {
                !key.strip_prefix("tokenizer.ggml.").is_some_and(|key| MENDED.contains(&key))
            });
            keys = vocabulary.to_gguf(network.settings.vocabulary)?.into_iter().chain(keys).collect();
        }
        // Ollama would look for the tensors that these describe.
        keys.retain(|key, _| !matches!(key.split('.').nth(1), Some("vision" | "mm")));

        let original = |(name, tensor): (&String, &crate::format::Tensor)| {
            let (name, shape, data) = (name.clone(), tensor.shape.clone(), tensor.data.clone());
            Some(Original { name, shape, format: *tensor.format.as_ref().ok()?, data })
        };
        let mut tensors: Vec<_> = checkpoint.tensors.iter().filter_map(original).collect();
        tensors.sort_by_key(Original::layer);
        Ok(Self { keys, tensors, layers: network.settings.layers })
    }
}

impl Original {
    pub(super) fn layer(&self) -> Option<usize> {
        self.name.strip_prefix("blk.")?.split('.').next()?.parse().ok()
    }

    /// The name less its layer and its `.weight`, such as `attn_v`.
    pub(super) fn role(&self) -> &str {
        self.name.rsplit('.').nth(1).unwrap_or_default()
    }
}
