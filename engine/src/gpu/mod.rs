//! Runs a graph on WGSL kernels through wgpu.

mod adapter;
mod audit;
mod backend;
mod budget;
mod context;
mod dispatch;
mod dx12;
mod errors;
mod heap;
mod lower;
mod matrices;
mod memory;
mod pace;
mod passes;
pub(crate) mod probe;
mod repack;
mod requirements;
mod shared;
mod sizes;
mod split;
mod staging;
mod timing;
mod upload;
#[cfg(not(target_vendor = "apple"))]
mod vulkan;
mod wait;

/// Apple's systems have no Vulkan.
#[cfg(target_vendor = "apple")]
mod vulkan {
    pub(super) fn is_conformant(_: &wgpu::Adapter) -> Option<bool> {
        None
    }

    pub(super) fn has_native_dot(_: &wgpu::Adapter) -> Option<bool> {
        None
    }

    pub(super) fn heaps(_: &wgpu::Adapter) -> Option<Vec<super::Heap>> {
        None
    }

    pub(super) fn matrix_shapes(_: &wgpu::Adapter) -> Option<Vec<super::MatrixShape>> {
        None
    }
}

#[cfg(test)]
mod tests;

pub(crate) use adapter::{AdapterInfo, Api, Class, adapters};
pub(crate) use backend::Gpu;
pub(crate) use context::Context;
pub(crate) use heap::Heap;
pub(crate) use matrices::MatrixShape;
pub(crate) use memory::Memory;
pub(crate) use requirements::{Choices, Requirement};
pub use shared::SharedDevice;
pub(crate) use sizes::{footprint, is_within_limits, largest_growth};
