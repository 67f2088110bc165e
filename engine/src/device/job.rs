//! The model that a runner keeps running, and how much room it needs.

use keel_shaders::CacheFormat;
use keel_shaders::layout::PAGE_TOKENS;

use crate::format::Location;
use crate::graph::{Capacity, Graph};
use crate::schedule::MAX_DRAFT_TOKENS;

pub(crate) struct Job {
    pub location: Location,
    pub fingerprint: u64,
    pub graph: Graph,
    pub context: usize,
    pub sequences: usize,
    pub cache: CacheFormat,
    pub gpu_layers: Option<usize>,
}

/// How steps are best made up for a kind of device.
#[derive(Clone, Copy)]
pub(crate) struct StepBudget {
    /// The most tokens of prompts in one step. Slow devices get fewer, to notice a cancelled request soon.
    pub prefill: usize,
    /// What checking a draft adds to a step of decode, as a share of it.
    pub draft_cost: f32,
}

impl StepBudget {
    pub(crate) const HARDWARE: Self = Self { prefill: 512, draft_cost: 0.3 };
    pub(super) const SOFTWARE: Self = Self { prefill: 64, draft_cost: 1.5 };
    pub(super) const CPU: Self = Self { prefill: 128, draft_cost: 1.0 };
}

impl Job {
    pub(crate) fn pages(&self) -> usize {
        self.context.div_ceil(PAGE_TOKENS)
    }

    pub(crate) fn prefill(&self, step_budget: StepBudget) -> usize {
        let all = self.pages() * PAGE_TOKENS;
        if self.graph.needs_whole_sequences() { all } else { step_budget.prefill.min(all) }
    }

    pub(crate) fn capacity(&self, step_budget: StepBudget, cache: CacheFormat) -> Capacity {
        let outputs = self.sequences.max(1 + MAX_DRAFT_TOKENS);
        Capacity {
            tokens: self.prefill(step_budget) + outputs,
            outputs,
            context: self.context,
            pages: self.pages(),
            cache,
        }
    }
}
