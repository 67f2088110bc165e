//! The WGSL kernels of the Keel inference engine, and the list of their variants.
//!
//! This crate is a part of `keel-engine`, and its items are not a stable interface.

mod capabilities;
mod catalogue;
pub mod layout;
mod preprocess;
mod sources;
mod variants;

pub use capabilities::Capabilities;
pub use catalogue::{INSTRUMENTS, PREPARATIONS, VARIANTS};
pub use preprocess::ShaderError;
pub use sources::decoders;
pub use variants::{CacheFormat, Kernel, Rounding, Specialization, Suits, Tile, Variant};
