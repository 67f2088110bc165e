//! Which waiting sequences start.
//!
//! They start in the order they came, with three exceptions. A group of them never keeps another from starting. One
//! whose prefix is being computed waits to reuse it. One that waits for pages is passed by those that fit, but only
//! until the sequences older than it have finished.

use keel_shaders::layout::PAGE_TOKENS;

use super::conversation::Conversation;
use super::prefixes::Prefix;
use super::sequence::{Client, Sequence};
use super::{Obstacle, Scheduler, Shortage};
use crate::cache::CacheGroup;
use crate::image::digests;

/// Each one that is passed is weighed again before every step, so a long queue is not searched to its end.
const MAX_PASSED: usize = 8;

impl<C: Client> Scheduler<C> {
    pub(super) fn admit_waiting(&mut self) -> Result<(), Obstacle> {
        let mut passed = Vec::new();
        while let Some((next, peers)) = self.next_to_admit(&passed) {
            let arrival = self.waiting[next].arrival;
            let has_slot = self.running.len() < self.traits.max_running;
            if has_slot && self.admit(next)? {
                continue;
            }
            let running = self.running.iter().map(|sequence| self.peers(sequence));
            match running.enumerate().max_by_key(|(_, peers)| *peers) {
                Some((newest, most)) if most > peers + 1 => self.preempt(newest),
                _ if has_slot
                    && passed.len() < MAX_PASSED
                    && self.running.iter().any(|other| other.arrival < arrival) =>
                {
                    passed.push(arrival);
                }
                _ => break,
            }
        }
        Ok(())
    }

    /// What is left of a running prompt, or of a shorter one that waits to reuse it.
    pub(super) fn least_pending(&self, running: &Sequence<C>) -> usize {
        let waiting = self.waiting.iter().filter(|sequence| self.awaits(sequence, running));
        waiting.map(|sequence| sequence.tokens.len() - running.computed).fold(running.pending(), usize::min)
    }

    /// How many of its group are running.
    fn peers(&self, sequence: &Sequence<C>) -> usize {
        let group = sequence.client.group();
        self.running.iter().filter(|other| group.is_some() && other.client.group() == group).count()
    }

    /// The first waiting sequence of those with the fewest peers, and their count.
    fn next_to_admit(&self, passed: &[u64]) -> Option<(usize, usize)> {
        let is_ready = |sequence: &Sequence<C>| {
            !passed.contains(&sequence.arrival)
                && !self.running.iter().any(|other| self.awaits(sequence, other))
        };
        let ready = || {
            let ready = self.waiting.iter().enumerate().filter(|(_, sequence)| is_ready(sequence));
            ready.map(|(index, sequence)| (index, self.peers(sequence)))
        };
        ready().find(|(_, peers)| *peers == 0).or_else(|| ready().min_by_key(|(_, peers)| *peers))
    }

    /// Whether `sequence` could reuse the page that `running` computes next.
    fn awaits(&self, sequence: &Sequence<C>, running: &Sequence<C>) -> bool {
        let end = (running.computed + 1).next_multiple_of(PAGE_TOKENS);
        let tiles_of = |one: &Sequence<C>| digests(&one.tokens[..end], one.client.tiles());
        end <= sequence.reusable()
            && running.is_long == self.is_long(sequence.tokens.len())
            && running.tokens.starts_with(&sequence.tokens[..end])
            && tiles_of(sequence) == tiles_of(running)
    }

    /// False if it has to wait for pages. One that could never have them is ended.
    fn admit(&mut self, index: usize) -> Result<bool, Obstacle> {
        let sequence = &self.waiting[index];
        let prefill = self.traits.longest_chunk(self.limits.budget.prefill);
        let length = sequence.tokens.len();
        if length > self.limits.context {
            return self.turn_away(index, self.limits.context);
        }
        let is_long = self.is_long(length);
        let reusable = &sequence.tokens[..sequence.reusable()];
        let hit = self.caches.longest_hit(is_long, reusable, sequence.client.tiles());
        for group in self.traits.caches.groups() {
            let promised = (self.running.iter())
                .map(|other| self.caches.demand_of(group, &other.table, other.tokens.len(), prefill));
            let needed =
                promised.sum::<usize>() + self.caches.demand_after(group, &hit.prefixes, length, prefill);
            let pool = &self.caches.pools[group];
            if needed > pool.available() {
                self.ask_for(group, needed - pool.available())?;
                let room = pool.total() * PAGE_TOKENS;
                return if self.running.is_empty() { self.turn_away(index, room) } else { Ok(false) };
            }
        }
        self.keep_conversation(&hit.prefixes, length.div_ceil(PAGE_TOKENS))?;
        if let Some(mut sequence) = self.waiting.remove(index) {
            sequence.table = self.caches.resume(is_long, &hit);
            sequence.computed = hit.prefixes.len() * PAGE_TOKENS;
            sequence.is_long = is_long;
            sequence.client.resume(sequence.computed);
            self.running.push(sequence);
        }
        Ok(true)
    }

    /// Asks for room beside the conversation for a sequence of this many `pages`, unless that carries it on.
    fn keep_conversation(&mut self, hit: &[Prefix], pages: usize) -> Result<(), Obstacle> {
        let group = CacheGroup::Full;
        let other = self.conversation.filter(|conversation| !conversation.is_continued_by(hit));
        if let Some(other) = other.filter(|_| self.traits.caches.has_full) {
            let max = self.limits.max_pages[group];
            let least = max.min(other.pages + pages);
            if least > self.caches.pools[group].total() {
                let most = max.min(least + least / 4);
                return Err(Obstacle::Pages(Shortage { group, least, most, is_optional: true }));
            }
        }
        let longer =
            Conversation::returning(hit, pages).filter(|_| other.is_none_or(|other| pages > other.pages));
        self.conversation = longer.or(self.conversation);
        Ok(())
    }

    /// Ends a sequence, unless it is owed its length and no load has yet tried to make room for that.
    fn turn_away(&mut self, index: usize, room: usize) -> Result<bool, Obstacle> {
        let Sequence { tokens, owed, placed_for, client, .. } = &mut self.waiting[index];
        if *placed_for < tokens.len() && tokens.len() <= *owed {
            return Err(Obstacle::Placement);
        }
        client.run_out(tokens.len(), room);
        self.waiting.remove(index);
        Ok(true)
    }
}
