//! Runs a graph on WGSL kernels through wgpu.

mod adapter;
mod attended;
mod audit;
mod backend;
mod budget;
mod building;
mod context;
mod dialect;
mod dispatch;
mod dx12;
mod errors;
mod heap;
mod lower;
mod matrices;
mod memory;
mod pace;
mod passes;
mod patterns;
mod plan;
pub(crate) mod probe;
mod program;
mod repack;
mod requirements;
mod scanned;
mod shared;
mod sheets;
mod sizes;
mod split;
mod staging;
mod step;
mod timing;
pub(crate) mod trial;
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

    pub(super) fn spirv_dialect(_: &wgpu::Adapter) -> Option<super::dialect::SpirvDialect> {
        None
    }

    pub(crate) fn why_no_adapter() -> String {
        "Apple's systems have none".into()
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

pub(crate) use adapter::{AdapterInfo, Api, Class, Profile, adapters};
pub(crate) use backend::Gpu;
pub(crate) use context::{Access, Context};
pub(crate) use heap::Heap;
pub(crate) use matrices::MatrixShape;
pub(crate) use memory::Memory;
pub(crate) use patterns::{Patterns, Sweep};
pub(crate) use requirements::{Choices, Detail, Requirement};
pub use shared::SharedDevice;
pub(crate) use sizes::{footprint, is_within_limits, largest_growth, takes_at_once};
pub(crate) use vulkan::why_no_adapter as why_no_vulkan_adapter;
