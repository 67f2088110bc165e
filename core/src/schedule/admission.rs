//! Which waiting sequences start.
//!
//! They start in the order they came, except that a group of them never keeps another from starting, and that one
//! whose prefix is being computed waits to reuse it.

use keel_shaders::layout::PAGE_TOKENS;

use super::sequence::{Client, Sequence};
use super::{Scheduler, Shortage};

impl<C: Client> Scheduler<C> {
    pub(super) fn admit_waiting(&mut self) -> Result<(), Shortage> {
        while let Some((next, peers)) = self.next_to_admit() {
            if self.running.len() < self.traits.max_running && self.admit(next)? {
                continue;
            }
            let running = self.running.iter().map(|sequence| self.peers(sequence));
            match running.enumerate().max_by_key(|(_, peers)| *peers) {
                Some((newest, most)) if most > peers + 1 => self.preempt(newest),
                _ => break,
            }
        }
        Ok(())
    }

    /// How many of its group are running.
    fn peers(&self, sequence: &Sequence<C>) -> usize {
        let group = sequence.client.group();
        self.running.iter().filter(|other| group.is_some() && other.client.group() == group).count()
    }

    /// The first waiting sequence of those with the fewest peers, and their count.
    fn next_to_admit(&self) -> Option<(usize, usize)> {
        let ready = || {
            let ready = self.waiting.iter().enumerate().filter(|(_, sequence)| !self.awaits_prefix(sequence));
            ready.map(|(index, sequence)| (index, self.peers(sequence)))
        };
        ready().find(|(_, peers)| *peers == 0).or_else(|| ready().min_by_key(|(_, peers)| *peers))
    }

    fn awaits_prefix(&self, sequence: &Sequence<C>) -> bool {
        let shares_next_page = |other: &Sequence<C>| {
            let end = (other.computed + 1).next_multiple_of(PAGE_TOKENS);
            other.is_long == self.is_long(sequence.tokens.len())
                && end < sequence.tokens.len()
                && other.tokens.starts_with(&sequence.tokens[..end])
        };
        sequence.client.reuses_prefixes() && self.running.iter().any(shares_next_page)
    }

    /// False if it has to wait for pages. One that could never have them is ended.
    fn admit(&mut self, index: usize) -> Result<bool, Shortage> {
        let sequence = &self.waiting[index];
        let prefill = self.limits.budget.prefill;
        let length = sequence.tokens.len();
        if length > self.limits.context {
            return Ok(self.turn_away(index, self.limits.context));
        }
        // The last token is always computed, for its logits.
        let reusable = if sequence.client.reuses_prefixes() { length - 1 } else { 0 };
        let is_long = self.is_long(length);
        let hit = self.caches.longest_hit(is_long, &sequence.tokens[..reusable]);
        for group in self.traits.caches.groups() {
            let promised = (self.running.iter())
                .map(|other| self.caches.demand_of(group, &other.table, other.tokens.len(), prefill));
            let needed = promised.sum::<usize>() + self.caches.demand_after(group, &hit, length, prefill);
            let pool = &self.caches.pools[group];
            if needed > pool.available() {
                self.ask_for(group, needed - pool.available())?;
                let room = pool.total() * PAGE_TOKENS;
                return Ok(self.running.is_empty() && self.turn_away(index, room));
            }
        }
        if let Some(mut sequence) = self.waiting.remove(index) {
            sequence.table = self.caches.resume(is_long, &hit);
            sequence.computed = hit.len() * PAGE_TOKENS;
            sequence.is_long = is_long;
            self.running.push(sequence);
        }
        Ok(true)
    }

    fn turn_away(&mut self, index: usize, room: usize) -> bool {
        self.waiting
            .remove(index)
            .map(|mut sequence| sequence.client.run_out(sequence.tokens.len(), room))
            .is_some()
    }
}
