//! Keeps a model running on some device: choosing it, probing it, and recovering from its faults.
//!
//! Drivers are touched only by a worker, which is a thread, a child process or a browser's task, and is thrown
//! away after any fault. The scheduler and the samplers stay outside it, so nothing is lost with it.

mod choose;
mod drafter;
mod encoder;
mod encoding;
mod guesser;
mod host;
mod job;
mod ledger;
mod link;
mod list;
mod loading;
mod local;
mod opening;
mod options;
mod overflow;
mod placement;
mod planning;
#[cfg(not(target_family = "wasm"))]
mod process;
mod protocol;
mod resident;
mod room;
mod runner;
mod session;
mod signals;
mod status;
mod verdicts;
#[cfg_attr(target_family = "wasm", path = "worker_in_browser.rs")]
mod worker;

#[cfg(test)]
mod tests;

pub(crate) use choose::{Passed, choose, fastest, race_the_leaders, tiers};
pub(crate) use drafter::runner_with_drafter;
pub(crate) use job::{EncoderJob, Job};
pub(crate) use link::Link;
pub(crate) use list::{Device, DeviceList};
pub(crate) use opening::open;
pub use options::DeviceOptions;
pub(crate) use options::Policy;
pub use placement::MemoryPlan;
pub(crate) use planning::crowded_adapters;
#[cfg(not(target_family = "wasm"))]
pub use process::{WorkerCommand, serve_worker, withhold_secrets};
pub(crate) use protocol::{Call, Reply, Target};
pub(crate) use room::Room;
pub(crate) use runner::Runner;
pub use status::{ContextLimit, DeviceStatus, Placement};
pub(crate) use verdicts::{Verdict, Verdicts};
