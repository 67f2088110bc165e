//! A folder that holds one failing dispatch whole, for a bug report.

mod manifest;
mod read;
mod readme;
mod write;

pub(super) use manifest::Origin;
pub use read::Reproduction;
