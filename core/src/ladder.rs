//! What to try after a fault: the same again, one capability fewer, or the next device.

use keel_shaders::Capabilities;

use crate::fault::{Fault, FaultKind};

/// After this many good steps, the next fault counts as a first one.
const STEPS_TO_FORGIVE: u32 = 256;
/// How much failure in a row the last device is allowed. Most faults count one.
const PATIENCE: u32 = 6;
const MAX_OFFLOADS: i32 = 2;

/// A device that a model may run on.
pub trait Candidate: Clone + PartialEq {
    const CPU: Self;

    /// What a [`Fault`] names it by.
    fn key(&self) -> String;

    /// What users know it by.
    fn label(&self) -> String;
}

pub struct Ladder<Device> {
    devices: Vec<Device>,
    position: usize,
    /// Whether a later device, which held some of the model, was given up.
    is_short: bool,
    /// Given up on the present device.
    dropped: Capabilities,
    pub wide_cache: bool,
    /// How often the present device has been given less of the model.
    pub offloads: i32,
    /// Good steps since the present device last failed, if it has.
    good_steps: Option<u32>,
    /// Failure since a token was last made.
    pub(crate) stalled: u32,
}

/// What the ladder did about a fault.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Move {
    Retry,
    /// Activations and the KV cache are f32 from now on.
    Widen,
    /// The device gets less of the model.
    Offload,
    Drop(&'static str),
    Abandon,
}

impl<Device: Candidate> Ladder<Device> {
    pub(crate) fn new(devices: Vec<Device>) -> Self {
        Self {
            devices,
            position: 0,
            is_short: false,
            dropped: Capabilities::empty(),
            wide_cache: false,
            offloads: 0,
            good_steps: None,
            stalled: 0,
        }
    }

    /// None once every device is spent.
    pub fn device(&self) -> Option<&Device> {
        self.devices.get(self.position)
    }

    /// The present device, and those after it.
    pub fn remaining(&self) -> &[Device] {
        &self.devices[self.position..]
    }

    pub fn forbidden(&self) -> Capabilities {
        if self.wide_cache { self.dropped | Capabilities::F16 | Capabilities::MATRIX } else { self.dropped }
    }

    /// Whether faults have cost it a device or a capability.
    pub(crate) fn is_degraded(&self) -> bool {
        self.position > 0 || self.is_short || self.offloads > 0 || !self.dropped.is_empty()
    }

    pub(crate) fn record_step(&mut self, made_a_token: bool) {
        self.good_steps = self.good_steps.map(|steps| steps + 1).filter(|steps| *steps < STEPS_TO_FORGIVE);
        if made_a_token {
            self.stalled = 0;
        }
    }

    /// The device that a fault is put down to: the present one, unless the fault names a later one.
    pub(crate) fn culprit(&self, fault: &Fault) -> Option<&Device> {
        self.remaining().iter().find(|device| fault.device == Some(device.key())).or(self.device())
    }

    /// `in_use` is what the kernels that were running need.
    pub(crate) fn record_fault(&mut self, fault: &Fault, in_use: Capabilities) -> Move {
        if fault.kind == FaultKind::Overflow && !self.wide_cache {
            self.wide_cache = true;
            return Move::Widen;
        }
        let repeated = self.good_steps.replace(0).is_some();
        // A crash in the layers that the CPU holds says nothing against the GPU or its kernels.
        let is_the_cpus = self.culprit(fault) == Some(&Device::CPU) && self.device() != Some(&Device::CPU);
        let culprit = self
            .culprit(fault)
            .filter(|culprit| ![self.device(), Some(&Device::CPU)].contains(&Some(culprit)));
        if let Some(later) = culprit.cloned() {
            if !repeated {
                return Move::Retry;
            }
            self.devices.retain(|device| *device != later);
            (self.good_steps, self.is_short) = (None, true);
            return Move::Abandon;
        }
        self.stalled += match fault.kind {
            FaultKind::Permanent => PATIENCE,
            FaultKind::NonFinite if self.device() == Some(&Device::CPU) => PATIENCE,
            FaultKind::NonFinite | FaultKind::Timeout => 2,
            _ => 1,
        };
        if is_the_cpus && fault.kind == FaultKind::Crash && self.stalled < PATIENCE {
            return Move::Retry;
        }
        let kernels_may_be_at_fault =
            !is_the_cpus && !matches!(fault.kind, FaultKind::Permanent | FaultKind::OutOfMemory);
        let rung = Capabilities::LADDER.into_iter().find(|(_, rung)| in_use.intersects(*rung));
        if let Some((name, rung)) = rung.filter(|_| repeated && kernels_may_be_at_fault) {
            self.dropped |= rung;
            return Move::Drop(name);
        }
        let has_next = self.position + 1 < self.devices.len();
        let can_shed = self.offloads < MAX_OFFLOADS && has_next && self.devices.contains(&Device::CPU);
        if fault.kind == FaultKind::OutOfMemory && repeated && can_shed {
            self.offloads += 1;
            return Move::Offload;
        }
        if self.stalled < PATIENCE && !(repeated && has_next) {
            return Move::Retry;
        }
        (self.position, self.dropped) = (self.position + 1, Capabilities::empty());
        (self.good_steps, self.stalled, self.offloads) = (None, 0, 0);
        Move::Abandon
    }
}
