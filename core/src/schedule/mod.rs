//! Decides which tokens of which sequences go into each step. It knows nothing of devices.
//!
//! Every running sequence that is decoding gets its token into every step, and prompts take the rest, shortest first.
//! When pages run out and there can be no more, the newest sequence gives its own up and is computed again later.

mod admission;
mod conversation;
mod drafts;
mod gallery;
mod images;
mod pages;
mod prefixes;
mod sequence;
mod tables;
#[cfg(test)]
mod tests;
mod traits;

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use conversation::Conversation;
use drafts::{Costs, Drafting};
pub use drafts::{Drafts, Guess, Proposal, Round};
use gallery::Gallery;
pub use sequence::Client;
use sequence::Sequence;
use tables::{Caches, Table};
pub use traits::Traits;

use crate::batch::{Batch, Follow, Outcome};
use crate::cache::{CacheGroup, PerGroup};
use crate::fault::Fault;
use crate::image::Tile;

/// Memory that was refused is asked for again after this many steps, if no sequence has left before.
const STEPS_AFTER_REFUSAL: u64 = 32;

/// What is so of a model where it is loaded now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Tokens in one sequence.
    pub context: usize,
    pub pages: PerGroup<usize>,
    /// What the pools may grow to.
    pub max_pages: PerGroup<usize>,
    pub budget: StepBudget,
    /// Whether a step may be queued behind one that is still running.
    pub queues_steps: bool,
    /// Whether requests that were under way needed more room than the best placement had.
    pub is_stretched: bool,
    /// Whether drafts follow the measured times of steps. On a GPU that makes a near tie depend on the clock.
    pub measures_steps: bool,
}

/// How steps are best made up for a kind of device.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepBudget {
    /// The most tokens of prompts in one step. Slow devices get fewer, to notice a cancelled request soon.
    pub prefill: usize,
    /// What one more token adds to a step of decode, as a fraction of it, until that is measured.
    pub token_cost: f32,
}

impl StepBudget {
    pub const HARDWARE: Self = Self { prefill: 512, token_cost: 0.1 };
    pub const SOFTWARE: Self = Self { prefill: 64, token_cost: 0.5 };
    pub const CPU: Self = Self { prefill: 128, token_cost: 0.2 };
}

/// A group needs `least` pages in all, and has use for `most`.
#[derive(Clone, Copy, Debug)]
pub struct Shortage {
    pub group: CacheGroup,
    pub least: usize,
    pub most: usize,
    /// Whether the pages would only keep an idle prefix, so that no other model is to make way for them.
    pub is_optional: bool,
}

/// Why no step can be planned yet.
pub(crate) enum Obstacle {
    Pages(Shortage),
    /// It has yet to be encoded.
    Tile(Tile),
    /// The draft model comes first.
    Drafts(Round),
    /// A sequence is owed more context than there is room for where the model is.
    Placement,
}

/// A step in flight.
#[derive(Clone, Copy)]
struct Sent {
    outputs: usize,
    /// None if its time will say nothing of other steps.
    tokens: Option<usize>,
}

pub(crate) struct Scheduler<C> {
    traits: Traits,
    limits: Limits,
    waiting: VecDeque<Sequence<C>>,
    running: Vec<Sequence<C>>,
    caches: Caches,
    /// Oldest first.
    in_flight: VecDeque<Sent>,
    /// Whether no sequence has come or gone since the waiting ones were last looked at.
    is_settled: bool,
    /// The smallest pool that memory has lately been refused for.
    refused: PerGroup<Option<usize>>,
    /// The pool grows to keep it beside other work, until memory is refused for that.
    conversation: Option<Conversation>,
    gallery: Gallery,
    /// Whether a tile has been encoded since the last step. Answers that are under way then get their turn.
    has_encoded: bool,
    drafting: Drafting,
    arrivals: u64,
    steps: u64,
}

impl<C: Client> Scheduler<C> {
    pub(crate) fn new(traits: Traits) -> Self {
        Self {
            traits,
            limits: Limits::default(),
            waiting: VecDeque::new(),
            running: Vec::new(),
            caches: Caches::new(traits.caches, PerGroup::default()),
            in_flight: VecDeque::new(),
            is_settled: false,
            refused: PerGroup::default(),
            conversation: None,
            gallery: Gallery::default(),
            has_encoded: false,
            drafting: Drafting::new(traits.has_drafter),
            arrivals: 0,
            steps: 0,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty() && self.in_flight.is_empty()
    }

    pub(crate) fn context_in_use(&self) -> usize {
        self.running.iter().chain(&self.waiting).map(Sequence::context_in_use).max().unwrap_or(0)
    }

    /// Sequences keep the context that they were accepted with, wherever the model goes next.
    pub(crate) fn owe_context(&mut self) {
        for sequence in self.running.iter_mut().chain(&mut self.waiting) {
            sequence.owed = sequence.owed.max(self.limits.context);
        }
    }

    pub(crate) fn is_stretched(&self) -> bool {
        self.limits.is_stretched
    }

    pub(crate) fn outputs_due(&self) -> Option<usize> {
        self.in_flight.front().map(|sent| sent.outputs)
    }

    pub(crate) fn add(&mut self, tokens: Vec<u32>, client: C) {
        self.unsettle();
        self.arrivals += 1;
        self.waiting.push_back(Sequence::new(tokens, client, self.arrivals));
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&mut C) -> bool) {
        self.waiting.retain_mut(|sequence| keep(&mut sequence.client));
        for sequence in
            self.running.extract_if(.., |sequence| !keep(&mut sequence.client)).collect::<Vec<_>>()
        {
            self.caches.release(sequence.table);
            self.unsettle();
        }
    }

    /// Forgets all that the caches held. Every sequence is computed again from its tokens.
    pub(crate) fn distrust_cache(&mut self) {
        (0..self.running.len()).rev().for_each(|newest| self.preempt(newest));
        self.in_flight.clear();
        self.conversation = None;
        self.gallery = Gallery::default();
        self.caches = Caches::new(self.traits.caches, self.limits.pages);
    }

    pub(crate) fn reset(&mut self, limits: Limits) {
        self.limits = limits;
        self.drafting.costs = Costs::new(limits.budget.token_cost);
        self.distrust_cache();
        self.unsettle();
        let kept = self.context_in_use();
        self.waiting.iter_mut().for_each(|sequence| sequence.placed_for = kept);
    }

    pub(crate) fn grow(&mut self, Shortage { group, least, is_optional, .. }: Shortage, pages: usize) {
        if pages < least && is_optional {
            self.conversation = None;
        } else if pages < least {
            self.refused[group] = Some(least);
        }
        self.caches.pools[group].grow(pages);
    }

    pub(crate) fn encoded(&mut self, tile: &Tile, vectors: Vec<f32>) -> Result<(), Fault> {
        if vectors.len() != tile.grid[0] * tile.grid[1] * self.traits.images.width {
            return Err(Fault::misunderstood());
        }
        self.gallery.add(tile.digest, vectors.into());
        self.has_encoded = true;
        Ok(())
    }

    /// The steps to submit before the oldest in flight is waited for.
    pub(crate) fn plan(&mut self) -> Result<Vec<Batch>, Obstacle> {
        let mut batches = Vec::new();
        if self.in_flight.is_empty() {
            batches.extend(self.plan_step()?);
        }
        if self.in_flight.len() == 1 {
            batches.extend(self.plan_follower());
        }
        Ok(batches)
    }

    /// Records that the oldest step in flight ran, and hands each prediction to its client.
    pub(crate) fn complete(&mut self, Outcome { mut predictions, hidden }: Outcome, took: Duration) {
        let sent = self.in_flight.pop_front().filter(|_| self.limits.measures_steps);
        sent.and_then(|sent| sent.tokens)
            .inspect(|&tokens| self.drafting.costs.record(tokens, took.as_secs_f32()));
        self.steps += 1;
        if self.steps.is_multiple_of(STEPS_AFTER_REFUSAL) && self.refused != PerGroup::default() {
            self.unsettle();
        }
        self.drafting.round_seconds += took.as_secs_f32();
        let (mut index, mut accepted) = (0, 0);
        while let Some(sequence) = self.running.get_mut(index) {
            let before = sequence.tokens.len();
            let goes_on = sequence.complete(&mut predictions, &hidden, self.traits);
            // The token that ends an answer is not kept.
            accepted += (sequence.tokens.len() - before).saturating_sub(goes_on.into());
            self.caches.release_spare(&mut sequence.table);
            self.caches.commit(
                &mut sequence.table,
                &sequence.tokens[..sequence.computed],
                sequence.client.tiles(),
                sequence.prompt_tokens,
            );
            let sequel = if goes_on { None } else { sequence.client.sequel() };
            let length = sequence.tokens.len();
            let was_long = sequence.is_long;
            if let Some(tokens) = sequel {
                sequence.start_over(tokens);
                self.preempt(index);
            } else if !goes_on && !sequence.client.waits() {
                self.caches.release(self.running.remove(index).table);
                self.unsettle();
            } else if was_long != self.is_long(length) || length > self.limits.context {
                self.preempt(index);
            } else {
                index += 1;
            }
        }
        self.drafting.account.settle(accepted, &self.drafting.costs);
        self.judge_guesses();
        self.caches.sweep(self.running.iter().map(|sequence| sequence.table.prefix));
    }

    /// A token for each decoding sequence, its draft, and a chunk of prompts.
    fn plan_step(&mut self) -> Result<Option<Batch>, Obstacle> {
        self.admit_waiting()?;
        let counts = loop {
            self.gather_tiles()?;
            let counts = self.divide();
            let mut runs = self.running.iter_mut().zip(&counts);
            match runs.try_for_each(|(sequence, count)| {
                self.caches.cover(&mut sequence.table, sequence.computed + count)
            }) {
                Ok(()) => break counts,
                Err((group, lacking)) => self.ask_for(group, lacking)?,
            }
            self.preempt(self.running.len() - 1);
            if self.running.is_empty() {
                self.admit_waiting()?;
            }
        };
        self.consult()?;
        (self.is_settled, self.has_encoded) = (true, false);

        let mut batch = Batch::default();
        let drafts = self.choose_drafts();
        let runs = self.running.iter_mut().zip(counts).zip(drafts).filter(|((_, count), _)| *count > 0);
        for ((sequence, count), draft) in runs {
            let outputs =
                (sequence.computed + count).saturating_sub(sequence.first_predicted()) + draft.len();
            let ids = sequence.tokens[sequence.computed..][..count].to_vec();
            sequence.join(&mut batch, self.traits.images, [&ids, &draft], sequence.computed, outputs);
        }
        Ok((!batch.tokens.is_empty()).then(|| self.send(batch)))
    }

    /// The step after the one in flight, if that only decodes and the device draws all of its tokens.
    fn plan_follower(&mut self) -> Option<Batch> {
        let can_follow = |sequence: &Sequence<C>| {
            let is_drawn = matches!(&sequence.in_flight[..], [scheduled] if scheduled.has_draw);
            is_drawn && sequence.may_follow && self.room_after(sequence) > 0
        };
        let is_steady = self.limits.queues_steps && self.is_settled && !self.running.is_empty();
        if !is_steady || !self.running.iter().all(can_follow) {
            return None;
        }
        // A draft needs the token itself, and saves more.
        if self.expects_drafts() {
            return None;
        }
        for sequence in &mut self.running {
            self.caches.cover(&mut sequence.table, sequence.tokens.len() + 1).ok()?;
        }
        let mut batch = Batch::default();
        for sequence in &mut self.running {
            let output = sequence.in_flight[0].outputs.start as u32;
            batch.follows.push(Follow { token: batch.tokens.len() as u32, output });
            sequence.join(&mut batch, self.traits.images, [&[0], &[]], sequence.tokens.len(), 1);
        }
        Some(self.send(batch))
    }

    /// Has each prompt take hold of the vectors for its next chunk. A tile that has none is encoded before the step.
    fn gather_tiles(&mut self) -> Result<(), Obstacle> {
        let mut lacking = Vec::new();
        for Sequence { images, client, computed, .. } in &mut self.running {
            let chunk = *computed..*computed + self.limits.budget.prefill;
            lacking.extend(images.gather(chunk, client.tiles(), &mut self.gallery));
        }
        let is_others_turn = self.has_encoded && lacking.len() < self.running.len();
        lacking
            .into_iter()
            .next()
            .filter(|_| !is_others_turn)
            .map_or(Ok(()), |tile| Err(Obstacle::Tile(tile)))
    }

    fn send(&mut self, batch: Batch) -> Batch {
        let tokens = (!batch.needs_audit).then_some(batch.tokens.len());
        self.in_flight.push_back(Sent { outputs: batch.outputs.len(), tokens });
        batch
    }

    /// How many tokens each running sequence gets. The oldest prompt gets a quarter of the chunk whatever else there is.
    fn divide(&self) -> Vec<usize> {
        let max_counts = self.max_counts();
        let pending = |index: usize| max_counts[index];
        let mut counts: Vec<usize> =
            self.running.iter().map(|sequence| (sequence.pending() == 1).into()).collect();
        // Smaller chunks keep the answers flowing.
        let is_shared = counts.contains(&1) && !self.traits.needs_whole_sequences;
        let mut left = self.limits.budget.prefill.div_ceil(if is_shared { 4 } else { 1 });
        let mut prompts: Vec<usize> = (0..counts.len()).filter(|&index| counts[index] == 0).collect();
        if let Some(&oldest) = prompts.first() {
            counts[oldest] = pending(oldest).min(left / 4);
            left -= counts[oldest];
        }
        prompts.sort_by_cached_key(|&index| self.least_pending(&self.running[index]));
        // A group's other prompts come last and keep the step short, so that the next request waits little.
        let mut groups = HashSet::new();
        let leads =
            |index: &usize| self.running[*index].client.group().is_none_or(|group| groups.insert(group));
        let (leaders, others): (Vec<usize>, Vec<usize>) = prompts.into_iter().partition(leads);
        for (prompts, most) in [(leaders, left), (others, self.limits.budget.prefill / 4)] {
            left = left.min(most);
            for index in prompts {
                let more = (pending(index) - counts[index]).min(left);
                counts[index] += more;
                left -= more;
            }
        }
        if self.traits.images.longest_whole() > 0 {
            self.keep_tiles_whole(&mut counts);
        }
        counts
    }

    /// A run stops before a tile that it cannot finish. The oldest that starts with one has the step's chunk to itself.
    fn keep_tiles_whole(&self, counts: &mut [usize]) {
        for (index, Sequence { images, computed, .. }) in self.running.iter().enumerate() {
            let Some(tile) = images.cut_by(computed + counts[index]).filter(|_| counts[index] > 0) else {
                continue;
            };
            if tile.start > *computed {
                counts[index] = tile.start - computed;
                continue;
            }
            for (count, other) in counts.iter_mut().zip(&self.running) {
                *count = (other.pending() == 1).into();
            }
            counts[index] = tile.end - computed;
            return;
        }
    }

    /// The most tokens that each can take. All have room for one prediction, and prompts that are scored share the rest.
    fn max_counts(&self) -> Vec<usize> {
        let mut spare = self.traits.max_outputs() - self.running.len();
        let max_count = |sequence: &Sequence<C>| {
            let more = spare.min(sequence.tokens.len() - 1 - sequence.first_predicted());
            spare -= more;
            sequence.images.ready().min(sequence.first_predicted() + 1 + more) - sequence.computed
        };
        self.running.iter().map(max_count).collect()
    }

    fn is_long(&self, length: usize) -> bool {
        self.traits.long_after.is_some_and(|longest| length > longest)
    }

    /// How many more tokens it can take without passing the context, or changing its RoPE factors.
    fn room_after(&self, sequence: &Sequence<C>) -> usize {
        let longest = self.traits.long_after.filter(|_| !sequence.is_long).unwrap_or(usize::MAX);
        longest.min(self.limits.context) - sequence.tokens.len()
    }

    /// An error, unless the pool cannot grow by that much.
    fn ask_for(&self, group: CacheGroup, lacking: usize) -> Result<(), Obstacle> {
        let least = self.caches.pools[group].total() + lacking;
        let max = self.limits.max_pages[group];
        if least > max || self.refused[group].is_some_and(|refused| least >= refused) {
            return Ok(());
        }
        Err(Obstacle::Pages(Shortage { group, least, most: max.min(least + least / 4), is_optional: false }))
    }

    fn preempt(&mut self, index: usize) {
        let mut sequence = self.running.remove(index);
        self.caches.release(std::mem::replace(&mut sequence.table, Table::new(false)));
        sequence.in_flight.clear();
        sequence.images.let_go();
        self.waiting.push_front(sequence);
        self.unsettle();
    }

    /// Has the waiting sequences looked at again, and memory asked for again.
    fn unsettle(&mut self) {
        self.is_settled = false;
        self.refused = PerGroup::default();
    }
}
