//! The thread that serves a model's requests: it hands them to the core, and drives that.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::{Halt, Work};
use crate::device::{DeviceStatus, Job, Policy, Runner, runner_with_drafter};
use crate::error::{Error, Result};
use crate::format::Watch;

/// How long a drop waits for the device to be freed.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

type Submission = (Vec<u32>, Work);

pub(crate) struct Engine {
    pub halt: Halt,
    submissions: Option<Sender<Submission>>,
    /// Gives the result of loading, and then closes when the thread has ended.
    signals: Mutex<Receiver<Result<()>>>,
    status: Arc<Mutex<DeviceStatus>>,
}

impl Engine {
    /// Returns once the model is on a device.
    pub(crate) fn start(job: Job, policy: Policy) -> Result<Arc<Self>> {
        let (submissions, incoming) = mpsc::channel();
        let (signal, signals) = mpsc::channel();
        let status = Arc::default();
        let halt = Halt::default();
        let guard = Guard { watch: Arc::clone(&job.watch), halt: halt.clone() };
        let mut runner = runner_with_drafter(job, policy, Arc::clone(&status));
        let spawned = std::thread::Builder::new().name("keel-engine".into()).spawn(move || {
            let loaded = runner.settle();
            let loaded = guard.check().and(loaded);
            if signal.send(loaded.clone()).is_ok() && loaded.is_ok() {
                serve(runner, guard, &incoming);
            }
        });
        spawned.map_err(Error::no_thread)?;
        signals.recv().unwrap_or(Err(Error::Stopped))?;
        Ok(Arc::new(Self { halt, submissions: Some(submissions), signals: Mutex::new(signals), status }))
    }

    pub(crate) fn send(&self, tokens: Vec<u32>, work: Work) -> Result<()> {
        self.submissions
            .as_ref()
            .and_then(|submissions| submissions.send((tokens, work)).ok())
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
        let _ = self.signals.get_mut().unwrap_or_else(PoisonError::into_inner).recv_timeout(TIME_TO_STOP);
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

fn serve(mut runner: Runner<Work>, guard: Guard, incoming: &Receiver<Submission>) {
    let cause = loop {
        incoming.try_iter().for_each(|(tokens, work)| runner.core.add(tokens, work));
        runner.core.retain(|work| !work.is_cancelled());
        if let Err(cause) = guard.check() {
            break cause;
        }
        match runner.advance() {
            Ok(true) => {}
            Ok(false) => {
                let Ok((tokens, work)) = incoming.recv() else { return };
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
    incoming.iter().for_each(|(_, mut work)| work.fail(cause.clone()));
}

fn fail_all(runner: &mut Runner<Work>, error: &Error) {
    runner.core.retain(|work| {
        work.fail(error.clone());
        false
    });
}
