//! The model that a runner keeps running, and how much room it needs.

use keel_shaders::CacheFormat;
use keel_shaders::layout::PAGE_TOKENS;

use crate::format::Location;
use crate::graph::{Capacity, Graph};
use crate::schedule::MOST_GUESSES;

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
pub(crate) struct Appetite {
    /// The most tokens of prompts in one step. Slow devices get fewer, to notice a cancelled request soon.
    pub prefill: usize,
    /// What checking guessed tokens adds to a step of decode, as a share of it.
    pub guessing_cost: f32,
}

impl Appetite {
    pub(crate) const HARDWARE: Self = Self { prefill: 512, guessing_cost: 0.3 };
    pub(super) const SOFTWARE: Self = Self { prefill: 64, guessing_cost: 1.5 };
    pub(super) const CPU: Self = Self { prefill: 128, guessing_cost: 1.0 };
}

impl Job {
    pub(crate) fn pages(&self) -> usize {
        self.context.div_ceil(PAGE_TOKENS)
    }

    pub(crate) fn prefill(&self, appetite: Appetite) -> usize {
        let all = self.pages() * PAGE_TOKENS;
        if self.graph.needs_whole_sequences() { all } else { appetite.prefill.min(all) }
    }

    pub(crate) fn capacity(&self, appetite: Appetite, cache: CacheFormat) -> Capacity {
        let outputs = self.sequences.max(1 + MOST_GUESSES);
        Capacity {
            tokens: self.prefill(appetite) + outputs,
            outputs,
            context: self.context,
            pages: self.pages(),
            cache,
        }
    }
}
