//! Keeps a model running on some device: choosing it, probing it, and recovering from its faults.
//!
//! Drivers are touched only by a worker, which is a thread or a child process and is thrown away
//! after any fault. The scheduler and the samplers stay outside it, so nothing is lost with it.

mod choose;
pub mod doctor;
mod host;
mod job;
mod ladder;
mod ledger;
mod link;
mod list;
mod loading;
mod opening;
mod options;
mod overflow;
mod placement;
mod planning;
mod process;
mod protocol;
mod room;
mod runner;
mod session;
mod status;
mod verdicts;
mod worker;

#[cfg(test)]
mod tests;

pub(crate) use job::{Job, StepBudget};
pub use options::DeviceOptions;
pub(crate) use options::Policy;
pub use placement::MemoryPlan;
pub(crate) use planning::crowded_adapters;
pub use process::{WorkerCommand, serve_worker, withhold_secrets};
pub(crate) use runner::Runner;
pub use status::{DeviceStatus, Placement};
