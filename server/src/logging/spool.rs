//! Lines on their way to the log. A thread of their own writes them, so that nobody else waits for the log's reader.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// New lines are dropped while this many bytes wait.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Spool {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    bytes: usize,
    is_writing: bool,
}

enum Entry {
    Line(String),
    /// This many lines were dropped here.
    Gap(usize),
}

impl Spool {
    /// `report_loss` makes the line that stands for a count of dropped ones.
    pub(super) fn start(
        mut output: impl Write + Send + 'static,
        report_loss: impl Fn(usize) -> String + Send + 'static,
    ) -> io::Result<&'static Self> {
        let spool: &'static Self = Box::leak(Box::default());
        std::thread::Builder::new().name("keel-log".into()).spawn(move || {
            loop {
                let line = match spool.next() {
                    Entry::Line(line) => line,
                    Entry::Gap(count) => report_loss(count),
                };
                let _ = output.write_all(line.as_bytes());
            }
        })?;
        Ok(spool)
    }

    pub(super) fn push(&self, line: String) {
        let mut state = self.state();
        if state.bytes < MAX_BYTES {
            state.bytes += line.len();
            state.entries.push_back(Entry::Line(line));
        } else if let Some(Entry::Gap(count)) = state.entries.back_mut() {
            *count += 1;
        } else {
            state.entries.push_back(Entry::Gap(1));
        }
        self.changed.notify_all();
    }

    /// Says whether every line was written in that time.
    pub(super) fn flush(&self, time: Duration) -> bool {
        let is_busy = |state: &mut State| state.is_writing || !state.entries.is_empty();
        self.changed.wait_timeout_while(self.state(), time, is_busy).is_ok_and(|(_, wait)| !wait.timed_out())
    }

    fn next(&self) -> Entry {
        let mut state = self.state();
        loop {
            let entry = state.entries.pop_front();
            state.is_writing = entry.is_some();
            if let Some(entry) = entry {
                state.bytes -= if let Entry::Line(line) = &entry { line.len() } else { 0 };
                return entry;
            }
            self.changed.notify_all();
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
