//! One answer in progress: samples each prediction, and sends what it adds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::{Chunk, Event, FinishReason, Overflow, Request, Summary, TokenLogprob};
use crate::error::{Error, Result};
use crate::graph::{Prediction, Wants};
use crate::sample::{Constraint, LogSoftmax, Sampler};
use crate::schedule::Client;
use crate::text::{Reader, TextStream, Tokenizer};

/// An answer that shifts its context still ends, after this many contexts.
const MOST_CONTEXTS: usize = 10;

/// A request's input, ready for the model, and how to read what follows it.
pub(crate) struct Prompt {
    pub tokens: Vec<u32>,
    pub truncated: usize,
    pub reader: Reader,
    pub constraint: Option<Constraint>,
}

pub(crate) struct Answer {
    tokenizer: Arc<Tokenizer>,
    sampler: Sampler,
    stream: TextStream,
    reader: Reader,
    /// It holds from the end of the thinking.
    constraint: Option<Constraint>,
    /// Tokens that come next, whatever the model predicts.
    dictated: VecDeque<u32>,
    sink: Box<dyn FnMut(Result<Event>) + Send>,
    pub(super) cancelled: Arc<AtomicBool>,
    /// The prompt and all of the answer so far.
    tokens: Vec<u32>,
    prompt_tokens: usize,
    truncated: usize,
    /// The length of `tokens` at which to stop.
    longest: usize,
    context: usize,
    /// How many leading tokens outlast a shift of the context.
    kept: usize,
    shifted: Option<Vec<u32>>,
    most_calls: usize,
    logprobs: Option<usize>,
    ignore_end: bool,
    reuse_prefix: bool,
    speculate: bool,
    asked: Instant,
    first_token: Option<Instant>,
}

impl Answer {
    pub(crate) fn new(
        request: Request,
        Prompt { tokens, truncated, reader, constraint }: Prompt,
        tokenizer: Arc<Tokenizer>,
        context: usize,
        sink: impl FnMut(Result<Event>) + Send + 'static,
    ) -> Self {
        // JSON that has lost its beginning is not worth finishing.
        let shifts = matches!(request.overflow, Overflow::Shift { .. }) && constraint.is_none();
        let room = if shifts { context * MOST_CONTEXTS } else { context - tokens.len() };
        Self {
            sampler: Sampler::new(request.sampling),
            stream: TextStream::new(request.stop),
            reader,
            constraint,
            dictated: VecDeque::new(),
            sink: Box::new(sink),
            cancelled: Arc::default(),
            prompt_tokens: tokens.len(),
            truncated,
            longest: tokens.len() + request.max_tokens.unwrap_or(room).min(room),
            tokens,
            context,
            kept: request.overflow.kept(tokenizer.leading_token().is_some(), context),
            shifted: None,
            most_calls: if request.parallel_tool_calls { usize::MAX } else { 1 },
            logprobs: request.logprobs,
            ignore_end: request.ignore_end,
            reuse_prefix: request.reuse_prefix,
            speculate: request.speculate,
            asked: Instant::now(),
            first_token: None,
            tokenizer,
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    pub(super) fn fail(&mut self, error: Error) {
        (self.sink)(Err(error));
    }

    fn choose(&mut self, window: &[u32], prediction: &Prediction) -> Result<u32> {
        if let Some(token) = self.dictated.pop_front() {
            return Ok(token);
        }
        let (tokenizer, room) = (&self.tokenizer, self.longest - self.tokens.len());
        let Some(constraint) = &mut self.constraint else {
            return Ok(self.sampler.sample(prediction, window));
        };
        if self.reader.is_thinking() {
            // An answer is still owed, so the end of the turn or of most of the room only ends the thinking.
            let token = self.sampler.sample(prediction, window);
            if tokenizer.ends_turn(token) || room <= (self.longest - self.prompt_tokens) / 8 {
                self.dictated = tokenizer.encode(self.reader.closing_tag(), true).into();
            }
            return Ok(self.dictated.pop_front().unwrap_or(token));
        }
        let allowed = constraint.allowed()?;
        let is_allowed = |token| allowed.has(token) || (allowed.end && tokenizer.ends_turn(token));
        match self.sampler.sample_among(prediction, window, is_allowed) {
            Some(token) if tokenizer.ends_turn(token) => Ok(token),
            Some(token) => constraint.take(token, room),
            None => Err(Error::Invalid("the model has no token that the JSON Schema allows next".into())),
        }
    }

    /// Sends what `token` adds to the answer. Gives why the answer ends, if it does.
    fn send(&mut self, token: u32, logits: &[f32]) -> Option<FinishReason> {
        let (piece, is_control) = (self.tokenizer.piece(token), self.tokenizer.is_control(token));
        let ended = (self.tokenizer.ends_turn(token) && !self.ignore_end)
            || (is_control && self.stream.is_stop(piece));
        let complete = self.constraint.as_ref().is_some_and(Constraint::is_complete);
        let full = self.tokens.len() >= self.longest;

        let is_text = !ended && (!is_control || self.reader.needs(piece));
        let released = self.stream.push(if is_text { piece } else { &[] }, ended || complete || full);
        let stopped = ended || complete || released.stopped;
        let (was_thinking, earlier_calls) = (self.reader.is_thinking(), self.reader.calls);
        let mut sorted = self.reader.push(&released.text, stopped || full);
        if was_thinking && !self.reader.is_thinking() && self.constraint.is_some() {
            self.reader.begin_afresh(&mut sorted);
            self.dictated.clear();
        }

        let mut chunk = Chunk { text: sorted.content, thinking: sorted.thinking, ..Chunk::default() };
        if let Some(count) = self.logprobs.filter(|_| !ended) {
            let softmax = LogSoftmax::new(logits);
            let describe =
                |id| TokenLogprob { id, bytes: self.tokenizer.piece(id).into(), logprob: softmax.of(id) };
            (chunk.token, chunk.alternatives) =
                (Some(describe(token)), softmax.likeliest(count).map(describe).collect());
        }
        if chunk != Chunk::default() {
            (self.sink)(Ok(Event::Chunk(chunk)));
        }
        for call in sorted.calls.into_iter().take(self.most_calls - earlier_calls) {
            (self.sink)(Ok(Event::ToolCall(call)));
        }

        let hurried = self.constraint.as_ref().is_some_and(|constraint| constraint.was_hurried);
        match (stopped || self.reader.calls >= self.most_calls, full) {
            (true, _) if !hurried => Some(FinishReason::Stop),
            (false, false) => None,
            _ => Some(FinishReason::Length),
        }
    }
}

impl Client for Answer {
    fn wants(&self) -> Wants {
        if self.logprobs.is_some() || self.constraint.is_some() {
            Wants::Logits
        } else {
            self.sampler.wants()
        }
    }

    fn speculates(&self) -> bool {
        self.speculate
    }

    fn reuses_prefixes(&self) -> bool {
        self.reuse_prefix
    }

    fn advance(&mut self, window: &[u32], prediction: Prediction) -> Option<u32> {
        let token = self.choose(window, &prediction).map_err(|error| self.fail(error)).ok()?;
        let first_token = *self.first_token.get_or_insert_with(Instant::now);
        self.tokens.push(token);
        let Some(reason) = self.send(token, &prediction.logits) else {
            if window.len() + 1 < self.context {
                return Some(token);
            }
            let dropped = (window.len() - self.kept).div_ceil(2);
            self.truncated += dropped;
            self.shifted = Some([&window[..self.kept], &window[self.kept + dropped..], &[token]].concat());
            return None;
        };
        (self.sink)(Ok(Event::Done(Summary {
            reason,
            stop: self.stream.matched.take(),
            tokens: std::mem::take(&mut self.tokens),
            prompt_tokens: self.prompt_tokens,
            truncated_tokens: self.truncated,
            prompt_time: first_token - self.asked,
            answer_time: first_token.elapsed(),
        })));
        None
    }

    fn sequel(&mut self) -> Option<Vec<u32>> {
        self.shifted.take()
    }
}
