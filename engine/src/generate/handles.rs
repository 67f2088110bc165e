//! The caller's hold on a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;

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
pub struct Generation {
    events: Receiver<Result<Event>>,
    /// The last event drops it.
    ticket: Option<Ticket>,
}

impl Generation {
    pub(crate) fn new(events: Receiver<Result<Event>>, ticket: Ticket) -> Self {
        Self { events, ticket: Some(ticket) }
    }

    /// Waits for the answer's text. Only [`Event::Done`] tells whether it ran out of tokens.
    pub fn into_text(self) -> Result<String> {
        self.map(|event| Ok(event?.text().to_string())).collect()
    }
}

impl Iterator for Generation {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        self.ticket.as_ref()?;
        let event = self.events.recv().unwrap_or(Err(Error::Stopped));
        if matches!(event, Ok(Event::Done(_)) | Err(_)) {
            self.ticket = None;
        }
        Some(event)
    }
}
