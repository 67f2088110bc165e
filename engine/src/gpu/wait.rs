//! Waiting for a device as a future, since WebGPU cannot block.
//!
//! Whoever drives the future decides what happens meanwhile. An event loop only has to poll the device. A worker has
//! nothing else to do, and sleeps on it with a deadline.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

use keel_core::{Fault, FaultKind};

/// Work that has been handed to the device.
#[derive(Clone)]
pub(super) struct Submission {
    index: wgpu::SubmissionIndex,
    signal: Arc<Signal>,
}

#[derive(Default)]
struct Signal {
    outcome: OnceLock<Result<(), Fault>>,
    waker: Mutex<Option<Waker>>,
}

impl Signal {
    fn settle(&self, outcome: Result<(), Fault>) {
        self.outcome.get_or_init(|| outcome);
        self.waker.lock().unwrap_or_else(PoisonError::into_inner).take().inspect(|waker| waker.wake_by_ref());
    }
}

impl Submission {
    /// It must be the queue's latest.
    pub(super) fn watch(index: Option<wgpu::SubmissionIndex>, queue: &wgpu::Queue) -> Result<Self, Fault> {
        let index = index.ok_or_else(|| Fault::new(FaultKind::Driver, "the driver refused a submission"))?;
        let signal = Arc::new(Signal::default());
        let done = Arc::clone(&signal);
        queue.on_submitted_work_done(move || done.settle(Ok(())));
        Ok(Self { index, signal })
    }
}

pub(super) struct Waiting {
    timeout: Duration,
    /// What a future is pending on.
    awaited: Mutex<Option<Submission>>,
}

impl Waiting {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, awaited: Mutex::default() }
    }

    pub(super) async fn wait(&self, submission: Submission) -> Result<(), Fault> {
        let Signal { outcome, waker } = &*submission.signal;
        let poll = std::future::poll_fn(|task| {
            *waker.lock().unwrap_or_else(PoisonError::into_inner) = Some(task.waker().clone());
            let outcome = outcome.get().cloned();
            *self.awaited.lock().unwrap_or_else(PoisonError::into_inner) =
                outcome.is_none().then(|| submission.clone());
            outcome.map_or(Poll::Pending, Poll::Ready)
        });
        poll.await
    }

    /// Sleeps until the submission that is awaited has run, if there is one.
    pub(super) fn block(&self, device: &wgpu::Device) {
        let awaited = self.awaited.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(Submission { index, signal }) = awaited else { return };
        let wait = wgpu::PollType::Wait { submission_index: Some(index), timeout: Some(self.timeout) };
        // wgpu panics here when the device is lost, after it has called the callback.
        signal.settle(match catch_unwind(AssertUnwindSafe(|| device.poll(wait))) {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(wgpu::PollError::Timeout)) => Err(Fault::timeout(self.timeout)),
            Ok(Err(error)) => Err(Fault::new(FaultKind::Driver, error.to_string())),
            Err(panic) => Err(Fault::panicked(&*panic)),
        });
    }
}
