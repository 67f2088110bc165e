//! The caller's hold on a request.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use futures_channel::mpsc::UnboundedReceiver;
use futures_core::{FusedStream, Stream};

use super::{Answer, Engine, Event, Work};
use crate::error::{Error, Result};

/// Keeps a request going. Dropping it cancels the request within one step.
#[must_use = "dropping a ticket cancels its request"]
pub struct Ticket {
    cancelled: Arc<AtomicBool>,
    _engine: Arc<Engine>,
}

impl Ticket {
    /// Has the engine continue `tokens` with `answer`.
    pub(crate) fn submit(engine: &Arc<Engine>, tokens: Vec<u32>, answer: Answer) -> Result<Self> {
        let ticket = Self { cancelled: Arc::clone(&answer.cancelled), _engine: Arc::clone(engine) };
        engine.send(tokens, Work::Answer(Box::new(answer))).map(|()| ticket)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

/// An answer's events, as a blocking iterator. Dropping it cancels the request.
#[must_use = "dropping a generation cancels its request"]
pub struct Generation(EventStream);

impl Generation {
    pub(crate) fn new(events: UnboundedReceiver<Result<Event>>, ticket: Ticket) -> Self {
        Self(EventStream { events, ticket: Some(ticket) })
    }

    /// Waits for the answer's text. Only [`Event::Done`] tells whether it ran out of tokens.
    #[cfg(not(target_family = "wasm"))]
    pub fn into_text(self) -> Result<String> {
        self.map(|event| Ok(event?.text().to_string())).collect()
    }

    /// The events that have come so far. This never waits, so a frame loop can call it in each frame.
    pub fn try_iter(&mut self) -> impl Iterator<Item = Result<Event>> {
        std::iter::from_fn(|| {
            match Pin::new(&mut self.0).poll_next(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(event) => event,
                Poll::Pending => None,
            }
        })
    }

    /// Whether its last event has been taken: [`Event::Done`], or an error.
    pub fn is_finished(&self) -> bool {
        self.0.is_terminated()
    }

    /// The same events for async code, with any runtime.
    pub fn into_stream(self) -> EventStream {
        self.0
    }
}

#[cfg(not(target_family = "wasm"))]
impl Iterator for Generation {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        pollster::block_on(std::future::poll_fn(|task| Pin::new(&mut self.0).poll_next(task)))
    }
}

/// An answer's events, as a `Stream`. Dropping it cancels the request.
#[must_use = "dropping a stream cancels its request"]
pub struct EventStream {
    events: UnboundedReceiver<Result<Event>>,
    /// The last event drops it.
    ticket: Option<Ticket>,
}

impl Stream for EventStream {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.is_terminated() {
            return Poll::Ready(None);
        }
        let event =
            std::task::ready!(Pin::new(&mut self.events).poll_next(task)).unwrap_or(Err(Error::Stopped));
        if matches!(event, Ok(Event::Done(_)) | Err(_)) {
            self.ticket = None;
        }
        Poll::Ready(Some(event))
    }
}

impl FusedStream for EventStream {
    fn is_terminated(&self) -> bool {
        self.ticket.is_none()
    }
}
