//! What `keel bench` needs of the engine. It is no part of the library's API, and may change in any release.

mod profile;
mod shapes;

pub use profile::{Profile, profile};
pub use shapes::Shape;

pub use crate::graph::{Ceilings, KernelTime, StepTimes};
