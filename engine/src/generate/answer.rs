//! One answer in progress: samples each prediction, and sends the text.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::{Chunk, Event, FinishReason, Request, Summary, TokenLogprob};
use crate::error::{Error, Result};
use crate::graph::{Prediction, Wants};
use crate::sample::{LogSoftmax, Sampler};
use crate::schedule::Client;
use crate::text::{TextStream, Tokenizer};

pub(crate) struct Answer {
    tokenizer: Arc<Tokenizer>,
    sampler: Sampler,
    stream: TextStream,
    sink: Box<dyn FnMut(Result<Event>) + Send>,
    pub(super) cancelled: Arc<AtomicBool>,
    prompt_tokens: usize,
    /// The length of prompt and answer together at which to stop.
    longest: usize,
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
        tokenizer: Arc<Tokenizer>,
        prompt_tokens: usize,
        context: usize,
        sink: impl FnMut(Result<Event>) + Send + 'static,
    ) -> Self {
        Self {
            tokenizer,
            sampler: Sampler::new(request.sampling),
            stream: TextStream::new(request.stop),
            sink: Box::new(sink),
            cancelled: Arc::default(),
            prompt_tokens,
            longest: prompt_tokens.saturating_add(request.max_tokens.unwrap_or(usize::MAX)).min(context),
            logprobs: request.logprobs,
            ignore_end: request.ignore_end,
            reuse_prefix: request.reuse_prefix,
            speculate: request.speculate,
            asked: Instant::now(),
            first_token: None,
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    pub(super) fn fail(&mut self, error: Error) {
        (self.sink)(Err(error));
    }
}

impl Client for Answer {
    fn wants(&self) -> Wants {
        if self.logprobs.is_some() || !self.sampler.takes_the_best() { Wants::Logits } else { Wants::Best }
    }

    fn speculates(&self) -> bool {
        self.speculate
    }

    fn reuses_prefixes(&self) -> bool {
        self.reuse_prefix
    }

    fn advance(&mut self, tokens: &[u32], Prediction { best, logits, .. }: Prediction) -> Option<u32> {
        let token = if self.sampler.takes_the_best() { best } else { self.sampler.sample(&logits, tokens) };
        let first_token = *self.first_token.get_or_insert_with(Instant::now);
        let (piece, is_control) = (self.tokenizer.piece(token), self.tokenizer.is_control(token));
        let ended = (self.tokenizer.ends_turn(token) && !self.ignore_end)
            || (is_control && self.stream.is_stop(piece));
        let full = tokens.len() + 1 >= self.longest;

        let released = self.stream.push(if ended || is_control { &[] } else { piece }, ended || full);
        let mut chunk = Chunk { text: released.text, ..Chunk::default() };
        if let Some(count) = self.logprobs.filter(|_| !ended) {
            let softmax = LogSoftmax::new(&logits);
            let describe =
                |id| TokenLogprob { id, bytes: self.tokenizer.piece(id).into(), logprob: softmax.of(id) };
            (chunk.token, chunk.alternatives) =
                (Some(describe(token)), softmax.likeliest(count).map(describe).collect());
        }
        if chunk != Chunk::default() {
            (self.sink)(Ok(Event::Chunk(chunk)));
        }

        let reason = match (ended || released.stopped, full) {
            (true, _) => FinishReason::Stop,
            (false, true) => FinishReason::Length,
            (false, false) => return Some(token),
        };
        (self.sink)(Ok(Event::Done(Summary {
            reason,
            tokens: [tokens, &[token]].concat(),
            prompt_tokens: self.prompt_tokens,
            prompt_time: first_token - self.asked,
            answer_time: first_token.elapsed(),
        })));
        None
    }
}
