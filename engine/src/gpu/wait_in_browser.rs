//! Waiting for a browser's device, whose promises the event loop settles.

use std::pin::pin;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::{Either, FutureExt, Shared, select};
use keel_core::Fault;

/// Work that has been handed to the device.
#[derive(Clone)]
pub(super) struct Submission(Shared<oneshot::Receiver<()>>);

impl Submission {
    /// Of the queue's latest. A browser numbers none, and settles the mappings that were asked for before this first.
    pub(super) fn watch(_: Option<wgpu::SubmissionIndex>, queue: &wgpu::Queue) -> Result<Self, Fault> {
        let (done, outcome) = oneshot::channel();
        queue.on_submitted_work_done(move || done.send(()).unwrap_or_default());
        Ok(Self(outcome.shared()))
    }
}

pub(super) struct Waiting {
    timeout: Duration,
}

impl Waiting {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout }
    }

    pub(super) async fn wait(&self, Submission(outcome): Submission) -> Result<(), Fault> {
        match select(outcome, pin!(crate::platform::sleep(self.timeout))).await {
            Either::Left(_) => Ok(()),
            Either::Right(_) => Err(Fault::timeout(self.timeout)),
        }
    }
}
