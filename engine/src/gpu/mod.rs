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
#[cfg(not(target_family = "wasm"))]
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
#[cfg(not(any(target_vendor = "apple", target_family = "wasm")))]
mod vulkan;
#[cfg_attr(target_family = "wasm", path = "wait_in_browser.rs")]
mod wait;
#[cfg(target_family = "wasm")]
mod webgpu;

/// Apple's systems and browsers have no Vulkan.
#[cfg(any(target_vendor = "apple", target_family = "wasm"))]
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
        "this system has none".into()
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

#[cfg(not(target_family = "wasm"))]
pub(crate) use adapter::adapters;
pub(crate) use adapter::{AdapterInfo, Api, Class, Profile};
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
#[cfg(target_family = "wasm")]
pub(crate) use webgpu::adapters;
