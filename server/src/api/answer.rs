//! The one stream of events that every protocol's reply is made from.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use keel_engine::{Chunk, Error, Event, Request, Summary, ToolCall};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Server;
use super::error::ApiError;
use super::tally::Tally;
use super::target::Held;

/// An event, with the number of the choice that it belongs to.
pub(super) type Step = Result<(usize, Event), ApiError>;

/// An answer that has begun. Dropping it, as when the client hangs up, cancels the request.
pub(super) struct Answer {
    pub started: Instant,
    pub load_time: Duration,
    choices: usize,
    unfinished: usize,
    first: Option<Step>,
    steps: UnboundedReceiver<Step>,
}

/// Some of an answer, or all of it.
#[derive(Clone, Default)]
pub(super) struct Part {
    pub chunks: Vec<Chunk>,
    pub calls: Vec<ToolCall>,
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
            Event::Chunk(chunk) => self.chunks.push(chunk),
            Event::ToolCall(call) => self.calls.push(call),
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

impl Answer {
    pub(super) async fn start(
        server: &Arc<Server>,
        held: Held,
        mut request: Request,
        choices: usize,
        started: Instant,
    ) -> Result<Self, ApiError> {
        let load_time = started.elapsed();
        request.group = (choices > 1).then(|| fastrand::u64(..));
        let mut tally = Tally::begin(&server.metrics, &held.entry.name, started);
        let (from_engine, mut events) = unbounded_channel();
        let model = held.lease.model.clone();
        let submit = move |index: usize| {
            let mut request = request.clone();
            let sender = from_engine.clone();
            request.sampling.seed = request.sampling.seed.map(|seed| seed.wrapping_add(index as u64));
            model.submit(request, move |event| drop(sender.send(event.map(|event| (index, event)))))
        };
        let tickets =
            server.briefly(move |_| Ok((0..choices).map(submit).collect::<Result<Vec<_>, _>>()?)).await;
        let tickets = tickets.inspect_err(|error| tally.note(Err(error)))?;

        // This task holds the model, so that a client that stops reading holds nothing once its answer is made.
        let (to_client, steps) = unbounded_channel();
        tokio::spawn(async move {
            while let Some(event) =
                tokio::select! { event = events.recv() => event, () = to_client.closed() => None }
            {
                let step = event.map_err(ApiError::from);
                tally.note(step.as_ref().map(|(_, event)| event));
                drop(to_client.send(step));
            }
            drop((tickets, held));
        });
        let mut answer = Self { started, load_time, choices, unfinished: choices, first: None, steps };
        answer.first = Some(Ok(answer.receive().await?));
        Ok(answer)
    }

    async fn receive(&mut self) -> Step {
        self.steps.recv().await.unwrap_or_else(|| Err(Error::Stopped.into()))
    }

    /// Ends after each choice's [`Event::Done`], or after an error, and never otherwise.
    pub(super) async fn next(&mut self) -> Option<Step> {
        let step = match self.first.take() {
            Some(step) => step,
            None if self.unfinished == 0 => return None,
            None => self.receive().await,
        };
        match step {
            Ok((_, Event::Done(_))) => self.unfinished -= 1,
            Ok(_) => {}
            Err(_) => self.unfinished = 0,
        }
        Some(step)
    }

    /// Each choice, whole.
    pub(super) async fn whole(mut self) -> Result<Vec<Part>, ApiError> {
        let mut parts = vec![Part::default(); self.choices];
        while let Some((index, event)) = self.next().await.transpose()? {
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
        let steps =
            futures_util::stream::unfold(self, async |mut answer| Some((answer.next().await?, answer)));
        let body = Body::from_stream(steps.map(move |step| Ok::<_, Infallible>(write(step))));
        ([(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-cache")], body).into_response()
    }
}
