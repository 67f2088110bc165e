//! A model's image encoder, which is bundled with its text or lies beside it as a projector.

use std::collections::BTreeMap;

use super::Tensor;
use super::gguf::Keys;

/// The architecture that llama.cpp's `mmproj` files name.
pub(crate) const PROJECTOR: &str = "clip";

/// What the names of its tensors start with, in GGUF and in `transformers`, which may put `model.` before that.
const PREFIXES: &[&str] = &[
    "v.",
    "mm.",
    "vision_tower.",
    "vision_model.",
    "visual.",
    "vision_embedder.",
    "multi_modal_projector.",
    "connector.",
    "embed_vision.",
];
const SOUND_PREFIXES: &[&str] = &["a.", "mm.a.", "audio_tower.", "embed_audio."];

/// Removes the tensors for images and for sound, and gives those for images.
pub(super) fn take(tensors: &mut BTreeMap<String, Tensor>) -> BTreeMap<String, Tensor> {
    let has = |name: &str, prefixes: &[&str]| {
        prefixes.iter().any(|prefix| name.strip_prefix("model.").unwrap_or(name).starts_with(prefix))
    };
    tensors.retain(|name, _| !has(name, SOUND_PREFIXES));
    tensors.extract_if(.., |name, _| has(name, PREFIXES)).collect()
}

pub(super) fn is_projector(keys: &Keys) -> bool {
    keys.get("general.architecture").and_then(|value| value.as_text()).is_some_and(|name| name == PROJECTOR)
}
