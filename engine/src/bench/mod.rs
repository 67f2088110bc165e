//! What `keel bench` and `keel report` need of the engine.

mod accuracy;
mod fixtures;
mod honesty;
mod profile;
mod shapes;
mod stepper;

pub use accuracy::{Accuracy, accuracy};
pub use fixtures::{Fixture, INT8_TOLERANCE, TOLERANCE, hold_to_rung, rungs};
pub use honesty::require_sound_run;
pub use profile::{Profile, profile};
pub use shapes::Shape;
use stepper::Stepper;

pub use crate::graph::{Ceilings, KernelTime, StepTimes};
