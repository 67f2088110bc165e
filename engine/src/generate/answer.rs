//! One answer in progress: samples each prediction, and sends what it adds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keel_core::sample::Sampler;
use keel_core::{Client, Draw, Prediction, Readback, Tile};
use keel_shaders::layout::PAGE_TOKENS;
use web_time::Instant;

use super::contract::cut_short;
use super::outbox::Outbox;
use super::preview::{Preview, Settled};
use super::rules::Rules;
use super::{Chunk, Cuts, Drafted, Event, FinishReason, Opening, Prefill, Request, Summary, scores};
use crate::chat::{AnswerEnds, Ending, Reader, Sorted, TextStream};
use crate::constrain::Constraint;
use crate::conversation::ToolCall;
use crate::error::{Error, Result, quoted};
use crate::tokenizer::Tokenizer;

/// An answer that shifts its context still ends, after this many contexts.
const MAX_CONTEXTS: usize = 10;

/// How much room a request has.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub context: usize,
    /// The context that it has even if other models take its room.
    pub assured: usize,
    /// The context that bounds an answer with no limit of its own. It does not grow with the memory at hand.
    pub unlimited: usize,
}

/// A request's input, ready for the model, and how to read what follows it.
pub(crate) struct Prompt {
    /// As the summary shows them, with one id for all that are an image's.
    pub tokens: Vec<u32>,
    pub tiles: Vec<Tile>,
    pub truncated: usize,
    pub reader: Reader,
    pub ends: AnswerEnds,
    pub opening: Option<Opening>,
    pub rules: Arc<Rules>,
    pub cuts: Cuts,
}

pub(crate) struct Answer {
    tokenizer: Arc<Tokenizer>,
    sampler: Sampler,
    stream: TextStream,
    reader: Reader,
    ends: AnswerEnds,
    /// It holds from the end of the thinking.
    constraint: Option<Constraint>,
    /// Present while the model may still think before the constraint.
    opening: Option<Opening>,
    rules: Arc<Rules>,
    /// The answer's text, if the contract covers it.
    written: String,
    /// Holds for the rest of a strict tool's call.
    call_constraint: Option<Constraint>,
    /// How many calls have been looked at for that.
    calls_begun: usize,
    /// Tokens that come next, whatever the model predicts.
    dictated: VecDeque<u32>,
    preview: Option<Preview>,
    outbox: Outbox,
    pub(super) cancelled: Arc<AtomicBool>,
    /// The prompt and all of the answer so far.
    tokens: Vec<u32>,
    prompt_tokens: usize,
    pub(super) tiles: Vec<Tile>,
    /// Absent until the prompt's turn comes.
    cached_tokens: Option<usize>,
    thinking_tokens: usize,
    max_thinking_tokens: usize,
    truncated: usize,
    truncated_messages: usize,
    /// The length of `tokens` at which to stop.
    longest: usize,
    context: usize,
    assured: usize,
    cuts: Cuts,
    shifted: Option<Vec<u32>>,
    logprobs: Option<usize>,
    /// How many of the prompt's tokens have been reported, if they are to be.
    scored: Option<usize>,
    token_ids: bool,
    ignore_end: bool,
    reuse_prefix: bool,
    max_draft: usize,
    drafted: Drafted,
    group: Option<u64>,
    asked: Instant,
    first_token: Option<Instant>,
}

impl Answer {
    pub(crate) fn new(
        request: Request,
        Prompt { tokens, tiles, truncated, reader, ends, opening, rules, cuts }: Prompt,
        tokenizer: Arc<Tokenizer>,
        Extent { context, assured, unlimited }: Extent,
        sink: impl FnMut(Result<Event>) + Send + 'static,
    ) -> Self {
        let wanted = request.max_tokens.unwrap_or(unlimited * MAX_CONTEXTS).min(context * MAX_CONTEXTS);
        let cancelled = Arc::<AtomicBool>::default();
        Self {
            sampler: Sampler::new(request.sampling, fastrand::u64(..), Arc::clone(&tokenizer) as _),
            stream: TextStream::new(request.stop),
            reader,
            ends,
            constraint: rules.constraint.clone(),
            opening,
            rules,
            written: String::new(),
            call_constraint: None,
            calls_begun: 0,
            dictated: VecDeque::new(),
            preview: request.previews.then(Preview::default),
            outbox: Outbox::new(Box::new(sink), Arc::clone(&cancelled)),
            cancelled,
            prompt_tokens: tokens.len(),
            cached_tokens: None,
            thinking_tokens: 0,
            max_thinking_tokens: request.max_thinking_tokens.unwrap_or(usize::MAX),
            truncated,
            truncated_messages: cuts.dropped_messages,
            longest: tokens.len() + wanted,
            tokens,
            tiles,
            context,
            assured,
            cuts,
            shifted: None,
            logprobs: request.logprobs,
            scored: (request.score_prompt && request.logprobs.is_some()).then_some(0),
            token_ids: request.token_ids,
            ignore_end: request.ignore_end,
            reuse_prefix: request.reuse_prefix,
            max_draft: if request.speculate { request.max_draft_tokens.unwrap_or(usize::MAX) } else { 0 },
            drafted: Drafted::default(),
            group: request.group,
            asked: Instant::now(),
            first_token: None,
            tokenizer,
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.outbox.send(Err(error));
    }

    fn choose(&mut self, window: &[u32], prediction: &Prediction) -> Result<u32> {
        if let Some(token) = self.dictated.pop_front() {
            return Ok(token);
        }
        if self.reader.is_thinking() {
            self.opening = None;
            let token = self.sampler.sample(prediction, window);
            // Under a constraint an answer is still owed, so the end of the turn only ends the thinking.
            let is_owed = self.constraint.is_some() && self.ends.has(token);
            if is_owed || self.thinking_tokens >= self.max_thinking_tokens {
                self.dictated = self.tokenizer.encode(self.reader.closing_tag(), true).into();
            }
            return Ok(self.dictated.pop_front().unwrap_or(token));
        }
        let is_in_call = self.constraint.is_none();
        let constraint = self.constraint.as_mut().or(self.call_constraint.as_mut());
        // The reader has yet to see a whole tag while that may be the start of a stop string.
        let Some(constraint) = constraint.filter(|_| !self.opening.as_ref().is_some_and(Opening::is_whole))
        else {
            return Ok(self.sampler.sample(prediction, window));
        };
        let (allowed, ends, opening) = (constraint.allowed()?, &self.ends, self.opening.as_ref());
        if allowed.end && is_in_call {
            self.call_constraint = None;
            return Ok(self.sampler.sample(prediction, window));
        }
        let follows = |token| {
            opening.is_none_or(|opening| !opening.is_committed)
                && if ends.has(token) { allowed.end } else { allowed.has(token) }
        };
        let opens = |token| opening.is_some_and(|opening| opening.goes_on_with(self.tokenizer.piece(token)));
        let token = self.sampler.sample_among(prediction, window, |token| follows(token) || opens(token));
        let token = token.ok_or_else(|| {
            Error::Invalid("the model has no token that the schema or the grammar allows next".into())
        })?;
        let follows = follows(token);
        if follows && !ends.has(token) {
            constraint.take(token)?;
        }
        self.opening.take_if(|opening| !opening.take(self.tokenizer.piece(token), follows));
        if self.opening.as_ref().is_some_and(Opening::is_whole) {
            self.constraint = self.rules.constraint.clone();
        }
        Ok(token)
    }

    /// The prompt's last token is always computed, and only whole pages are kept.
    fn prefill(&self) -> Prefill {
        let cached_tokens = self.cached_tokens.unwrap_or(0);
        let kept = (self.prompt_tokens - 1) / PAGE_TOKENS * PAGE_TOKENS;
        Prefill { tokens: self.prompt_tokens, cached_tokens, cache_write_tokens: kept - cached_tokens }
    }

    /// Begins only once the model has named the tool, so that no call is made of what was not to be one.
    fn constrain_strict_call(&mut self) {
        self.call_constraint.take_if(|constraint| constraint.is_complete());
        if !self.rules.strict_calls.is_empty()
            && self.calls_begun <= self.reader.calls
            && !self.stream.holds_text()
            && let Some((tool, arguments)) = self.reader.begun_call()
        {
            self.calls_begun = self.reader.calls + 1;
            // If it cannot catch up, the contract still checks the call.
            let rest = self.rules.strict_calls.get(&tool.name).cloned();
            self.call_constraint = rest
                .and_then(|mut rest| rest.take_text(arguments).is_ok().then_some(rest))
                .filter(|rest| !rest.is_complete());
        }
    }

    /// Reads the last text, which a stop string followed. That may not leave a strict tool's call unfinished.
    fn read_until_stop(&mut self, text: &str) -> Result<Sorted> {
        let mut sorted = self.reader.push(text, Ending::Open);
        let is_in_strict_call = self.reader.begun_call().is_some_and(|(tool, _)| tool.strict);
        let rest = self.reader.push("", Ending::Whole);
        if is_in_strict_call && rest.calls.is_empty() && !self.reader.has_all_calls() {
            return Err(cut_short(self.stream.matched.as_deref().unwrap_or_default()));
        }
        sorted.thinking += &rest.thinking;
        sorted.content += &rest.content;
        sorted.calls.extend(rest.calls);
        Ok(sorted)
    }

    /// Sends the prompt's next token, of which `logits` are the prediction.
    fn send_prompt_token(&mut self, logits: Option<&[f32]>) {
        let (Some(at), Some(count)) = (self.scored, self.logprobs) else { return };
        self.scored = Some(at + 1);
        let token = scores::prompt_token(self.tokens[at], logits, count, &self.tokenizer);
        self.outbox.send(Ok(Event::PromptToken(token)));
    }

    /// Sends the last event. An answer that has stopped must first pass for all that the contract covers.
    fn finish(&mut self, reason: FinishReason, first_token: Instant) -> Result<()> {
        let summary = Summary {
            reason,
            stop: self.stream.matched.take(),
            tokens: std::mem::take(&mut self.tokens),
            prompt_tokens: self.prompt_tokens,
            prefill: self.prefill(),
            drafted: self.drafted,
            thinking_tokens: self.thinking_tokens,
            truncated_tokens: self.truncated,
            truncated_messages: self.truncated_messages,
            prompt_time: first_token - self.asked,
            answer_time: first_token.elapsed(),
        };
        if summary.reason != FinishReason::Stop || !self.rules.contract.covers_text() {
            self.outbox.send(Ok(Event::Done(summary)));
            return Ok(());
        }
        let rules = Arc::clone(&self.rules);
        let written = std::mem::take(&mut self.written);
        let calls = self.reader.calls;
        self.outbox.send_checked(move || {
            rules.contract.check_text(&written, calls, summary.stop.as_deref()).map(|()| Event::Done(summary))
        })
    }

    /// Sends what `token` adds to the answer, after which there is no room if it is `full`. Gives why it ends, if it does.
    fn send(&mut self, token: u32, logits: &[f32], full: bool) -> Result<Option<FinishReason>> {
        let piece = self.tokenizer.piece(token);
        let is_control = self.tokenizer.is_control(token);
        let is_stop = is_control && self.stream.is_stop(piece);
        let ended = (self.ends.has(token) && !self.ignore_end) || is_stop;
        let complete = self.constraint.as_ref().is_some_and(Constraint::is_complete);

        let is_text = !ended && (!is_control || self.reader.needs(piece));
        if !is_text && !is_stop {
            self.stream.push_unseen(piece);
        }
        let released = self.stream.push(if is_text { piece } else { &[] }, ended || complete || full);
        let ending = match (ended || complete || released.stopped, full) {
            (true, _) => Ending::Whole,
            (false, true) => Ending::Cut,
            (false, false) => Ending::Open,
        };
        let was_thinking = self.reader.is_thinking();
        let mut sorted = if released.stopped {
            self.read_until_stop(&released.text)?
        } else {
            self.reader.push(&released.text, ending)
        };
        self.thinking_tokens +=
            usize::from(was_thinking || self.reader.is_thinking() || !sorted.thinking.is_empty());
        if was_thinking && !self.reader.is_thinking() {
            self.dictated.clear();
            if self.constraint.is_some() {
                self.reader.begin_afresh(&mut sorted);
            }
        }
        let mut is_retracted = false;
        match self.preview.as_mut().and_then(|preview| preview.settle(&mut sorted, &self.reader, ending)) {
            Some(Settled::Whole(call)) => self.send_call(call)?,
            Some(Settled::Retracted(piece)) => {
                let violation =
                    format!("its call of the tool {} is malformed; ask again", quoted(&piece.name));
                let is_promised = self.rules.contract.covers_call(&piece.name) && ending != Ending::Cut;
                self.outbox.send(Ok(Event::CallPiece(piece)));
                if is_promised {
                    return Err(Error::Violation(violation));
                }
                is_retracted = true;
            }
            None => {}
        }
        if self.rules.contract.covers_text() {
            self.written += &sorted.content;
        }

        let mut chunk = Chunk { text: sorted.content, thinking: sorted.thinking, ..Chunk::default() };
        if let Some(count) = self.logprobs.filter(|_| !ended || self.scored.is_some()) {
            let (own, alternatives) = scores::score(token, logits, count, &self.tokenizer);
            (chunk.token, chunk.alternatives) = (Some(own), alternatives);
        }
        chunk.ids.extend(self.token_ids.then_some(token));
        if chunk != Chunk::default() {
            chunk.truncated_messages = self.truncated_messages;
            self.outbox.send(Ok(Event::Chunk(chunk)));
        }
        sorted.calls.into_iter().try_for_each(|call| self.send_call(call))?;

        if ending == Ending::Whole || self.reader.has_all_calls() || (is_retracted && !full) {
            return Ok(Some(FinishReason::Stop));
        }
        if let Some(piece) = self.preview.as_mut().and_then(|preview| preview.next_piece(&self.reader)) {
            self.outbox.send(Ok(Event::CallPiece(piece)));
        }
        self.constrain_strict_call();
        Ok(full.then_some(FinishReason::Length))
    }

    fn send_call(&mut self, call: ToolCall) -> Result<()> {
        if !self.rules.contract.covers_call(&call.name) {
            self.outbox.send(Ok(Event::ToolCall(call)));
            return Ok(());
        }
        let rules = Arc::clone(&self.rules);
        self.outbox.send_checked(move || rules.contract.check_call(&call).map(|()| Event::ToolCall(call)))
    }
}

impl Client for Answer {
    fn readback(&self) -> Readback {
        if self.logprobs.is_some() || self.constraint.is_some() || self.call_constraint.is_some() {
            Readback::Logits
        } else {
            self.sampler.readback()
        }
    }

    fn draw(&self, ahead: usize) -> Option<Draw> {
        let is_free = self.constraint.is_none() && self.call_constraint.is_none();
        self.sampler.draw_ahead(ahead).filter(|_| is_free && self.tokens.len() + ahead + 1 < self.longest)
    }

    fn run_out(&mut self, tokens: usize, room: usize) {
        self.fail(Error::OutOfMemory { tokens, room });
    }

    fn assured_context(&self) -> usize {
        self.assured
    }

    fn group(&self) -> Option<u64> {
        self.group
    }

    fn max_draft(&self) -> usize {
        self.max_draft.min((self.longest - self.tokens.len()).saturating_sub(1))
    }

    fn count_drafted(&mut self, checked: usize, kept: usize) {
        self.drafted.tokens += checked;
        self.drafted.accepted_tokens += kept;
    }

    fn reuses_prefixes(&self) -> bool {
        self.reuse_prefix
    }

    fn resume(&mut self, cached: usize) {
        match self.cached_tokens {
            // A prompt that is computed again has saved only what it never had to compute.
            Some(earlier) if self.first_token.is_none() => self.cached_tokens = Some(earlier.min(cached)),
            Some(_) => {}
            None => {
                self.cached_tokens = Some(cached);
                if self.preview.is_some() {
                    self.outbox.send(Ok(Event::Prefill(self.prefill())));
                }
                self.send_prompt_token(None);
            }
        }
    }

    fn next_scored(&self) -> Option<usize> {
        self.scored
            .map(|count| count.max(1))
            .filter(|count| *count < self.prompt_tokens)
            .map(|count| count - 1)
    }

    fn score(&mut self, _: &[u32], prediction: Prediction) {
        self.send_prompt_token(Some(&prediction.logits));
    }

    fn advance(&mut self, window: &[u32], prediction: Prediction) -> Option<u32> {
        if self.longest == self.prompt_tokens {
            self.finish(FinishReason::Length, Instant::now()).unwrap_or_else(|error| self.fail(error));
            return None;
        }
        let token = self.choose(window, &prediction).map_err(|error| self.fail(error)).ok()?;
        let first_token = *self.first_token.get_or_insert_with(Instant::now);
        self.tokens.push(token);
        let wanted = self.longest - self.tokens.len();
        let is_crowded = window.len() + 1 >= self.context;
        let written = self.tokens.len() - self.prompt_tokens;
        let make_room = || self.cuts.make_room(&[window, &[token]].concat(), written, wanted);
        let shifted = (is_crowded && wanted > 0).then(make_room).flatten();
        let full = wanted == 0 || (is_crowded && shifted.is_none());
        let sent = self.send(token, &prediction.logits, full).map_err(|error| self.fail(error)).ok()?;
        let Some(reason) = sent else {
            let Some(shifted) = shifted else { return Some(token) };
            self.truncated += window.len() + 1 - shifted.len();
            self.truncated_messages = self.cuts.dropped_messages;
            self.shifted = Some(shifted);
            return None;
        };
        self.finish(reason, first_token).unwrap_or_else(|error| self.fail(error));
        None
    }

    fn sequel(&mut self) -> Option<Vec<u32>> {
        self.shifted.take()
    }
}
