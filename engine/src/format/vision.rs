//! The image and sound encoders that some files bundle with a language model. Text never passes through them.

use std::collections::BTreeMap;

use super::Tensor;

/// What the names of their tensors start with, in GGUF and in old and new releases of `transformers`.
const PREFIXES: &[&str] = &[
    "v.",
    "mm.",
    "vision_tower.",
    "multi_modal_projector.",
    "model.vision_tower.",
    "model.multi_modal_projector.",
    "visual.",
    "model.visual.",
    "model.embed_vision.",
    "vision_embedder.",
    "model.vision_embedder.",
    "a.",
    "model.audio_tower.",
    "model.embed_audio.",
];

/// Removes their tensors, and says so if there were any.
pub(super) fn skip(tensors: &mut BTreeMap<String, Tensor>) -> Option<String> {
    let before = tensors.len();
    tensors.retain(|name, _| !PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
    let skipped = before - tensors.len();
    let noun = if skipped == 1 { "tensor" } else { "tensors" };
    (skipped > 0).then(|| format!("skipped {skipped} bundled vision {noun}, so the model takes text only"))
}
