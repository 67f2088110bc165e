//! Runs a model's steps, and puts it back on a working device after each fault.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use keel_shaders::Capabilities;

use super::ladder::{Ladder, Move};
use super::ledger::Claim;
use super::link::Link;
use super::list::{Device, DeviceList};
use super::loading::Loading;
use super::protocol::{Call, Reply};
use super::verdicts::Verdicts;
use super::{DeviceStatus, Job, Policy, StepBudget};
use crate::error::{Error, Problem, ProblemKind, Result};
use crate::graph::{Batch, Fault, FaultKind, Prediction, StepTimes};

/// How long a model stays on a worse device before the better ones get another chance, between
/// requests. It doubles each time.
const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const MAX_CAUSES: usize = 32;

pub(crate) struct Runner {
    job: Job,
    policy: Policy,
    link: Link,
    /// Dropped after the link, whose worker holds that memory.
    claims: Vec<Arc<Claim>>,
    ladder: Ladder,
    /// What the kernels now loaded need.
    in_use: Capabilities,
    /// Why the first choice of device is not in use.
    fallbacks: Vec<String>,
    /// The faults since a token was last made.
    causes: Vec<String>,
    /// Whether the latest of them shows that the model is at fault, and no device.
    is_damaged: bool,
    last_fault: Instant,
    backoff: Duration,
    status: Arc<Mutex<DeviceStatus>>,
}

impl Runner {
    pub(crate) fn new(job: Job, mut policy: Policy, status: Arc<Mutex<DeviceStatus>>) -> Self {
        if job.gpu_layers == Some(0) {
            policy.list = DeviceList::parse("cpu");
        }
        Self {
            job,
            link: Link::new(&policy),
            claims: Vec::new(),
            policy,
            ladder: Ladder::new(Vec::new()),
            in_use: Capabilities::empty(),
            fallbacks: Vec::new(),
            causes: Vec::new(),
            is_damaged: false,
            last_fault: Instant::now(),
            backoff: FIRST_BACKOFF,
            status,
        }
    }

    /// Called when work arrives and nothing is running. If there is no device, or a better one
    /// deserves another chance, starts from the top of the list and says that the KV cache is gone.
    pub(crate) fn wake(&mut self) -> Result<bool> {
        if self.ladder.device().is_some() {
            if !self.ladder.is_degraded() || self.last_fault.elapsed() < self.backoff {
                return Ok(false);
            }
            self.backoff = self.backoff.saturating_mul(2);
        }
        self.link.dismiss();
        let (adapters, mut notes) =
            if self.policy.list.wants_adapters() { self.link.adapters() } else { Default::default() };
        let (devices, unmatched) = self.policy.list.resolve(&adapters);
        notes.extend(unmatched);
        (self.ladder, self.causes, self.fallbacks) = (Ladder::new(devices), notes.clone(), notes);
        self.build().map(|()| true)
    }

    /// What the next step may hold. Smaller chunks of a prompt keep other streams flowing.
    pub(crate) fn step_budget(&self, is_decoding: bool) -> StepBudget {
        let step_budget = self.ladder.step_budget();
        let share = if is_decoding && !self.job.graph.needs_whole_sequences() { 4 } else { 1 };
        StepBudget { prefill: self.job.prefill(step_budget) / share, ..step_budget }
    }

    /// The predictions, or none if the device failed and was rebuilt with an empty KV cache.
    pub(crate) fn step(&mut self, batch: Batch) -> Result<Option<Vec<Prediction>>> {
        let outputs = batch.outputs.len();
        match self.link.call(Call::Step(batch)) {
            Ok(Reply::Predictions(predictions)) if predictions.len() == outputs => {
                self.ladder.record_step(outputs > 0);
                if outputs > 0 {
                    self.causes.clear();
                }
                return Ok(Some(predictions));
            }
            Ok(_) => self.record(&Fault::misunderstood()),
            Err(fault) => self.record(&fault),
        }
        self.build().map(|()| None)
    }

    /// For a profile, which a fault simply ends.
    pub(crate) fn time(&mut self, batch: Batch) -> Result<StepTimes> {
        match self.link.call(Call::Time(batch)) {
            Ok(Reply::Times(times)) => Ok(times),
            other => {
                Err(Error::Device { causes: vec![other.err().unwrap_or_else(Fault::misunderstood).detail] })
            }
        }
    }

    fn build(&mut self) -> Result<()> {
        while self.ladder.device().is_some() {
            self.claims.clear();
            let Self { job, policy, ladder, link, in_use, .. } = self;
            match (Loading { job, policy, ladder, link, in_use }).load(self.fallbacks.clone()) {
                Ok((status, claims)) => {
                    self.claims = claims;
                    self.publish(status);
                    return Ok(());
                }
                Err(fault) => self.record(&fault),
            }
        }
        self.link.dismiss();
        self.claims.clear();
        let mut status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        let is_damaged = std::mem::take(&mut self.is_damaged);
        (status.is_working, status.fallbacks) = (is_damaged, self.fallbacks.clone());
        if is_damaged {
            let (cause, remedy) =
                ("the logits are not finite, even on the CPU", "run `keel inspect` to find damaged weights");
            let problems = vec![Problem::new(ProblemKind::NonFinite, cause, remedy)];
            return Err(Error::Model { path: self.job.location.path().into(), problems });
        }
        Err(Error::Device { causes: std::mem::take(&mut self.causes) })
    }

    /// Logs only what is new.
    fn publish(&self, new: DeviceStatus) {
        let mut status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        let unheard = |note: &&String| !status.fallbacks.contains(note);
        new.fallbacks.iter().filter(unheard).for_each(|note| log::warn!("{note}"));
        if !status.is_working || new.to_string() != status.to_string() {
            log::info!("running on {new}");
        }
        *status = DeviceStatus { faults: status.faults, last_fault: status.last_fault.take(), ..new };
    }

    fn record(&mut self, fault: &Fault) {
        self.link.dismiss();
        let culprit = self.ladder.culprit(fault).cloned().unwrap_or(Device::Cpu);
        let (cause, next) =
            (format!("{}: {fault}", culprit.label()), self.ladder.record_fault(fault, self.in_use));
        self.is_damaged = culprit == Device::Cpu && fault.kind == FaultKind::NonFinite;
        let belies_verdicts =
            matches!((fault.kind, &next), (FaultKind::Rejected, _) | (FaultKind::Unproven, Move::Drop(_)));
        if let (Device::Gpu(adapter), true) = (&culprit, belies_verdicts) {
            Verdicts::open(self.policy.cache.as_deref(), adapter).forget_passes();
        }
        match next {
            Move::Retry => log::warn!("{cause}; rebuilding"),
            Move::Widen => self.fallbacks.push(format!("{cause}; moved to f32")),
            Move::Offload => self.fallbacks.push(format!("{cause}; gave it fewer layers")),
            Move::Drop(capability) => self.fallbacks.push(format!("{cause}; gave up {capability}")),
            Move::Abandon => self.fallbacks.push(format!("{cause}; gave up the device")),
        }
        if !self.causes.contains(&cause) && self.causes.len() < MAX_CAUSES {
            self.causes.push(cause.clone());
        }
        {
            let mut status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
            (status.faults, status.last_fault) = (status.faults + 1, Some(cause));
        }
        self.last_fault = Instant::now();
        if self.ladder.stalled > 1 {
            std::thread::sleep(self.policy.pause * (1 << self.ladder.stalled.min(6)) / 2);
        }
    }
}
