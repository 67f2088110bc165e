//! Runs a graph on WGSL kernels through wgpu.

mod adapter;
mod backend;
mod context;
mod dispatch;
mod lower;
mod memory;
mod needs;
mod pace;
mod passes;
pub(crate) mod probe;
mod repack;
mod shared;
mod sizes;
mod staging;
mod timing;
mod upload;

#[cfg(test)]
mod tests;

#[cfg(test)]
pub(crate) use adapter::Class;
pub(crate) use adapter::{AdapterInfo, Api, adapters};
pub(crate) use backend::Gpu;
pub(crate) use context::Context;
pub(crate) use memory::free_memory;
pub(crate) use needs::{Choices, Detail, Need};
pub use shared::SharedDevice;
pub(crate) use sizes::footprint;
