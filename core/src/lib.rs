//! The state machine that serves a model's requests. It asks for steps and is told their results.
//!
//! It has no thread, clock or I/O, so whatever can run a step can drive it. Programs use `keel-engine`; this crate's
//! names may change in any release.

mod batch;
mod cache;
mod fault;
mod image;
mod ladder;
mod machine;
mod recovery;
pub mod sample;
mod schedule;

pub use batch::{Batch, Draw, Follow, ImageVector, Outcome, Output, Prediction, Readback, Token};
pub use cache::{CacheGroup, CacheLayout, PerGroup};
pub use fault::{Fault, FaultKind};
pub use image::{Digest, ImageToken, ImageTraits, Pixels, Tile};
pub use ladder::{Candidate, Ladder};
pub use machine::{Action, Core};
pub use recovery::{Exhaustion, Incident, Recovery};
pub use schedule::{Client, Drafts, Guess, Limits, Proposal, Round, Shortage, StepBudget, Traits};
