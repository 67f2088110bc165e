//! A folder that holds one failing dispatch whole, for a bug report.

mod manifest;
#[cfg(not(target_family = "wasm"))]
mod read;
#[cfg(not(target_family = "wasm"))]
mod readme;
#[cfg(not(target_family = "wasm"))]
mod write;

pub(super) use manifest::Origin;
#[cfg(not(target_family = "wasm"))]
pub use read::Reproduction;
