//! What runs a subgraph.

use std::sync::Arc;

use keel_core::{Batch, Fault, PerGroup, Prediction};
use keel_shaders::CacheFormat;
use serde::{Deserialize, Serialize};

use super::node::{Scope, Value};
use super::times::StepTimes;

/// A subgraph, ready to run on one device, with its caches. After a fault, those cannot be trusted.
///
/// Nothing here blocks on a device: a future that has to wait for one is pending.
pub(crate) trait Backend {
    /// Starts one segment on `batch`. The values in `reads` come back with its results.
    async fn submit(&mut self, batch: &Batch, segment: usize, reads: &[Value]) -> Result<(), Fault>;

    /// The results of the oldest submission whose results have not been taken.
    async fn collect(&mut self) -> Result<Results, Fault>;

    async fn step(&mut self, batch: &Batch, segment: usize, reads: &[Value]) -> Result<Results, Fault> {
        self.submit(batch, segment, reads).await?;
        self.collect().await
    }

    /// Runs one segment for the sake of its times alone, and adds them to `times`.
    async fn time(&mut self, batch: &Batch, segment: usize, times: &mut StepTimes) -> Result<(), Fault>;

    /// Gives the caches more pages, and keeps what they hold. Nothing may be in flight.
    async fn grow(&mut self, pages: PerGroup<usize>) -> Result<(), Fault>;

    /// Sets the first vectors of a value that is received.
    fn write(&mut self, value: Value, vectors: &[f32]) -> Result<(), Fault>;

    /// Whether some part of this step would take too long at once, and needs fewer tokens.
    fn is_too_long(&self, _batch: &Batch) -> bool {
        false
    }
}

#[derive(Default)]
pub(crate) struct Results {
    /// One for each output, if the segment makes any.
    pub predictions: Vec<Prediction>,
    /// The vectors of each value that was to be read.
    pub values: Vec<Vec<f32>>,
}

/// Called between pieces of long work, so that whoever waits can tell slow from stuck.
pub(crate) type Heartbeat = Arc<dyn Fn() + Send + Sync>;

/// What a backend has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Capacity {
    /// Tokens in a step.
    pub tokens: usize,
    /// Outputs in a step, and sequences too.
    pub outputs: usize,
    /// Tokens in one sequence, once the caches have grown.
    pub context: usize,
    pub pages: PerGroup<usize>,
    pub cache: CacheFormat,
    /// The numbers that come with each token of an image.
    pub image_width: usize,
}

impl Capacity {
    pub(crate) fn count(self, scope: Scope) -> usize {
        scope.count(self.tokens, self.outputs)
    }
}
