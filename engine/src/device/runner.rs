//! Runs a model's steps, and puts it back on a working device after each fault.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use keel_shaders::Capabilities;

use super::choose::choose;
use super::ladder::{Ladder, Move};
use super::link::Link;
use super::list::Device;
use super::protocol::{Call, Reply, Target};
use super::{DeviceStatus, Policy};
use crate::error::{Error, Result};
use crate::format::Location;
use crate::gpu::Need;
use crate::graph::{Batch, Capacity, Fault, Graph, Prediction};

/// How long a model stays on a worse device before the better ones get another chance, between
/// requests. It doubles each time.
const FIRST_PENANCE: Duration = Duration::from_secs(60);
const MOST_CAUSES: usize = 32;

/// The model to run, and how much room it needs.
pub(crate) struct Job {
    pub location: Location,
    pub fingerprint: u64,
    pub graph: Graph,
    pub pages: usize,
    pub sequences: usize,
}

pub(crate) struct Runner {
    job: Job,
    policy: Policy,
    link: Link,
    ladder: Ladder,
    /// What the kernels now loaded need.
    in_use: Capabilities,
    /// Why the first choice of device is not in use.
    fallbacks: Vec<String>,
    /// The faults since a token was last made.
    causes: Vec<String>,
    last_fault: Instant,
    penance: Duration,
    status: Arc<Mutex<DeviceStatus>>,
}

impl Runner {
    pub(crate) fn new(job: Job, policy: Policy, status: Arc<Mutex<DeviceStatus>>) -> Self {
        Self {
            job,
            link: Link::new(&policy),
            policy,
            ladder: Ladder::new(Vec::new()),
            in_use: Capabilities::empty(),
            fallbacks: Vec::new(),
            causes: Vec::new(),
            last_fault: Instant::now(),
            penance: FIRST_PENANCE,
            status,
        }
    }

    /// Called when work arrives and nothing is running. If there is no device, or a better one
    /// deserves another chance, starts from the top of the list and says that the KV cache is gone.
    pub(crate) fn wake(&mut self) -> Result<bool> {
        if self.ladder.device().is_some() {
            if !self.ladder.is_degraded() || self.last_fault.elapsed() < self.penance {
                return Ok(false);
            }
            self.penance = self.penance.saturating_mul(2);
        }
        self.link.dismiss();
        let (adapters, mut notes) =
            if self.policy.list.wants_adapters() { self.link.adapters() } else { Default::default() };
        let (devices, unmatched) = self.policy.list.resolve(&adapters);
        notes.extend(unmatched);
        (self.ladder, self.causes, self.fallbacks) = (Ladder::new(devices), notes.clone(), notes);
        self.build().map(|()| true)
    }

    /// The most tokens of prompts to put into one step. Slow devices get fewer, so that they
    /// notice a cancelled request soon.
    pub(crate) fn prefill_budget(&self) -> usize {
        match self.ladder.device() {
            Some(Device::Gpu(adapter)) if adapter.is_software() => 64,
            Some(Device::Gpu(_)) => 512,
            _ => 128,
        }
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

    fn build(&mut self) -> Result<()> {
        while let Some(device) = self.ladder.device().cloned() {
            match self.load(&device) {
                Ok(status) => {
                    self.publish(status);
                    return Ok(());
                }
                Err(fault) => self.record(&fault),
            }
        }
        self.link.dismiss();
        let mut status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        (status.is_working, status.fallbacks) = (false, self.fallbacks.clone());
        Err(Error::Device { causes: std::mem::take(&mut self.causes) })
    }

    fn load(&mut self, device: &Device) -> Result<DeviceStatus, Fault> {
        let Job { fingerprint, pages, sequences, .. } = self.job;
        let wide_cache = self.ladder.wide_cache;
        let capacity = Capacity { tokens: self.prefill_budget() + sequences, sequences, pages, wide_cache };
        let (name, fallbacks) = (String::from("CPU"), self.fallbacks.clone());
        let mut status =
            DeviceStatus { backend: name.clone(), name, fallbacks, is_working: true, ..Default::default() };
        let mut gpu = None;
        self.in_use = Capabilities::empty();
        if let Device::Gpu(adapter) = device {
            let capabilities = adapter.advertised - self.policy.disabled - self.ladder.forbidden();
            let target = Target { adapter: adapter.clone(), capabilities, timeout: self.policy.timeout };
            let (choices, dropped) =
                choose(&mut self.link, &self.policy, &target, &Need::of(&self.job.graph, wide_cache))?;
            self.in_use = choices.capabilities();
            let disabled = (adapter.advertised & self.policy.disabled).names().into_iter();
            status
                .fallbacks
                .extend(disabled.map(|name| format!("{name} is turned off by KEEL_DISABLE")).chain(dropped));
            status = DeviceStatus {
                name: adapter.name.clone(),
                backend: adapter.api.name().into(),
                driver: adapter.driver.clone(),
                is_gpu: true,
                capabilities: self.in_use.names().into_iter().map(String::from).collect(),
                kernels: choices
                    .0
                    .iter()
                    .map(|(need, name)| format!("{name} {}", need.detail).trim().into())
                    .collect(),
                ..status
            };
            gpu = Some((target, choices));
        }
        self.link.call(Call::Load { location: self.job.location.clone(), fingerprint, capacity, gpu })?;
        Ok(status)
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
        let device = self.ladder.device().map(Device::label).unwrap_or_default();
        let cause = format!("{device}: {fault}");
        match self.ladder.record_fault(fault, self.in_use) {
            Move::Retry => log::warn!("{cause}; rebuilding"),
            Move::Widen => self.fallbacks.push(format!("{cause}; moved to f32")),
            Move::Drop(capability) => self.fallbacks.push(format!("{cause}; gave up {capability}")),
            Move::Abandon => self.fallbacks.push(format!("{cause}; gave up the device")),
        }
        if !self.causes.contains(&cause) && self.causes.len() < MOST_CAUSES {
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
