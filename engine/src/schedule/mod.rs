//! Decides which tokens of which sequences go into each step. It knows nothing of devices.
//!
//! Every running sequence that is decoding gets its token into every step, and prompts take the rest, shortest first.
//! Sequences start in the order they came, except that a group of them never keeps another from starting. When pages run
//! out, the newest sequence gives its own up and is computed again later.

mod lookup;
mod pages;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use keel_shaders::layout::PAGE_TOKENS;
use lookup::Lookup;
pub(crate) use lookup::MAX_DRAFT_TOKENS;
use pages::{Pages, Prefix};

use crate::graph::{Batch, Prediction, Readback};

/// Whoever a sequence is computed for.
pub(crate) trait Client {
    fn readback(&self) -> Readback;

    /// Whether an earlier sequence's pages may stand in for this one's.
    fn reuses_prefixes(&self) -> bool;

    /// Whether steps may also check a draft of the tokens to come.
    fn speculates(&self) -> bool;

    /// Sequences with the same group take their turns as one.
    fn group(&self) -> Option<u64> {
        None
    }

    /// Where the second of a pair of texts starts.
    fn second_segment(&self) -> Option<usize> {
        None
    }

    /// Takes the prediction after `tokens`. Gives the token to go on with, or none to finish.
    fn advance(&mut self, tokens: &[u32], prediction: Prediction) -> Option<u32>;

    /// After a finish, the tokens to start again from, as when a full context has been shortened.
    fn sequel(&mut self) -> Option<Vec<u32>> {
        None
    }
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
    /// What that step also computes after them, and what it gives for each.
    draft: (Vec<u32>, Readback),
    lookup: Lookup,
}

impl<C: Client> Sequence<C> {
    /// Uses the predictions for as long as the drafted tokens before them prove right. False once it has finished.
    fn advance(&mut self, predictions: Vec<Prediction>) -> bool {
        for (index, prediction) in predictions.into_iter().enumerate() {
            let Some(token) = self.client.advance(&self.tokens, prediction) else { return false };
            self.tokens.push(token);
            if self.draft.0.get(index) != Some(&token) || self.client.readback() != self.draft.1 {
                break;
            }
            self.computed += 1;
        }
        true
    }

    /// After a finish, takes the client's sequel. False if it has none.
    fn restart(&mut self) -> bool {
        self.client.sequel().map(|tokens| (self.tokens, self.lookup) = (tokens, Lookup::default())).is_some()
    }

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
    context: usize,
    max_running: usize,
}

impl<C: Client> Scheduler<C> {
    /// No sequence may grow beyond `context` tokens, and all of them share that many.
    pub(crate) fn new(context: usize, max_running: usize) -> Self {
        let pages = Pages::new(context.div_ceil(PAGE_TOKENS));
        Self { waiting: VecDeque::new(), running: Vec::new(), pages, context, max_running }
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
            draft: (Vec::new(), Readback::Best),
            lookup: Lookup::default(),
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

    /// The next step: a token for each decoding sequence, and up to `prefill` tokens of prompts. A
    /// sequence that is alone adds a draft, if that is expected to save more than `draft_cost` steps.
    pub(crate) fn plan(&mut self, prefill: usize, draft_cost: f32) -> Batch {
        self.grow_running();
        self.admit_waiting();
        self.divide(prefill);
        let (mut batch, is_alone) = (Batch::default(), self.running.len() == 1);
        for sequence in &mut self.running {
            let (mut draft, readback) = (&[][..], sequence.client.readback());
            if is_alone && sequence.pending() == 1 && sequence.client.speculates() {
                let room = (sequence.pages.len() * PAGE_TOKENS).min(self.context) - sequence.tokens.len();
                draft = sequence.lookup.draft(&sequence.tokens, draft_cost);
                draft = &draft[..draft.len().min(room)];
            }
            if sequence.planned > 0 {
                let (first, run) =
                    (batch.tokens.len(), &sequence.tokens[sequence.computed..][..sequence.planned]);
                batch.push_run(&[run, draft].concat(), sequence.computed, &sequence.pages);
                let second = sequence.client.second_segment().unwrap_or(usize::MAX);
                batch.tokens[first..]
                    .iter_mut()
                    .for_each(|token| token.segment = (token.position as usize >= second).into());
            }
            if sequence.planned == sequence.pending() {
                batch.push_outputs(1 + draft.len(), readback);
            }
            sequence.draft = (draft.into(), readback);
        }
        batch
    }

    /// Records that the planned step ran, and hands each prediction to its client.
    pub(crate) fn complete(&mut self, predictions: Vec<Prediction>) {
        let mut predictions = predictions.into_iter();
        self.running.retain_mut(|sequence| {
            let full_before = sequence.computed / PAGE_TOKENS;
            sequence.computed += std::mem::take(&mut sequence.planned);
            let count = if sequence.pending() == 0 { 1 + sequence.draft.0.len() } else { 0 };
            let goes_on = sequence.advance(predictions.by_ref().take(count).collect());
            let full = sequence.tokens[..sequence.computed].as_chunks().0.iter().zip(&sequence.pages);
            for (tokens, &page) in full.skip(full_before) {
                sequence.prefix = self.pages.publish(page, sequence.prefix, tokens);
            }
            if !goes_on {
                sequence.forget(&mut self.pages);
            }
            goes_on || sequence.restart()
        });
    }

    /// The shortest prompts come first, and the oldest gets a quarter whatever else there is.
    fn divide(&mut self, mut prefill: usize) {
        let (decodes, mut prompts): (Vec<_>, Vec<_>) =
            self.running.iter_mut().partition(|sequence| sequence.pending() == 1);
        decodes.into_iter().for_each(|sequence| sequence.planned = 1);
        prompts.iter_mut().for_each(|sequence| sequence.planned = 0);
        if let Some(oldest) = prompts.first_mut() {
            oldest.planned = oldest.pending().min(prefill / 4);
            prefill -= oldest.planned;
        }
        prompts.sort_by_key(|sequence| sequence.pending());
        for sequence in prompts {
            let more = (sequence.pending() - sequence.planned).min(prefill);
            sequence.planned += more;
            prefill -= more;
        }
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
        self.running.len().checked_sub(1).map(|newest| self.preempt(newest)).is_some()
    }

    fn preempt(&mut self, index: usize) {
        let mut sequence = self.running.remove(index);
        sequence.forget(&mut self.pages);
        self.waiting.push_front(sequence);
    }

    /// How many of its group are running.
    fn peers(&self, sequence: &Sequence<C>) -> usize {
        let group = sequence.client.group();
        self.running.iter().filter(|other| group.is_some() && other.client.group() == group).count()
    }

    fn admit_waiting(&mut self) {
        while let Some((next, peers)) = self.next_to_admit() {
            if self.running.len() < self.max_running && self.admit(next) {
                continue;
            }
            let running = self.running.iter().map(|sequence| self.peers(sequence));
            match running.enumerate().max_by_key(|(_, peers)| *peers) {
                Some((newest, most)) if most > peers + 1 => self.preempt(newest),
                _ => return,
            }
        }
    }

    /// The first waiting sequence of those with the fewest peers, and their count.
    fn next_to_admit(&self) -> Option<(usize, usize)> {
        let waiting = || self.waiting.iter().map(|sequence| self.peers(sequence)).enumerate();
        waiting().find(|(_, peers)| *peers == 0).or_else(|| waiting().min_by_key(|(_, peers)| *peers))
    }

    /// False if there are too few pages.
    fn admit(&mut self, index: usize) -> bool {
        let sequence = &mut self.waiting[index];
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
            return false;
        }
        sequence.pages.extend((0..lacking).map_while(|_| self.pages.allocate()));
        self.running.extend(self.waiting.remove(index));
        true
    }
}
