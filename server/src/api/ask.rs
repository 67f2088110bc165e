//! The one path from a request, in any protocol, to its stream of events.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use futures_util::Stream;
use keel_engine::{Chunk, Error, Event, Input, Message, Request, Summary, Ticket};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::spawn_blocking;

use super::Server;
use super::error::ApiError;
use super::options::Options;
use crate::pool::{KeepAlive, Lease};
use crate::store::{Entry, Name};

const MOST_ALTERNATIVES: usize = 20;

/// Which model to ask, and how.
#[derive(Default)]
pub(super) struct Ask {
    pub model: String,
    pub options: Options,
    pub keep_alive: Option<KeepAlive>,
    pub logprobs: bool,
    pub top_logprobs: usize,
}

pub(super) enum Prompt {
    Chat(Vec<Message>),
    /// One turn, after the tokens of earlier ones. A model with no template gets it bare.
    Turn {
        system: String,
        text: String,
        history: Vec<u32>,
    },
    Raw(String),
}

/// An answer that has begun. Dropping it, as when the client hangs up, cancels the request.
pub(super) struct Answer {
    pub started: Instant,
    pub load_time: Duration,
    first: Option<Event>,
    events: UnboundedReceiver<Result<Event, Error>>,
    _ticket: Ticket,
    _lease: Lease,
}

/// A whole answer, for a client that does not stream.
pub(super) struct Whole {
    pub chunks: Vec<Chunk>,
    pub summary: Summary,
}

impl Ask {
    pub(super) fn entry(&self, server: &Server) -> Result<Entry, ApiError> {
        if self.model.is_empty() {
            return Err(ApiError::bad_request("model is required"));
        }
        let name = Name::parse(&self.model).ok_or_else(|| ApiError::bad_request("invalid model name"))?;
        let absent = || ApiError::new(StatusCode::NOT_FOUND, format!("model '{}' not found", self.model));
        server.catalog.find(&name)?.ok_or_else(absent)
    }

    pub(super) async fn load(&self, server: &Server) -> Result<Lease, ApiError> {
        let options = self.options.for_loading(&server.pool.defaults);
        Ok(server.pool.lease(self.entry(server)?, options, self.keep_alive).await?)
    }

    /// Returns with the first event, so that an error before it can still have a status of its own.
    pub(super) async fn answer(self, server: &Server, prompt: Prompt) -> Result<Answer, ApiError> {
        if self.top_logprobs > MOST_ALTERNATIVES {
            return Err(ApiError::bad_request(format!(
                "top_logprobs must be between 0 and {MOST_ALTERNATIVES}"
            )));
        }
        let started = Instant::now();
        let lease = self.load(server).await?;
        let load_time = started.elapsed();

        let mut request = prompt.into_request(lease.model.info().has_template);
        request.logprobs = self.logprobs.then_some(self.top_logprobs);
        self.options.apply(&mut request);
        let ((sender, events), model) = (unbounded_channel(), lease.model.clone());
        // Tokenizing a long prompt would hold up other connections.
        let submitted = spawn_blocking(move || model.submit(request, move |event| drop(sender.send(event))));
        let ticket = submitted.await.unwrap_or(Err(Error::Stopped))?;

        let mut answer = Answer { started, load_time, first: None, events, _ticket: ticket, _lease: lease };
        answer.first = Some(answer.next().await?);
        Ok(answer)
    }
}

impl Prompt {
    fn into_request(self, has_template: bool) -> Request {
        match self {
            Self::Chat(messages) => Request::chat(messages),
            Self::Raw(text) => Request::text(text),
            Self::Turn { system, text, history } => {
                let system = Some(system).filter(|system| !system.is_empty()).map(Message::system);
                let mut request = Request::new(match system {
                    None if !has_template => Input::Text(text),
                    _ => Input::Chat(system.into_iter().chain([Message::user(text)]).collect()),
                });
                request.history = history;
                request
            }
        }
    }
}

impl Answer {
    async fn next(&mut self) -> Result<Event, ApiError> {
        match self.first.take() {
            Some(event) => Ok(event),
            None => Ok(self.events.recv().await.unwrap_or(Err(Error::Stopped))?),
        }
    }

    pub(super) async fn whole(mut self) -> Result<Whole, ApiError> {
        let mut chunks = Vec::new();
        loop {
            match self.next().await? {
                Event::Done(summary) => return Ok(Whole { chunks, summary }),
                Event::Chunk(chunk) => chunks.push(chunk),
                _ => {}
            }
        }
    }

    /// Ends after [`Event::Done`] or an error, and never without one.
    pub(super) fn stream(self) -> impl Stream<Item = Result<Event, ApiError>> {
        futures_util::stream::unfold(Some(self), async |answer| {
            let mut answer = answer?;
            let event = answer.next().await;
            let goes_on = !matches!(event, Ok(Event::Done(_)) | Err(_));
            Some((event, goes_on.then_some(answer)))
        })
    }
}
