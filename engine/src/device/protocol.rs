//! What is asked of a worker, and what it answers.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use keel_core::{Batch, Fault, Outcome, PerGroup, Pixels};
use keel_shaders::Capabilities;
use serde::{Deserialize, Serialize};

use crate::arch::Role;
use crate::cpu::CpuPrecision;
use crate::format::Location;
use crate::gpu::probe::{Measured, Runs, Sizes, Timing};
use crate::gpu::trial::{Invocation, Written};
use crate::gpu::{AdapterInfo, Api, Choices, Memory, Requirement, Sweep};
use crate::graph::{Capacity, Fusion, Node, StepTimes};

/// An adapter, and how to open it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Target {
    pub adapter: AdapterInfo,
    pub capabilities: Capabilities,
    pub timeout: Duration,
    /// The bytes that may be used on it.
    pub room: u64,
}

impl Target {
    /// Whether one opened device serves both. Each graph finds another room on it.
    pub(crate) fn opens_like(&self, other: &Self) -> bool {
        (&self.adapter, self.capabilities, self.timeout)
            == (&other.adapter, other.capabilities, other.timeout)
    }
}

/// Names one of a worker's graphs. Whoever loads a graph chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct GraphId(pub u32);

impl GraphId {
    /// The language model itself.
    pub(crate) const MAIN: Self = Self(0);
}

/// Which of a model's nodes a device runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub stages: Range<usize>,
    /// The experts of the stages before this one are the CPU's, wherever the rest of those stages is.
    pub cpu_experts: usize,
    pub is_cpu: bool,
}

impl Holding {
    pub(crate) fn holds(&self, node: &Node) -> bool {
        if node.is_expert && node.stage < self.cpu_experts {
            self.is_cpu
        } else {
            self.stages.contains(&node.stage)
        }
    }
}

/// Some of a model's nodes. With no `gpu`, they run on the CPU, at `precision`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub holding: Holding,
    pub gpu: Option<(Target, Choices)>,
    pub precision: CpuPrecision,
}

#[derive(Debug)]
#[cfg_attr(not(target_family = "wasm"), derive(Serialize, Deserialize))]
pub(crate) enum Call {
    Adapters(Api),
    WhyNoVulkanAdapter,
    Memory(AdapterInfo),
    Open(Target),
    Probe {
        target: Target,
        requirement: Requirement,
        variant: String,
        /// Of the problem that it is timed on, if not the typical ones.
        sizes: Option<Sizes>,
        runs: Runs,
    },
    /// Runs one dispatch alone.
    Invoke(Target, Invocation),
    /// Visits a block of the patterns in a device's memory.
    Sweep(Target, usize),
    Race {
        target: Target,
        requirement: Requirement,
        variants: [String; 2],
    },
    TimeCpu {
        requirement: Requirement,
        precision: CpuPrecision,
    },
    /// Adds a graph beside those that are loaded.
    Load {
        graph: GraphId,
        role: Role,
        location: Box<Location>,
        fingerprint: u64,
        capacity: Capacity,
        fusion: Fusion,
        parts: Vec<Part>,
    },
    Grow(GraphId, PerGroup<usize>),
    /// Submits these, and answers with the outcome of that graph's oldest step in flight.
    Step(GraphId, Vec<Batch>),
    Time(GraphId, Batch),
    /// Puts the model's image encoder on one device, in place of any that is loaded.
    LoadEncoder {
        location: Box<Location>,
        fingerprint: u64,
        capacities: [Capacity; 2],
        fusion: Fusion,
        gpu: Option<(Target, Choices)>,
        precision: CpuPrecision,
    },
    Encode(Arc<Pixels>),
    UnloadEncoder,
    /// Frees a graph, and leaves its devices open.
    Unload(GraphId),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Adapters(Vec<AdapterInfo>),
    Opened,
    Reason(String),
    Measured(Measured),
    Written(Written),
    Swept(Sweep),
    /// How many times as long as the first variant the second took.
    Raced(f64),
    CpuTiming(Timing),
    /// None if the API does not tell.
    Memory(Option<Memory>),
    /// The bytes that all graphs have allocated on the device of each part, if the API tells.
    Allocated(Vec<Option<u64>>),
    Stepped(Outcome),
    /// Of a tile's tokens.
    Vectors(Vec<f32>),
    Times(StepTimes),
    Unloaded,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// The call is still making progress.
    Heartbeat,
    /// The call has moved on to the device of this key.
    Using(String),
    Done(Result<Reply, Fault>),
}
