//! Decides which tokens of which sequences go into each step. It knows nothing of devices.
//!
//! Sequences are served in the order they came. Every running one that is decoding gets its token
//! into every step, and prompts fill the rest in chunks. When pages run out, the newest sequence
//! gives its own up and is computed again later.

mod pages;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use keel_shaders::layout::PAGE_TOKENS;
use pages::{Pages, Prefix};

use crate::graph::{Batch, Prediction};

/// Whoever a sequence is computed for.
pub(crate) trait Client {
    fn wants_logits(&self) -> bool;

    /// Whether an earlier sequence's pages may stand in for this one's.
    fn reuses_prefixes(&self) -> bool;

    /// Takes the prediction after `tokens`. Gives the token to go on with, or none to finish.
    fn advance(&mut self, tokens: &[u32], prediction: Prediction) -> Option<u32>;
}

struct Sequence<C> {
    client: C,
    tokens: Vec<u32>,
    /// How many of the tokens are in the KV cache.
    computed: usize,
    pages: Vec<u32>,
    /// Ends with the last full page of those computed.
    prefix: Prefix,
    /// How many tokens it has in the step now planned.
    planned: usize,
}

impl<C> Sequence<C> {
    fn pending(&self) -> usize {
        self.tokens.len() - self.computed
    }

    fn pages_lacking(&self) -> usize {
        self.tokens.len().div_ceil(PAGE_TOKENS) - self.pages.len()
    }

    fn forget(&mut self, pages: &mut Pages) {
        pages.release(&std::mem::take(&mut self.pages));
        (self.computed, self.prefix, self.planned) = (0, Prefix::default(), 0);
    }
}

pub(crate) struct Scheduler<C> {
    waiting: VecDeque<Sequence<C>>,
    running: Vec<Sequence<C>>,
    pages: Pages,
    most_running: usize,
}

impl<C: Client> Scheduler<C> {
    /// No sequence may grow beyond `pages` pages.
    pub(crate) fn new(pages: usize, most_running: usize) -> Self {
        Self { waiting: VecDeque::new(), running: Vec::new(), pages: Pages::new(pages), most_running }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Whether some sequence is in the middle of its answer.
    pub(crate) fn is_decoding(&self) -> bool {
        self.running.iter().any(|sequence| sequence.pending() == 1)
    }

    pub(crate) fn add(&mut self, tokens: Vec<u32>, client: C) {
        let prefix = Prefix::default();
        self.waiting.push_back(Sequence {
            client,
            tokens,
            computed: 0,
            pages: Vec::new(),
            prefix,
            planned: 0,
        });
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&mut C) -> bool) {
        let mut kept = |sequence: &mut Sequence<C>| {
            let kept = keep(&mut sequence.client);
            if !kept {
                sequence.forget(&mut self.pages);
            }
            kept
        };
        self.running.retain_mut(&mut kept);
        self.waiting.retain_mut(&mut kept);
    }

    /// Forgets all that the KV cache held. Every sequence is computed again from its tokens.
    pub(crate) fn distrust_cache(&mut self) {
        while self.preempt_newest() {}
        self.pages = Pages::new(self.pages.total());
    }

    /// The next step: a token for each decoding sequence, and up to `prefill` tokens of prompts.
    pub(crate) fn plan(&mut self, mut prefill: usize) -> Batch {
        self.grow_running();
        self.admit_waiting();
        let mut batch = Batch::default();
        for sequence in &mut self.running {
            sequence.planned = sequence.pending();
            if sequence.planned > 1 {
                sequence.planned = sequence.planned.min(prefill);
                prefill -= sequence.planned;
            }
            if sequence.planned > 0 {
                let run = &sequence.tokens[sequence.computed..][..sequence.planned];
                batch.push_run(run, sequence.computed, &sequence.pages);
            }
            if sequence.planned == sequence.pending() {
                batch.push_output(sequence.client.wants_logits());
            }
        }
        batch
    }

    /// Records that the planned step ran, and hands each prediction to its client.
    pub(crate) fn complete(&mut self, predictions: Vec<Prediction>) {
        let mut predictions = predictions.into_iter();
        self.running.retain_mut(|sequence| {
            let full_before = sequence.computed / PAGE_TOKENS;
            sequence.computed += std::mem::take(&mut sequence.planned);
            let full = sequence.tokens[..sequence.computed].as_chunks().0.iter().zip(&sequence.pages);
            for (tokens, &page) in full.skip(full_before) {
                sequence.prefix = self.pages.publish(page, sequence.prefix, tokens);
            }
            if sequence.pending() > 0 {
                return true;
            }
            let next = predictions.next().and_then(|found| sequence.client.advance(&sequence.tokens, found));
            match next {
                Some(token) => sequence.tokens.push(token),
                None => sequence.forget(&mut self.pages),
            }
            next.is_some()
        });
    }

    fn grow_running(&mut self) {
        let mut index = 0;
        while let Some(sequence) = self.running.get_mut(index) {
            if sequence.pages_lacking() == 0 {
                index += 1;
            } else if let Some(page) = self.pages.allocate() {
                sequence.pages.push(page);
            } else {
                self.preempt_newest();
            }
        }
    }

    fn preempt_newest(&mut self) -> bool {
        let Some(mut sequence) = self.running.pop() else { return false };
        sequence.forget(&mut self.pages);
        self.waiting.push_front(sequence);
        true
    }

    fn admit_waiting(&mut self) {
        while self.running.len() < self.most_running
            && let Some(mut sequence) = self.waiting.pop_front()
        {
            // The last token is always computed, for its logits.
            let reusable = if sequence.client.reuses_prefixes() { sequence.tokens.len() - 1 } else { 0 };
            for tokens in sequence.tokens[..reusable].as_chunks().0 {
                let Some((page, prefix)) = self.pages.reuse(sequence.prefix, tokens) else { break };
                sequence.pages.push(page);
                sequence.prefix = prefix;
                sequence.computed += PAGE_TOKENS;
            }
            let lacking = sequence.pages_lacking();
            if lacking > self.pages.available() {
                sequence.forget(&mut self.pages);
                return self.waiting.push_front(sequence);
            }
            sequence.pages.extend((0..lacking).map_while(|_| self.pages.allocate()));
            self.running.push(sequence);
        }
    }
}
