//! What the scheduler knows of a model before it is loaded.

use keel_shaders::layout::MAX_OUTPUTS;

use crate::cache::CacheLayout;
use crate::image::ImageTraits;

/// With the token before them, they fill one tile of the kernels for a few tokens.
pub(super) const MAX_DRAFT_TOKENS: usize = 7;

/// What is so of a model on any device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub caches: CacheLayout,
    /// LongRoPE: a sequence of more tokens than this has other factors, from its first token on.
    pub long_after: Option<usize>,
    /// Whether each sequence must come in one step.
    pub needs_whole_sequences: bool,
    pub max_running: usize,
    pub images: ImageTraits,
    /// Whether a draft model, or its own head, can be asked for guesses.
    pub has_drafter: bool,
    /// Of the last hidden vectors, if its steps give them for a head.
    pub hidden_width: usize,
}

impl Traits {
    /// The most predictions in one step.
    pub fn max_outputs(&self) -> usize {
        (self.max_running * (1 + usize::from(self.has_drafter))).clamp(1 + MAX_DRAFT_TOKENS, MAX_OUTPUTS)
    }

    /// The most tokens of prompts in one step, where the budget for them is `prefill`.
    pub fn longest_chunk(&self, prefill: usize) -> usize {
        prefill.max(self.images.longest_whole())
    }
}
