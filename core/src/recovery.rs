//! The record of a model's faults, and when better devices get another chance.

use std::time::Duration;

use keel_shaders::Capabilities;

use crate::fault::{Fault, FaultKind};
use crate::ladder::{Candidate, Ladder, Move};

/// How long a model stays on a worse device before the better ones get another chance, between
/// requests. It doubles each time.
const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const MAX_CAUSES: usize = 32;

pub struct Recovery<Device> {
    pub ladder: Ladder<Device>,
    /// Why the first choice of device is not in use.
    pub fallbacks: Vec<String>,
    /// Of the faults since a token was last made.
    exhaustion: Exhaustion,
    last_setback: Duration,
    backoff: Duration,
}

/// Why no device is left.
#[derive(Debug, Default)]
pub struct Exhaustion {
    pub causes: Vec<String>,
    /// Whether the last of them shows that the model is at fault, and no device.
    pub is_damaged: bool,
}

/// What one fault means for whoever drives the core.
pub struct Incident<Device> {
    pub culprit: Device,
    pub cause: String,
    /// Whether it cost nothing but a rebuild.
    pub is_retried: bool,
    /// Whether kernels that once passed their probes should be probed again.
    pub belies_probes: bool,
}

impl<Device: Candidate> Recovery<Device> {
    pub(crate) fn new() -> Self {
        Self {
            ladder: Ladder::new(Vec::new()),
            fallbacks: Vec::new(),
            exhaustion: Exhaustion::default(),
            last_setback: Duration::ZERO,
            backoff: FIRST_BACKOFF,
        }
    }

    pub(crate) fn start(&mut self, devices: Vec<Device>, notes: Vec<String>) {
        self.ladder = Ladder::new(devices);
        self.exhaustion = Exhaustion { causes: notes.clone(), is_damaged: false };
        self.fallbacks = notes;
    }

    /// Whether to start again from the top of the list. Each yes puts the next one off for longer.
    pub(crate) fn takes_another_chance(&mut self, is_stretched: bool, now: Duration) -> bool {
        let is_due = (is_stretched || self.ladder.is_degraded())
            && now.saturating_sub(self.last_setback) >= self.backoff;
        if is_due {
            self.backoff = self.backoff.saturating_mul(2);
            self.record_setback(now);
        }
        is_due
    }

    pub(crate) fn record_setback(&mut self, now: Duration) {
        self.last_setback = now;
    }

    /// It doubles with each fault in a row, so that a reset can finish.
    pub(crate) fn pauses(&self) -> u32 {
        if self.ladder.stalled > 1 { 1 << (self.ladder.stalled.min(6) - 1) } else { 0 }
    }

    pub(crate) fn record_step(&mut self, made_a_token: bool) {
        self.ladder.record_step(made_a_token);
        if made_a_token {
            self.exhaustion.causes.clear();
        }
    }

    pub(crate) fn record_fault(
        &mut self,
        fault: &Fault,
        in_use: Capabilities,
        now: Duration,
    ) -> Incident<Device> {
        let culprit = self.ladder.culprit(fault).cloned().unwrap_or(Device::CPU);
        let cause = format!("{}: {fault}", culprit.label());
        let next = self.ladder.record_fault(fault, in_use);
        self.fallbacks.extend(match next {
            Move::Retry => None,
            Move::Widen => Some(format!("{cause}; moved to f32")),
            Move::Offload => Some(format!("{cause}; gave it fewer layers")),
            Move::Drop(capability) => Some(format!("{cause}; gave up {capability}")),
            Move::Abandon => Some(format!("{cause}; gave up the device")),
        });
        let Exhaustion { causes, is_damaged } = &mut self.exhaustion;
        *is_damaged = culprit == Device::CPU && fault.kind == FaultKind::NonFinite;
        if !causes.contains(&cause) && causes.len() < MAX_CAUSES {
            causes.push(cause.clone());
        }
        self.record_setback(now);
        let belies_probes = matches!(
            (fault.kind, &next),
            (FaultKind::Rejected | FaultKind::Wrong, _) | (FaultKind::Unproven, Move::Drop(_))
        );
        Incident { culprit, cause, is_retried: next == Move::Retry, belies_probes }
    }

    pub(crate) fn give_up(&mut self) -> Exhaustion {
        std::mem::take(&mut self.exhaustion)
    }
}
