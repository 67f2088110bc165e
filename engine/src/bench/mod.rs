//! What `keel bench`, `keel perplexity` and `keel report` need of the engine.

mod accuracy;
mod fixtures;
mod honesty;
mod perplexity;
mod profile;
mod reference;
mod shapes;
mod stepper;

pub use accuracy::{Accuracy, accuracy};
pub use fixtures::{Fixture, INT8_TOLERANCE, TOLERANCE, hold_to_rung, rungs};
pub use honesty::require_sound_run;
pub use perplexity::{Divergence, Perplexity, Scoring};
pub use profile::{Profile, profile};
pub use shapes::Shape;
use stepper::Stepper;

pub use crate::graph::{Ceilings, KernelTime, StepTimes};
