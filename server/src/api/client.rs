//! What the server is waiting for a connection's client to do, by which it chooses whom to dismiss when it is crowded.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::sync::Notify;

/// Less of a body than this is no progress, or else a byte now and then would pass for it.
const STRIDE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// For the headers of a request, the first or a later one.
    Request,
    /// For more of a request's body.
    Body,
    /// For the client to read its reply.
    Reader,
}

pub(super) struct Client {
    state: Mutex<State>,
    dismissal: Notify,
}

struct State {
    /// Absent from the end of a request's body to the end of its reply.
    input: Option<(Wait, Instant)>,
    /// The bytes of the body since that time.
    received: usize,
    blocked_since: Option<Instant>,
}

impl Client {
    pub(super) fn new() -> Self {
        let state = State { input: Some((Wait::Request, Instant::now())), received: 0, blocked_since: None };
        Self { state: Mutex::new(state), dismissal: Notify::new() }
    }

    /// What is waited for, and since when. There is nothing while it is the server's turn.
    pub(super) fn wait(&self) -> Option<(Wait, Instant)> {
        let state = self.state();
        state.blocked_since.map(|since| (Wait::Reader, since)).or(state.input)
    }

    pub(super) fn expect(&self, wait: Wait) {
        let mut state = self.state();
        state.input = Some((wait, Instant::now()));
        state.received = 0;
    }

    pub(super) fn note_received(&self, bytes: usize) {
        let mut state = self.state();
        state.received += bytes;
        if state.received >= STRIDE {
            state.input = state.input.map(|(wait, _)| (wait, Instant::now()));
            state.received = 0;
        }
    }

    pub(super) fn note_end_of_body(&self) {
        self.state().input.take_if(|(wait, _)| *wait == Wait::Body);
    }

    pub(super) fn note_write(&self, is_blocked: bool) {
        let mut state = self.state();
        state.blocked_since = is_blocked.then(|| state.blocked_since.unwrap_or_else(Instant::now));
    }

    /// Has its connection closed, which cancels its request.
    pub(super) fn dismiss(&self) {
        self.dismissal.notify_one();
    }

    pub(super) async fn dismissed(&self) {
        self.dismissal.notified().await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
