//! The model that a runner keeps running, and how much room it needs.

use std::sync::Arc;

use keel_core::{PerGroup, StepBudget, Traits};
use keel_shaders::CacheFormat;
use keel_shaders::layout::PAGE_TOKENS;

use crate::arch::Role;
use crate::format::{Location, Watch};
use crate::graph::{Capacity, Graph};

pub(crate) struct Job {
    pub location: Location,
    pub watch: Arc<Watch>,
    pub fingerprint: u64,
    pub graph: Graph,
    pub role: Role,
    /// Rows of the embedding table.
    pub vocabulary: usize,
    pub traits: Traits,
    /// The tokens that the caches hold from the start, even if that moves layers to slower devices.
    pub min_context: usize,
    /// What one sequence may grow to, and all of them together, in the memory that the weights leave.
    pub max_context: usize,
    pub max_tokens: usize,
    /// Whether `max_context` is all that the model was trained for.
    pub has_whole_context: bool,
    pub cache: CacheFormat,
    pub gpu_layers: Option<usize>,
    pub encoder: Option<EncoderJob>,
    /// What drafts for it, and whether it drafts for another.
    pub draft: Option<Box<Job>>,
    pub is_draft: bool,
}

/// An image encoder, which is loaded when the first image comes.
pub(crate) struct EncoderJob {
    /// The tower, and the projector.
    pub graphs: [Graph; 2],
    /// The patches that make one token.
    pub merged: usize,
    /// In one tile.
    pub max_tokens: usize,
}

impl EncoderJob {
    /// Of each graph, for a tile of this many `tokens`. The tower's keys and values last only for a layer.
    pub(crate) fn capacities(&self, tokens: usize, cache: CacheFormat) -> [Capacity; 2] {
        [tokens * self.merged, tokens].map(|tokens| {
            let pages = PerGroup([tokens.div_ceil(PAGE_TOKENS), 0, 0]);
            Capacity { tokens, outputs: 1, context: tokens, pages, cache, image_width: 0 }
        })
    }
}

impl Job {
    #[must_use]
    pub(crate) fn with_draft(mut self, draft: Option<Self>) -> Self {
        self.traits.has_drafter = draft.is_some();
        Self { draft: draft.map(|draft| Self { is_draft: true, encoder: None, ..draft }.into()), ..self }
    }

    /// The device's own budget, unless the model needs another.
    pub(crate) fn budget(&self, budget: StepBudget) -> StepBudget {
        let all = self.max_tokens.next_multiple_of(PAGE_TOKENS);
        StepBudget {
            prefill: if self.traits.needs_whole_sequences { all } else { budget.prefill.min(all) },
            ..budget
        }
    }

    /// With caches for this many `tokens`.
    pub(crate) fn capacity(&self, budget: StepBudget, cache: CacheFormat, tokens: usize) -> Capacity {
        let prefill = self.traits.longest_chunk(self.budget(budget).prefill);
        let sequences = self.traits.max_running;
        let outputs = self.traits.max_outputs();
        let context = tokens.min(self.max_context);
        let pages = self.traits.caches.pages(tokens, context, prefill, sequences);
        Capacity {
            tokens: prefill + outputs,
            outputs,
            context,
            pages,
            cache,
            image_width: self.traits.images.width,
        }
    }
}
