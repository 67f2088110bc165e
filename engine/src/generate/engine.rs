//! The task that serves a model's requests: it hands them to the core, and drives that.

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;

use super::{Halt, Work};
use crate::device::{DeviceStatus, Job, Policy, Runner, runner_with_drafter};
use crate::error::{Error, Result};
use crate::format::Watch;
use crate::platform;

/// How long a drop waits for the device to be freed.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

type Submission = (Vec<u32>, Work);

pub(crate) struct Engine {
    pub halt: Halt,
    submissions: Option<UnboundedSender<Submission>>,
    /// Closes when the task has ended.
    ended: Mutex<mpsc::Receiver<()>>,
    status: Arc<Mutex<DeviceStatus>>,
}

impl Engine {
    /// Returns once the model is on a device.
    pub(crate) async fn start(job: Job, policy: Policy) -> Result<Arc<Self>> {
        let (submissions, incoming) = unbounded();
        let ((tell, loaded), (alive, ended)) = (oneshot::channel(), mpsc::channel());
        let status = Arc::default();
        let halt = Halt::default();
        let guard = Guard { watch: Arc::clone(&job.watch), halt: halt.clone() };
        let told = Arc::clone(&status);
        let spawned = platform::spawn("keel-engine", async move || {
            let _alive = alive;
            let mut runner = runner_with_drafter(job, policy, told);
            let loaded = runner.settle().await;
            let loaded = guard.check().and(loaded);
            if tell.send(loaded.clone()).is_ok() && loaded.is_ok() {
                serve(runner, guard, incoming).await;
            }
        });
        spawned.map_err(Error::no_thread)?;
        loaded.await.unwrap_or(Err(Error::Stopped))?;
        Ok(Arc::new(Self { halt, submissions: Some(submissions), ended: Mutex::new(ended), status }))
    }

    pub(crate) fn send(&self, tokens: Vec<u32>, work: Work) -> Result<()> {
        self.submissions
            .as_ref()
            .and_then(|submissions| submissions.unbounded_send((tokens, work)).ok())
            .ok_or(Error::Stopped)
    }

    pub(crate) fn context(&self) -> usize {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).context
    }

    pub(crate) fn status(&self) -> DeviceStatus {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.submissions = None;
        if !platform::IS_BROWSER {
            let _ = self.ended.get_mut().unwrap_or_else(PoisonError::into_inner).recv_timeout(TIME_TO_STOP);
        }
    }
}

/// What ends a model for good.
struct Guard {
    watch: Arc<Watch>,
    halt: Halt,
}

impl Guard {
    fn check(&self) -> Result<()> {
        self.halt.cause().map_or_else(|| self.watch.check(), |cause| Err(cause.clone()))
    }
}

async fn serve(mut runner: Runner<Work>, guard: Guard, mut incoming: UnboundedReceiver<Submission>) {
    let cause = loop {
        while let Ok((tokens, work)) = incoming.try_recv() {
            runner.core.add(tokens, work);
        }
        runner.core.retain(|work| !work.is_cancelled());
        if let Err(cause) = guard.check() {
            break cause;
        }
        match runner.advance().await {
            Ok(true) => {}
            Ok(false) => {
                let Ok((tokens, work)) = incoming.recv().await else { return };
                runner.core.add(tokens, work);
            }
            Err(cause @ Error::Changed { .. }) => break cause,
            Err(error) => fail_all(&mut runner, &error),
        }
    };
    // First, so that whoever hears of the failure finds the model halted.
    guard.halt.trigger(cause.clone());
    fail_all(&mut runner, &cause);
    drop((runner, guard));
    while let Ok((_, mut work)) = incoming.recv().await {
        work.fail(cause.clone());
    }
}

fn fail_all(runner: &mut Runner<Work>, error: &Error) {
    runner.core.retain(|work| {
        work.fail(error.clone());
        false
    });
}
