//! The input and the result of one step.

use std::ops::Range;

use keel_shaders::layout::PAGE_TOKENS;
use serde::{Deserialize, Serialize};

use crate::cache::{CacheGroup, PerGroup};

/// A ragged batch: runs of tokens from several sequences, prefill and decode alike.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    pub tokens: Vec<Token>,
    /// The page tables of all the sequences, one after another.
    pub pages: Vec<PerGroup<u32>>,
    pub outputs: Vec<Output>,
    /// The tokens whose ids the step before this one draws.
    pub follows: Vec<Follow>,
    /// For each token that an image's vector stands for, or that a draft head takes one with, in order.
    pub images: Vec<ImageVector>,
    /// Pages of the recurrent states to copy before the step, and where to.
    pub state_copies: Vec<[u32; 2]>,
    /// Whether a prompt starts or ends in it. Each kernel is then audited when it next runs.
    pub needs_audit: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Follow {
    /// An index into [`Batch::tokens`].
    pub token: u32,
    /// An index into the outputs of the step before.
    pub output: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageVector {
    /// An index into [`Batch::tokens`].
    pub token: u32,
    /// What takes the place of its embedding, and then what is added to it after each of the first layers.
    pub values: Vec<f32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Token {
    pub id: u32,
    pub position: u32,
    /// Which of a pair of texts it is from.
    pub segment: u32,
    /// The length of its sequence, this step included.
    pub length: u32,
    /// Where the page table of its sequence starts in [`Batch::pages`].
    pub table: u32,
    /// Whether its sequence is long enough for LongRoPE's second set of factors.
    pub is_long: bool,
    /// Where RoPE takes it to be, in time, down and across. Until an image comes, each is its position.
    pub axes: [u32; 3],
    /// How many later tokens it sees that its layer's mask would hide: with a full cache, and with a window.
    pub ahead: [u32; 2],
}

/// A token whose successor is to be predicted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Output {
    /// An index into [`Batch::tokens`].
    pub token: u32,
    pub readback: Readback,
    pub draw: Option<Draw>,
}

/// How the device draws a token, so that the next step can start before the host has seen this one.
///
/// The host draws too, with the same random number, and only its token counts. If the two differ, that next step is
/// thrown away.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    /// From 1 to [`Readback::MAX_CANDIDATES`].
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub temperature: f32,
    /// From 0 to 1.
    pub uniform: f64,
}

impl Draw {
    pub const GREEDY: Self = Self { top_k: 1, top_p: 1.0, min_p: 0.0, temperature: 1.0, uniform: 0.0 };
}

/// How much of an output's logits the host needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readback {
    Best,
    /// This many of the largest, up to [`Readback::MAX_CANDIDATES`].
    Candidates(usize),
    Logits,
}

impl Readback {
    /// Half the room that the kernel has, since it lists a few more than were asked for.
    pub const MAX_CANDIDATES: usize = keel_shaders::layout::MAX_CANDIDATES / 2;
}

/// What a step found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub predictions: Vec<Prediction>,
    /// The last hidden vector of each token, if the model has a head to give them to.
    pub hidden: Vec<f32>,
}

/// What a step found for one output. All its logits were finite.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    pub best: u32,
    /// By the output's draw, or the best if it has none.
    pub drawn: u32,
    /// Empty unless the output asked for them.
    pub logits: Vec<f32>,
    /// Tokens and their logits, best first. Empty unless the output asked for them, or if too many tied to be listed.
    pub candidates: Vec<(u32, f32)>,
}

impl Prediction {
    /// From the logits that reach some threshold, in any order.
    pub fn of_candidates(best: u32, mut candidates: Vec<(u32, f32)>, wanted: usize) -> Self {
        let best_first = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if wanted < candidates.len() {
            candidates.select_nth_unstable_by(wanted, best_first);
            candidates.truncate(wanted);
        }
        candidates.sort_unstable_by(best_first);
        Self { best, drawn: best, candidates, logits: Vec::new() }
    }
}

impl Batch {
    /// Adds tokens of one sequence, the first of them at position `start`.
    pub fn push_run(&mut self, ids: &[u32], start: usize, pages: &[PerGroup<u32>]) {
        let table = self.pages.len() as u32;
        let length = (start + ids.len()) as u32;
        self.pages.extend(&pages[..(length as usize).div_ceil(PAGE_TOKENS)]);
        let token = |(&id, position)| Token {
            id,
            position,
            segment: 0,
            length,
            table,
            is_long: false,
            axes: [position; 3],
            ahead: [0; 2],
        };
        self.tokens.extend(ids.iter().zip(start as u32..).map(token));
    }

    /// Asks for a prediction after each of the last `count` tokens added.
    pub fn push_outputs(&mut self, count: usize, readback: Readback) {
        let tokens = self.tokens.len() - count..self.tokens.len();
        self.outputs.extend(tokens.map(|token| Output { token: token as u32, readback, draw: None }));
    }

    /// Each sequence's tokens, as indices.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.tokens.chunk_by(|a, b| a.table == b.table).scan(0, |end, run| {
            *end += run.len();
            Some(*end - run.len()..*end)
        })
    }

    /// Gives the tokens that follow the step before their ids.
    pub fn resolve(&mut self, before: &[Prediction]) {
        for Follow { token, output } in self.follows.drain(..) {
            self.tokens[token as usize].id = before[output as usize].drawn;
        }
    }

    /// A place near its middle at which it can be split. There is none between tokens that see each other.
    pub fn middle(&self) -> Option<usize> {
        let places = (1..self.tokens.len()).filter(|&at| self.tokens[at - 1].ahead == [0; 2]);
        places.min_by_key(|at| at.abs_diff(self.tokens.len().next_power_of_two() / 2))
    }

    /// Two batches that, run in turn, do what this one does once it is resolved.
    pub fn split_at(&self, at: usize) -> [Self; 2] {
        [0..at, at..self.tokens.len()].map(|range| {
            let outputs = self.outputs.iter().filter(|output| range.contains(&(output.token as usize)));
            let images = self.images.iter().filter(|image| range.contains(&(image.token as usize)));
            Self {
                images: images
                    .map(|image| ImageVector { token: image.token - range.start as u32, ..image.clone() })
                    .collect(),
                outputs: outputs
                    .map(|&output| Output { token: output.token - range.start as u32, ..output })
                    .collect(),
                tokens: self.tokens[range.clone()].to_vec(),
                pages: self.pages.clone(),
                follows: Vec::new(),
                state_copies: if range.start == 0 { self.state_copies.clone() } else { Vec::new() },
                needs_audit: self.needs_audit && range.start == 0,
            }
        })
    }

    /// Which slot of a group's cache holds `position` of this token's sequence.
    pub fn slot(&self, group: CacheGroup, token: Token, position: usize) -> usize {
        self.pages[token.table as usize + position / PAGE_TOKENS][group] as usize * PAGE_TOKENS
            + position % PAGE_TOKENS
    }
}
