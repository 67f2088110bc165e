//! What the engine computes a sequence for: an answer, one vector, or the logits at its positions.

use std::ops::Range;
use std::sync::mpsc::SyncSender;

use futures_channel::mpsc::UnboundedSender;
use keel_core::{Client, Draw, Prediction, Readback, Tile};

use super::Answer;
use crate::error::{Error, Result};

pub(crate) enum Work {
    Answer(Box<Answer>),
    /// The model's result for the whole sequence, whose second text starts at `second`.
    Vector {
        second: Option<usize>,
        result: UnboundedSender<Result<Vec<f32>>>,
    },
    /// The logits at each of these positions, which end with the sequence. The engine waits for their reader.
    Logits {
        positions: Range<usize>,
        rows: SyncSender<Result<Vec<f32>>>,
    },
}

impl Work {
    pub(super) fn is_cancelled(&self) -> bool {
        match self {
            Self::Answer(answer) => answer.is_cancelled(),
            Self::Vector { result, .. } => result.is_closed(),
            Self::Logits { .. } => false,
        }
    }

    pub(super) fn fail(&mut self, error: Error) {
        match self {
            Self::Answer(answer) => answer.fail(error),
            Self::Vector { result, .. } => drop(result.unbounded_send(Err(error))),
            Self::Logits { rows, .. } => drop(rows.send(Err(error))),
        }
    }
}

impl Client for Work {
    fn readback(&self) -> Readback {
        if let Self::Answer(answer) = self { answer.readback() } else { Readback::Logits }
    }

    fn reuses_prefixes(&self) -> bool {
        matches!(self, Self::Answer(answer) if answer.reuses_prefixes())
    }

    fn resume(&mut self, cached: usize) {
        if let Self::Answer(answer) = self {
            answer.resume(cached);
        }
    }

    fn max_draft(&self) -> usize {
        if let Self::Answer(answer) = self { answer.max_draft() } else { 0 }
    }

    fn count_drafted(&mut self, checked: usize, kept: usize) {
        if let Self::Answer(answer) = self {
            answer.count_drafted(checked, kept);
        }
    }

    fn draw(&self, ahead: usize) -> Option<Draw> {
        if let Self::Answer(answer) = self { answer.draw(ahead) } else { None }
    }

    fn run_out(&mut self, tokens: usize, room: usize) {
        self.fail(Error::OutOfMemory { tokens, room });
    }

    fn group(&self) -> Option<u64> {
        if let Self::Answer(answer) = self { answer.group() } else { None }
    }

    fn assured_context(&self) -> usize {
        if let Self::Answer(answer) = self { answer.assured_context() } else { 0 }
    }

    fn tiles(&self) -> &[Tile] {
        if let Self::Answer(answer) = self { &answer.tiles } else { &[] }
    }

    fn cannot_see(&mut self, cause: &str) {
        self.fail(Error::Device { causes: vec![cause.into()] });
    }

    fn second_segment(&self) -> Option<usize> {
        if let Self::Vector { second, .. } = self { *second } else { None }
    }

    fn sequel(&mut self) -> Option<Vec<u32>> {
        if let Self::Answer(answer) = self { answer.sequel() } else { None }
    }

    fn next_scored(&self) -> Option<usize> {
        match self {
            Self::Answer(answer) => answer.next_scored(),
            Self::Vector { .. } => None,
            Self::Logits { positions, .. } => (positions.len() > 1).then_some(positions.start),
        }
    }

    fn score(&mut self, tokens: &[u32], prediction: Prediction) {
        match self {
            Self::Answer(answer) => answer.score(tokens, prediction),
            Self::Vector { .. } => {}
            Self::Logits { positions, rows } => {
                positions.start += 1;
                drop(rows.send(Ok(prediction.logits)));
            }
        }
    }

    fn advance(&mut self, tokens: &[u32], prediction: Prediction) -> Option<u32> {
        match self {
            Self::Answer(answer) => answer.advance(tokens, prediction),
            Self::Vector { result, .. } => result.unbounded_send(Ok(prediction.logits)).ok().and(None),
            Self::Logits { rows, .. } => rows.send(Ok(prediction.logits)).ok().and(None),
        }
    }
}
