//! What is known of one sequence's drafts.

use super::lookup::Lookup;
use super::odds::{Guess, Odds};
use super::trail::Trail;

/// What a draft model's rate of hits is taken to be at first. It is hopeful, so that each answer gives it a try.
const FIRST_HIT_RATE: f32 = 0.7;
const FORGETTING: f32 = 0.08;
/// Steps between two tries of a draft model that does not pay. They double with each that misses.
const RESTS: [u64; 2] = [4, 256];
/// Vectors that the head has not taken for this long are dropped.
const MAX_TRAIL: usize = 2048;

pub(in crate::schedule) struct Prospects {
    pub(super) lookup: Lookup,
    /// Of the draft model's guesses.
    pub(super) hit_rate: f32,
    /// Its latest, for the tokens from this position on. Each is judged, whether or not a step checked it.
    pub(super) guesses: (usize, Vec<Guess>),
    /// The step at which it is next asked even if it does not pay, and the wait after that.
    pub(super) next_try: u64,
    rest: u64,
    pub(super) trail: Trail,
}

impl Default for Prospects {
    fn default() -> Self {
        let (lookup, guesses, trail) = Default::default();
        Self { lookup, hit_rate: FIRST_HIT_RATE, guesses, next_try: 0, rest: RESTS[0], trail }
    }
}

impl Prospects {
    /// Takes the hidden vectors of verified tokens, from position `start` on.
    pub(in crate::schedule) fn remember<'a>(
        &mut self,
        start: usize,
        vectors: impl Iterator<Item = &'a [f32]>,
    ) {
        (start..).zip(vectors).for_each(|(position, vector)| self.trail.push(position, vector));
        if self.trail.end - self.trail.start > MAX_TRAIL {
            self.trail.narrow(self.trail.end - MAX_TRAIL / 2, self.trail.end);
        }
    }

    pub(super) fn rest_from(&mut self, step: u64) {
        (self.next_try, self.rest) = (step + self.rest, (2 * self.rest).min(RESTS[1]));
    }

    /// Compares the guesses with the `tokens` that have come since, up to the first miss.
    pub(super) fn judge(&mut self, tokens: &[u32], odds: &mut Odds, is_resting: bool) {
        let (start, guesses) = std::mem::take(&mut self.guesses);
        for (guess, &token) in guesses.into_iter().zip(tokens.get(start..).unwrap_or_default()) {
            let is_hit = guess.token == token;
            odds.record(guess, is_hit);
            self.hit_rate += FORGETTING * (f32::from(is_hit) - self.hit_rate);
            if !is_hit {
                break;
            }
            if is_resting {
                (self.next_try, self.rest) = (0, (self.rest / 2).max(RESTS[0]));
            }
        }
    }
}
