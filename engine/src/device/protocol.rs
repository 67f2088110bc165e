//! What is asked of a worker, and what it answers.

use std::time::Duration;

use keel_shaders::Capabilities;
use serde::{Deserialize, Serialize};

use crate::format::Location;
use crate::gpu::probe::Measured;
use crate::gpu::{AdapterInfo, Api, Choices, Need};
use crate::graph::{Batch, Capacity, Fault, Prediction};

/// An adapter, and how to open it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Target {
    pub adapter: AdapterInfo,
    pub capabilities: Capabilities,
    pub timeout: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Call {
    Adapters(Api),
    Probe {
        target: Target,
        need: Need,
        variant: String,
        timed: bool,
    },
    /// With no `gpu`, onto the CPU.
    Load {
        location: Location,
        fingerprint: u64,
        capacity: Capacity,
        gpu: Option<(Target, Choices)>,
    },
    Step(Batch),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Adapters(Vec<AdapterInfo>),
    Measured(Measured),
    Loaded,
    Predictions(Vec<Prediction>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    /// The call is still making progress.
    Pulse,
    Done(Result<Reply, Fault>),
}
