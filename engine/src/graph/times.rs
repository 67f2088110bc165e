//! Where the time of one step went.

use serde::{Deserialize, Serialize};

/// One step, timed a kernel at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepTimes {
    /// Tokens in the step.
    pub tokens: usize,
    /// In the order of their first use.
    pub kernels: Vec<KernelTime>,
    /// What the host takes to plan and encode the step's dispatches.
    pub encode_seconds: f64,
    /// Of the device that gives the logits. None if that is the CPU, beside a GPU.
    pub ceilings: Option<Ceilings>,
}

/// All of one kernel's dispatches in a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelTime {
    /// The variant, and what it was compiled for.
    pub name: String,
    /// How many there were.
    pub dispatches: usize,
    /// By the device's own clock.
    pub seconds: f64,
    /// Of weights or of the KV cache.
    pub bytes: f64,
    /// Two for each multiply-add.
    pub flops: f64,
}

/// The speeds of kernels that only read memory, or only multiply and add in f32.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ceilings {
    /// Read.
    pub bytes_per_second: f64,
    /// Two for each multiply-add.
    pub flops_per_second: f64,
}

impl StepTimes {
    pub(crate) fn add(&mut self, added: KernelTime) {
        match self.kernels.iter_mut().find(|kernel| kernel.name == added.name) {
            Some(kernel) => {
                kernel.dispatches += added.dispatches;
                kernel.seconds += added.seconds;
                kernel.bytes += added.bytes;
                kernel.flops += added.flops;
            }
            None => self.kernels.push(added),
        }
    }
}
