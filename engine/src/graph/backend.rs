//! What runs a graph.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use keel_shaders::CacheFormat;
use serde::{Deserialize, Serialize};

use super::{Batch, Prediction, Scope, StepTimes, Value};

/// A graph, ready to run on one device, with its KV cache.
pub(crate) trait Backend: Send {
    /// Runs the graph on `batch`, and gives a prediction for each output if the graph makes any.
    /// After a fault, the KV cache cannot be trusted.
    fn step(&mut self, batch: &Batch) -> Result<Vec<Prediction>, Fault>;

    /// Runs the graph on `batch` for the sake of its times alone, and adds them to `times`.
    fn time(&mut self, batch: &Batch, times: &mut StepTimes) -> Result<(), Fault>;

    /// Sets the first vectors of an input value.
    fn write(&mut self, value: Value, vectors: &[f32]) -> Result<(), Fault>;

    /// The first `count` vectors of a value that is still alive at the graph's end.
    fn read(&mut self, value: Value, count: usize) -> Result<Vec<f32>, Fault>;

    /// Whether some part of this step would take too long at once, and needs fewer tokens.
    fn is_too_long(&self, _batch: &Batch) -> bool {
        false
    }
}

/// Called between pieces of long work, so that whoever waits can tell slow from stuck.
pub(crate) type Heartbeat = Arc<dyn Fn() + Send + Sync>;

/// The most that a backend will be asked to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Capacity {
    /// Tokens in a step.
    pub tokens: usize,
    /// Outputs in a step, and sequences too.
    pub outputs: usize,
    /// Tokens in one sequence.
    pub context: usize,
    /// Pages of the KV cache.
    pub pages: usize,
    pub cache: CacheFormat,
}

impl Capacity {
    pub(crate) fn count(self, scope: Scope) -> usize {
        scope.count(self.tokens, self.outputs)
    }
}

/// A device's failure to load or run a graph.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub detail: String,
    /// The key of the device at fault, where that is known.
    pub device: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FaultKind {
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
    /// The process or thread that drove the device died.
    Crash,
    /// An activation is beyond the range of f16.
    Overflow,
    /// A logit is infinite or not a number.
    NonFinite,
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), device: None }
    }

    pub(crate) fn on(self, device: &str) -> Self {
        Self { device: Some(device.into()), ..self }
    }

    pub(crate) fn timeout(waited: Duration) -> Self {
        let seconds = waited.as_secs_f32();
        Self::new(FaultKind::Timeout, format!("the device did not answer in {seconds} s (KEEL_GPU_TIMEOUT)"))
    }

    pub(crate) fn panicked(panic: &(dyn Any + Send)) -> Self {
        let words =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let words = words.unwrap_or("no message").split_whitespace().collect::<Vec<_>>().join(" ");
        Self::new(FaultKind::Crash, format!("the device's thread panicked: {words}"))
    }

    pub(crate) fn misunderstood() -> Self {
        Self::new(FaultKind::Crash, "the device's worker and its supervisor misunderstood each other")
    }

    pub(crate) fn overflow() -> Self {
        Self::new(FaultKind::Overflow, "an activation is beyond the range of f16")
    }

    pub(crate) fn non_finite() -> Self {
        Self::new(FaultKind::NonFinite, "the logits are not finite; the model's weights may be damaged")
    }
}
