//! Keeps a draft model's sequences up with those that it drafts for.

use keel_shaders::layout::PAGE_TOKENS;

use super::proposal::{Drafts, Proposal, Round, Wish};
use crate::schedule::Scheduler;

impl Scheduler<Proposal> {
    pub(crate) fn follow(&mut self, Round { wishes, live }: Round) {
        self.retain(|proposal| live.contains(&proposal.sequence));
        wishes.into_iter().for_each(|wish| self.take_up(wish));
        (self.drafting.round_began, self.drafting.round_seconds) = (self.steps, 0.0);
    }

    fn take_up(&mut self, wish: Wish) {
        let id = wish.sequence;
        let index = self.running.iter().position(|sequence| sequence.client.sequence == id);
        let Some(sequence) = index.map(|index| &mut self.running[index]) else {
            let waiting = self.waiting.iter().position(|sequence| sequence.client.sequence == id);
            let earlier = waiting.and_then(|index| self.waiting.remove(index));
            let mut proposal = earlier.map_or_else(Proposal::default, |sequence| sequence.client);
            let (tokens, _) = proposal.take(wish, 0);
            if (1..self.limits.context).contains(&tokens.len()) {
                self.add(tokens, proposal);
            }
            return;
        };
        let before = sequence.computed;
        let (tokens, kept) = sequence.client.take(wish, before);
        if !(1..self.limits.context).contains(&tokens.len()) {
            return self.retain(|proposal| proposal.sequence != id);
        }
        let same = tokens.iter().zip(&sequence.tokens).take_while(|(new, old)| new == old).count();
        sequence.computed = before.min(kept).min(same).min(tokens.len() - 1);
        if self.traits.caches.has_state && sequence.computed < before {
            sequence.computed -= sequence.computed % PAGE_TOKENS;
        }
        // Full pages may be shared by now, so it starts again from those that it still has in common.
        let leaves_its_page = sequence.computed / PAGE_TOKENS < before / PAGE_TOKENS;
        let (was_long, length) = (sequence.is_long, tokens.len());
        sequence.tokens = tokens;
        if let Some(index) = index.filter(|_| leaves_its_page || was_long != self.is_long(length)) {
            self.preempt(index);
        }
    }

    /// A round ends once its guesses are made. A long prompt gets one step of it, so that no answer waits for long.
    pub(crate) fn is_in_round(&self) -> bool {
        let is_guessing = |proposal: &Proposal| !proposal.guesses.is_empty() && proposal.wants_more();
        self.steps == self.drafting.round_began
            || self.running.iter().any(|sequence| is_guessing(&sequence.client))
    }

    pub(crate) fn end_round(&mut self) -> Drafts {
        let sequences = self.running.iter_mut().chain(&mut self.waiting);
        let guesses: Vec<_> = sequences.map(|sequence| sequence.client.end_round()).collect();
        let rows = guesses.iter().filter(|(_, guesses)| !guesses.is_empty()).count();
        let costs = &self.drafting.costs;
        Drafts {
            guesses,
            seconds: costs.seconds(costs.of(rows)).filter(|_| rows > 0),
            round_seconds: self.drafting.round_seconds,
        }
    }
}
