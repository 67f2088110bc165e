//! How a device fails.

use std::any::Any;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A device's failure to load or run a graph.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub kind: FaultKind,
    pub detail: String,
    /// The key of the device at fault, where that is known.
    pub device: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// The driver reported an error, or the device was lost.
    Driver,
    /// A kernel did not build.
    Rejected,
    OutOfMemory,
    /// Trying again cannot help, as when the graph is beyond one of the device's limits.
    Permanent,
    /// The device did not answer in time.
    Timeout,
    /// The device reported success, but the proof that it did the work is missing.
    Unproven,
    /// The audit found a number that differs from the CPU's.
    Wrong,
    /// The process or thread that drove the device died.
    Crash,
    /// An activation is beyond the range of f16.
    Overflow,
    /// A logit is infinite or not a number.
    NonFinite,
}

impl Fault {
    pub fn new(kind: FaultKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), device: None }
    }

    pub fn on(self, device: &str) -> Self {
        Self { device: Some(device.into()), ..self }
    }

    pub fn timeout(waited: Duration) -> Self {
        let seconds = waited.as_secs_f32();
        Self::new(FaultKind::Timeout, format!("the device did not answer in {seconds} s (KEEL_GPU_TIMEOUT)"))
    }

    pub fn panicked(panic: &(dyn Any + Send)) -> Self {
        let words =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let words = words.unwrap_or("no message").split_whitespace().collect::<Vec<_>>().join(" ");
        Self::new(FaultKind::Crash, format!("the device's thread panicked: {words}"))
    }

    pub fn misunderstood() -> Self {
        Self::new(FaultKind::Crash, "the device's worker and its supervisor misunderstood each other")
    }

    pub fn overflow() -> Self {
        Self::new(FaultKind::Overflow, "an activation is beyond the range of f16")
    }

    pub fn non_finite() -> Self {
        Self::new(FaultKind::NonFinite, "the logits are not finite; the model's weights may be damaged")
    }
}
