//! The input and the result of one step.

use keel_shaders::layout::PAGE_TOKENS;
use serde::{Deserialize, Serialize};

use super::Scope;

/// A ragged batch: runs of tokens from several sequences, prefill and decode alike.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub tokens: Vec<Token>,
    /// The page tables of all the sequences, one after another.
    pub pages: Vec<u32>,
    pub outputs: Vec<Output>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Token {
    pub id: u32,
    pub position: u32,
    /// Where the page table of its sequence starts in [`Batch::pages`].
    pub table: u32,
}

/// A token whose successor is to be predicted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Output {
    /// An index into [`Batch::tokens`].
    pub token: u32,
    pub wants_logits: bool,
}

/// What a step found for one output. All its logits were finite.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Prediction {
    pub best: u32,
    /// Empty unless the output asked for them.
    pub logits: Vec<f32>,
}

impl Batch {
    /// Adds tokens of one sequence, the first of them at position `start`.
    pub(crate) fn push_run(&mut self, ids: &[u32], start: usize, pages: &[u32]) {
        let table = self.pages.len() as u32;
        self.pages.extend(&pages[..(start + ids.len()).div_ceil(PAGE_TOKENS)]);
        self.tokens.extend(ids.iter().zip(start as u32..).map(|(&id, position)| Token {
            id,
            position,
            table,
        }));
    }

    /// Asks for a prediction after the token last added.
    pub(crate) fn push_output(&mut self, wants_logits: bool) {
        self.outputs.push(Output { token: self.tokens.len() as u32 - 1, wants_logits });
    }

    /// Two batches that, run in turn, do what this one does.
    pub(crate) fn split_at(&self, at: usize) -> [Self; 2] {
        [0..at, at..self.tokens.len()].map(|range| {
            let outputs = self.outputs.iter().filter(|output| range.contains(&(output.token as usize)));
            Self {
                outputs: outputs
                    .map(|&output| Output { token: output.token - range.start as u32, ..output })
                    .collect(),
                tokens: self.tokens[range].to_vec(),
                pages: self.pages.clone(),
            }
        })
    }

    pub(crate) fn count(&self, scope: Scope) -> usize {
        match scope {
            Scope::Tokens => self.tokens.len(),
            Scope::Outputs => self.outputs.len(),
        }
    }

    /// Which slot of the whole cache holds `position` of this token's sequence.
    pub(crate) fn slot(&self, token: Token, position: usize) -> usize {
        self.pages[token.table as usize + position / PAGE_TOKENS] as usize * PAGE_TOKENS
            + position % PAGE_TOKENS
    }
}
