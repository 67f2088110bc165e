//! The one stream of events that every protocol's reply is made from.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use keel_engine::{CallPiece, Chunk, Event, Overflow, PromptToken, Request, Summary, Tokenizer, ToolCall};

use super::backlog::{self, Step};
use super::error::ApiError;
use super::memory::Account;
use super::prepared::Prepared;
use super::tally::Tally;
use super::{Server, lanes};

/// What a token's log-probability takes as JSON values, while a whole reply is written.
const LOGPROB_BYTES: usize = 1024;
const MAX_UNCHARGED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Delivery {
    Whole,
    Streamed,
}

/// An answer that has begun. Dropping it, as when the client hangs up, cancels the request.
pub(super) struct Answer {
    pub started: Instant,
    pub load_time: Duration,
    pub request: Arc<Request>,
    pub tokenizer: Tokenizer,
    pub choices: usize,
    /// The numbers of the choices that have yet to end.
    unfinished: Vec<usize>,
    /// After this long with no event, an empty chunk keeps the connection alive.
    heartbeat: Duration,
    first: VecDeque<Step>,
    steps: backlog::Reader,
    account: Arc<Account>,
}

/// Some of an answer, or all of it.
#[derive(Clone, Default)]
pub(super) struct Part {
    pub prompt: Vec<PromptToken>,
    pub chunks: Vec<Chunk>,
    pub calls: Vec<ToolCall>,
    pub piece: Option<CallPiece>,
    /// Present at the end.
    pub summary: Option<Summary>,
}

impl Part {
    pub(super) fn of(event: Event) -> Self {
        let mut part = Self::default();
        part.add(event);
        part
    }

    fn add(&mut self, event: Event) {
        match event {
            Event::Chunk(chunk) => {
                let is_joined = self.chunks.last_mut().is_some_and(|last| backlog::append(last, &chunk));
                self.chunks.extend((!is_joined).then_some(chunk));
            }
            Event::PromptToken(token) => self.prompt.push(token),
            Event::ToolCall(call) => self.calls.push(call),
            Event::CallPiece(piece) => self.piece = Some(piece),
            Event::Done(summary) => self.summary = Some(summary),
            _ => {}
        }
    }

    pub(super) fn text(&self) -> String {
        self.chunks.iter().map(|chunk| chunk.text.as_str()).collect()
    }

    pub(super) fn thinking(&self) -> String {
        self.chunks.iter().map(|chunk| chunk.thinking.as_str()).collect()
    }
}

/// Refuses a reply that is to be sent whole, if it asks for more log-probabilities than there is memory for.
pub(super) fn require_room_for_whole(prepared: &Prepared, choices: usize) -> Result<(), ApiError> {
    let Prepared { request, held, account, .. } = prepared;
    let (Some(alternatives), Some(mut tokens)) = (request.logprobs, request.max_tokens) else {
        return Ok(());
    };
    if request.overflow == Overflow::Refuse {
        tokens = tokens.min(held.lease.model.context());
    }
    Ok(account.foresee(tokens.saturating_mul(choices * token_bytes(alternatives)))?)
}

fn token_bytes(alternatives: usize) -> usize {
    (1 + alternatives) * LOGPROB_BYTES
}

impl Answer {
    /// Returns with the first token or heartbeat, so that an error before that can still have a status of its own.
    pub(super) async fn start(
        server: &Arc<Server>,
        prepared: Prepared,
        choices: usize,
        started: Instant,
        delivery: Delivery,
    ) -> Result<Self, ApiError> {
        let load_time = started.elapsed();
        let tally = Tally::begin(&server.metrics, &prepared.held.entry.name, started);
        let account = Arc::clone(&prepared.account);
        let (request, tokenizer) = (Arc::clone(&prepared.request), prepared.held.lease.model.tokenizer());
        let (writer, steps) = backlog::open(Arc::clone(&account));
        // This task holds the model, so that a client that stops reading does not once its answer is made.
        tokio::spawn(prepared.run(Arc::clone(server), choices, tally, writer));
        let heartbeat = if let Delivery::Streamed = delivery { server.heartbeat } else { Duration::MAX };
        let unfinished = (0..choices).collect();
        let mut answer = Self {
            started,
            load_time,
            request,
            tokenizer,
            choices,
            unfinished,
            heartbeat,
            first: VecDeque::new(),
            steps,
            account,
        };
        while answer.first.back().is_none_or(|last| matches!(last, Ok((_, Event::Prefill(_))))) {
            let step = answer.wait().await?;
            answer.first.push_back(Ok(step));
        }
        Ok(answer)
    }

    async fn wait(&mut self) -> Step {
        let step = tokio::time::timeout(self.heartbeat, self.steps.next()).await;
        step.unwrap_or_else(|_| Ok((self.unfinished[0], Event::Chunk(Chunk::default()))))
    }

    /// Ends after each choice's [`Event::Done`], or after an error, and never otherwise.
    pub(super) async fn next(&mut self) -> Option<Step> {
        let step = match self.first.pop_front() {
            Some(step) => step,
            None if self.unfinished.is_empty() => return None,
            None => self.wait().await,
        };
        match &step {
            Ok((index, Event::Done(_))) => self.unfinished.retain(|other| other != index),
            Ok(_) => {}
            Err(_) => self.unfinished.clear(),
        }
        Some(step)
    }

    /// Each choice, whole.
    pub(super) async fn whole(mut self) -> Result<Vec<Part>, ApiError> {
        let mut parts = vec![Part::default(); self.choices];
        let mut uncharged = 0;
        while let Some((index, event)) = self.next().await.transpose()? {
            uncharged += match &event {
                Event::Chunk(chunk) if chunk.token.is_some() => token_bytes(chunk.alternatives.len()),
                Event::PromptToken(token) => token_bytes(token.alternatives.len()),
                _ => backlog::heap_bytes(&event),
            };
            // An answer of a usual length is not thrown away because the server has since filled up.
            if uncharged > MAX_UNCHARGED_BYTES {
                self.account.charge(std::mem::take(&mut uncharged))?;
            }
            parts[index].add(event);
        }
        Ok(parts)
    }

    /// Sends what `write` makes of each step, at once.
    pub(super) fn stream(
        self,
        content_type: &'static str,
        mut write: impl FnMut(Step) -> String + Send + 'static,
    ) -> Response {
        let size = self.account.size();
        let steps =
            futures_util::stream::unfold(self, async |mut answer| Some((answer.next().await?, answer)));
        // The first events, the last and a heartbeat may repeat the request.
        let mut is_first = true;
        let body = Body::from_stream(steps.map(move |step| {
            let is_brief = !std::mem::take(&mut is_first)
                && matches!(&step, Ok((_, Event::Chunk(chunk))) if *chunk != Chunk::default());
            Ok::<_, Infallible>(if is_brief { write(step) } else { lanes::aside(size, || write(step)) })
        }));
        ([(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-cache")], body).into_response()
    }
}
