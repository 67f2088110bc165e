//! How often a draft model's guesses turn out right, by how sure it was of them.

const LEVELS: usize = 8;
const FORGETTING: f32 = 0.04;

/// A token that a draft model expects, and the probability that it gave that.
#[derive(Clone, Copy, Debug)]
pub struct Guess {
    pub token: u32,
    pub confidence: f32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Odds([f32; LEVELS]);

impl Default for Odds {
    /// It takes the draft model at its word.
    fn default() -> Self {
        Self(std::array::from_fn(|level| (level as f32 + 0.5) / LEVELS as f32))
    }
}

impl Odds {
    pub(super) fn of(&self, guess: Guess) -> f32 {
        self.0[level(guess)]
    }

    pub(super) fn record(&mut self, guess: Guess, is_hit: bool) {
        let odds = &mut self.0[level(guess)];
        *odds += FORGETTING * (f32::from(is_hit) - *odds);
    }
}

fn level(guess: Guess) -> usize {
    ((guess.confidence * LEVELS as f32) as usize).min(LEVELS - 1)
}
