//! The thread that serves a model's requests: schedule, step, sample, and again.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::{Answer, Ticket, Work};
use crate::device::{DeviceStatus, Job, Policy, Runner, StepBudget};
use crate::error::{Error, Result};
use crate::schedule::Scheduler;

/// How long a drop waits for the device to be freed.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

type Submission = (Vec<u32>, Work);

pub(crate) struct Engine {
    submissions: Option<Sender<Submission>>,
    /// Gives the result of loading, and then closes when the thread has ended.
    signals: Mutex<Receiver<Result<()>>>,
    status: Arc<Mutex<DeviceStatus>>,
}

impl Engine {
    /// Returns once the model is on a device.
    pub(crate) fn start(job: Job, policy: Policy) -> Result<Arc<Self>> {
        let ((submissions, incoming), (signal, signals)) = (mpsc::channel(), mpsc::channel());
        let scheduler = Scheduler::new(job.context, job.sequences);
        let status = Arc::default();
        let mut runner = Runner::new(job, policy, Arc::clone(&status));
        let spawned = std::thread::Builder::new().name("keel-engine".into()).spawn(move || {
            let loaded = runner.wake().map(drop);
            if signal.send(loaded.clone()).is_ok() && loaded.is_ok() {
                serve(runner, scheduler, &incoming);
            }
        });
        spawned.map_err(|error| Error::Device { causes: vec![format!("cannot start a thread: {error}")] })?;
        signals.recv().unwrap_or(Err(Error::Stopped))?;
        Ok(Arc::new(Self { submissions: Some(submissions), signals: Mutex::new(signals), status }))
    }

    pub(crate) fn submit(self: &Arc<Self>, tokens: Vec<u32>, answer: Answer) -> Result<Ticket> {
        let ticket = Ticket { cancelled: Arc::clone(&answer.cancelled), _engine: Arc::clone(self) };
        self.send(tokens, Work::Answer(Box::new(answer))).map(|()| ticket)
    }

    pub(crate) fn send(&self, tokens: Vec<u32>, work: Work) -> Result<()> {
        self.submissions
            .as_ref()
            .and_then(|submissions| submissions.send((tokens, work)).ok())
            .ok_or(Error::Stopped)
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

fn serve(mut runner: Runner, mut scheduler: Scheduler<Work>, incoming: &Receiver<Submission>) {
    while let Ok((tokens, work)) = incoming.recv() {
        scheduler.add(tokens, work);
        if let Err(error) = serve_until_idle(&mut runner, &mut scheduler, incoming) {
            scheduler.retain(|work| {
                work.fail(error.clone());
                false
            });
        }
    }
}

fn serve_until_idle(
    runner: &mut Runner,
    scheduler: &mut Scheduler<Work>,
    incoming: &Receiver<Submission>,
) -> Result<()> {
    if runner.wake()? {
        scheduler.distrust_cache();
    }
    loop {
        incoming.try_iter().for_each(|(tokens, work)| scheduler.add(tokens, work));
        scheduler.retain(|work| !work.is_cancelled());
        if scheduler.is_idle() {
            return Ok(());
        }
        let StepBudget { prefill, draft_cost } = runner.step_budget(scheduler.is_decoding());
        match runner.step(scheduler.plan(prefill, draft_cost))? {
            Some(predictions) => scheduler.complete(predictions),
            None => scheduler.distrust_cache(),
        }
    }
}
