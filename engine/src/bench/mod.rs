//! What `keel bench` needs of the engine. It is no part of the library's API, and may change in any release.

mod accuracy;
mod profile;
mod shapes;
mod stepper;

pub use accuracy::{Accuracy, accuracy};
pub use profile::{Profile, profile};
pub use shapes::Shape;
use stepper::Stepper;

pub use crate::graph::{Ceilings, KernelTime, StepTimes};
