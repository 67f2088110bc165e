//! The draft model's side. It has a core of its own, whose sequences follow those of the model that it drafts for.

use keel_shaders::layout::PAGE_TOKENS;

use super::odds::{Guess, Odds};
use super::trail::Trail;
use crate::batch::{Draw, Prediction, Readback};
use crate::image::ImageToken;
use crate::schedule::Client;

/// A guess's confidence is its share among at least this many of the likeliest tokens.
const MIN_CANDIDATES: usize = 16;

/// What one model asks of its draft model before a step.
#[derive(Debug)]
pub struct Round {
    pub(super) wishes: Vec<Wish>,
    /// The sequences that may be asked about again.
    pub(super) live: Vec<u64>,
}

#[derive(Debug)]
pub(super) struct Wish {
    pub sequence: u64,
    pub tokens: Vec<u32>,
    /// The hidden vectors since the last wish, if the draft model is the model's own head.
    pub trail: Option<Trail>,
    pub brief: Brief,
}

#[derive(Debug, Default)]
pub(super) struct Brief {
    /// How each token will be drawn. A guess made with the same random number is right more often. There are none for a
    /// prompt, which is only to be read.
    pub draws: Vec<Draw>,
    pub odds: Odds,
    /// Another guess is made only while those so far are all right with at least this chance.
    pub min_chance: f32,
}

/// What came of a [`Round`].
pub struct Drafts {
    pub guesses: Vec<(u64, Vec<Guess>)>,
    /// Of one of the draft model's steps.
    pub(super) seconds: Option<f32>,
    /// Of all of them, with those that caught up with the answers.
    pub(super) round_seconds: f32,
}

impl Round {
    /// Embedding tables are padded differently, so a rare id may lie beyond the draft model's `rows`.
    #[must_use]
    pub fn within(mut self, rows: u32) -> Self {
        for Wish { tokens, trail, .. } in &mut self.wishes {
            // A head has an image's hidden vectors, and another model is better off without its tokens.
            tokens.retain(|&id| trail.is_some() || ImageToken::of(id).is_none());
            tokens.iter_mut().filter(|id| **id >= rows).for_each(|id| *id = 0);
        }
        self
    }
}

/// The client of a draft model's sequence.
#[derive(Default)]
pub struct Proposal {
    pub(super) sequence: u64,
    brief: Brief,
    pub(super) guesses: Vec<Guess>,
    chance: f32,
    head: Option<Head>,
}

/// A head takes each token with the hidden vector of the one before it.
struct Head {
    /// The position of its first vector, and the end of those that the model itself made.
    origin: usize,
    verified: usize,
    /// Those that it has yet to compute with, and then its own for the guesses.
    trail: Trail,
    latest: Vec<f32>,
}

impl Proposal {
    /// Gives the tokens to go on from, and how many of them can at most be in the caches, of which `computed` were.
    pub(super) fn take(
        &mut self,
        Wish { sequence, mut tokens, trail, mut brief }: Wish,
        computed: usize,
    ) -> (Vec<u32>, usize) {
        let mut kept = usize::MAX;
        if let Some(fresh) = trail {
            // Caches that were lost cannot be made again, since the vectors for them are gone.
            let goes_on =
                |head: &Head| head.verified == fresh.start && head.trail.start <= head.origin + computed;
            let earlier = self.head.take().filter(goes_on);
            let start = fresh.start;
            let new = || Head { origin: start, verified: start, trail: Trail::at(start), latest: Vec::new() };
            let head = self.head.insert(earlier.unwrap_or_else(new));
            kept = head.verified - head.origin;
            head.trail.narrow(head.origin + computed.min(kept).saturating_sub(1), head.verified);
            for (position, vector) in (start..).map_while(|position| Some((position, fresh.get(position)?))) {
                head.trail.push(position, vector);
            }
            head.verified = fresh.end;
            tokens = tokens.get(head.origin + 1..=head.verified).unwrap_or_default().into();
        }
        // A page that guesses had filled could not be written again.
        brief.draws.truncate(PAGE_TOKENS - tokens.len() % PAGE_TOKENS);
        (self.sequence, self.brief, self.chance) = (sequence, brief, 1.0);
        (tokens, kept)
    }

    pub(super) fn wants_more(&self) -> bool {
        self.guesses.len() < self.brief.draws.len() && self.chance >= self.brief.min_chance
    }

    pub(super) fn end_round(&mut self) -> (u64, Vec<Guess>) {
        self.brief.draws.clear();
        (self.sequence, std::mem::take(&mut self.guesses))
    }
}

impl Client for Proposal {
    fn readback(&self) -> Readback {
        Readback::Candidates(self.brief.draws.first().map_or(0, |draw| draw.top_k).max(MIN_CANDIDATES))
    }

    fn advance(&mut self, _: &[u32], prediction: Prediction) -> Option<u32> {
        let (token, confidence) = self.brief.draws.get(self.guesses.len())?.guess(&prediction.candidates);
        let guess = Guess { token, confidence };
        self.guesses.push(guess);
        self.chance *= self.brief.odds.of(guess);
        if let Some(Head { trail, latest, .. }) = &mut self.head {
            trail.push(trail.end, latest);
        }
        self.wants_more().then_some(token)
    }

    fn waits(&self) -> bool {
        true
    }

    fn input_vector(&self, position: usize) -> Option<&[f32]> {
        self.head.as_ref().and_then(|head| head.trail.get(head.origin + position))
    }

    fn take_hidden(&mut self, vector: &[f32]) {
        self.head.iter_mut().for_each(|head| vector.clone_into(&mut head.latest));
    }

    /// That costs only its drafts.
    fn run_out(&mut self, _: usize, _: usize) {}

    /// A head's pages depend on more than their tokens.
    fn reuses_prefixes(&self) -> bool {
        self.head.is_none()
    }

    fn max_draft(&self) -> usize {
        0
    }

    fn draw(&self, _: usize) -> Option<Draw> {
        None
    }
}
