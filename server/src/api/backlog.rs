//! The events that the engine has made and the client has not yet read. The engine never waits for a reader.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use keel_engine::{Chunk, Error, Event, TokenLogprob};
use tokio::sync::mpsc;

use super::error::ApiError;
use super::memory::Account;

/// Beyond this, tokens are joined into longer chunks, which take a fortieth of the memory.
const JOINED_FROM_BYTES: usize = 128 << 10;
/// Some clients have a limit on the length of a line.
const MAX_JOINED_BYTES: usize = 8 << 10;
const MAX_UNREAD_BYTES: usize = 4 << 20;
/// What the allocator takes for even the shortest text.
const ALLOCATION_BYTES: usize = 32;

/// An event, with the number of the choice that it belongs to.
pub(super) type Step = Result<(usize, Event), ApiError>;

pub(super) struct Writer {
    queue: Arc<Mutex<Queue>>,
    bell: mpsc::Sender<()>,
}

pub(super) struct Reader {
    queue: Arc<Mutex<Queue>>,
    bell: mpsc::Receiver<()>,
}

struct Queue {
    /// Each has the bytes that were charged for it.
    steps: VecDeque<(Step, usize)>,
    bytes: usize,
    account: Arc<Account>,
}

pub(super) fn open(account: Arc<Account>) -> (Writer, Reader) {
    let queue = Arc::new(Mutex::new(Queue { steps: VecDeque::new(), bytes: 0, account }));
    let (sender, receiver) = mpsc::channel(1);
    (Writer { queue: Arc::clone(&queue), bell: sender }, Reader { queue, bell: receiver })
}

impl Writer {
    /// Says whether more may follow. A reader that is too far behind gets an error in place of all that it has not read.
    pub(super) fn push(&self, step: Step) -> bool {
        let mut queue = lock(&self.queue);
        let mut goes_on = step.is_ok();
        let bytes = queue.add(step);
        let max_bytes = if queue.account.overdraw(bytes) { MAX_UNREAD_BYTES } else { JOINED_FROM_BYTES };
        if queue.bytes > max_bytes && queue.account.is_reader_behind() {
            let message = "the answer was ended because too much of it was unread; read it as it comes";
            queue.steps = [(Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message)), 0)].into();
            queue.account.release(queue.bytes);
            queue.bytes = 0;
            goes_on = false;
        }
        let _ = self.bell.try_send(());
        goes_on
    }

    /// Waits until the reader is gone.
    pub(super) async fn closed(&self) {
        self.bell.closed().await;
    }
}

impl Reader {
    pub(super) async fn next(&mut self) -> Step {
        loop {
            if let Some(step) = lock(&self.queue).pop() {
                return step;
            }
            // The bell rings after each step, so none is left when it closes.
            self.bell.recv().await.ok_or(Error::Stopped)?;
        }
    }
}

impl Queue {
    /// Gives the bytes that it has grown by.
    fn add(&mut self, step: Step) -> usize {
        let bytes = self.join(&step).unwrap_or_else(|| {
            let bytes = size_of::<(Step, usize)>() + step.as_ref().map_or(0, |(_, event)| heap_bytes(event));
            self.steps.push_back((step, bytes));
            bytes
        });
        self.bytes += bytes;
        bytes
    }

    fn join(&mut self, step: &Step) -> Option<usize> {
        let Ok((choice, Event::Chunk(chunk))) = step else { return None };
        if self.bytes < JOINED_FROM_BYTES || chunk.token.is_some() {
            return None;
        }
        let last =
            self.steps.iter_mut().rfind(|(step, _)| step.as_ref().is_ok_and(|step| step.0 == *choice))?;
        let (Ok((_, Event::Chunk(last))), charged) = last else { return None };
        let bytes = chunk.text.len() + chunk.thinking.len() + size_of_val(&chunk.ids[..]);
        (*charged + bytes <= MAX_JOINED_BYTES && append(last, chunk)).then(|| {
            *charged += bytes;
            bytes
        })
    }

    fn pop(&mut self) -> Option<Step> {
        let (step, bytes) = self.steps.pop_front()?;
        self.bytes -= bytes;
        self.account.release(bytes);
        Some(step)
    }
}

/// Adds `next` to `chunk`, unless that would lose a token's odds or put thinking before the text that it followed.
pub(super) fn append(chunk: &mut Chunk, next: &Chunk) -> bool {
    let can =
        chunk.token.is_none() && next.token.is_none() && (chunk.text.is_empty() || next.thinking.is_empty());
    if can {
        chunk.thinking += &next.thinking;
        chunk.text += &next.text;
        chunk.ids.extend(&next.ids);
        chunk.truncated_messages = next.truncated_messages;
    }
    can
}

pub(super) fn heap_bytes(event: &Event) -> usize {
    let odds = |token: &TokenLogprob| size_of::<TokenLogprob>() + token.bytes.len().max(ALLOCATION_BYTES);
    match event {
        Event::Chunk(chunk) => {
            let odds: usize = chunk.token.iter().chain(&chunk.alternatives).map(odds).sum();
            (chunk.text.len() + chunk.thinking.len() + size_of_val(&chunk.ids[..])).max(ALLOCATION_BYTES)
                + odds
        }
        Event::PromptToken(token) => ALLOCATION_BYTES + token.alternatives.iter().map(odds).sum::<usize>(),
        Event::ToolCall(call) => serde_json::to_string(&call.arguments).map_or(0, |text| text.len()),
        Event::CallPiece(piece) => {
            piece.id.len() + piece.name.len() + piece.arguments.len() + 3 * ALLOCATION_BYTES
        }
        Event::Done(summary) => size_of_val(&summary.tokens[..]),
        _ => 0,
    }
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::memory::Budget;

    #[tokio::test]
    async fn unread_tokens_are_joined_and_each_choice_keeps_its_order() {
        let budget = Budget::new(16 << 20);
        let (writer, mut reader) = open(budget.open(None));
        let spelled = |chunk: &Chunk| chunk.thinking.to_uppercase() + &chunk.text;
        let mut written = [String::new(), String::new()];
        for count in 0..40_000 {
            let mut chunk = Chunk::default();
            *(if count % 3000 < 1000 { &mut chunk.thinking } else { &mut chunk.text }) = format!("t{count}");
            written[count % 2] += &spelled(&chunk);
            assert!(writer.push(Ok((count % 2, Event::Chunk(chunk)))));
        }
        assert!(budget.used() < 400_000, "{}", budget.used());
        drop(writer);
        let mut read = [String::new(), String::new()];
        while let Ok((choice, Event::Chunk(chunk))) = reader.next().await {
            read[choice] += &spelled(&chunk);
        }
        assert!(read == written && budget.used() == 0);
    }
}
