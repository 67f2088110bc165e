//! A Vulkan layer that makes any driver misbehave on request. It sits below wgpu, so it tests the whole stack.
//!
//! `docs/contributing.md` lists its faults.

mod calls;
mod chain;
mod loader;
mod orders;
mod spirv;
