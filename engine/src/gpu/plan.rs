//! A subgraph's buffers and dispatches, before any device has them.

use std::sync::Arc;

use keel_shaders::{Kernel, Suits};

use super::adapter::Class;
use super::dispatch::{BufferId, Dispatch};
use super::repack::SlabLayout;
use super::requirements::Choices;
use super::split::Splitter;
use crate::format::Matrix;
use crate::graph::Capacity;

pub(super) struct Plan {
    /// The subgraph's own come first, under the same numbers.
    pub buffers: Vec<Contents>,
    pub dispatches: Vec<Dispatch>,
    pub candidates: BufferId,
    /// Each recurrent state, with the bytes of one of its pages.
    pub states: Vec<(BufferId, u64)>,
}

/// What a buffer holds at first.
pub(super) enum Contents {
    Zeros(Zeros),
    Constant(Arc<[u32]>),
    /// The rows of these matrices, repacked.
    Slab(SlabLayout, Vec<Matrix>),
}

/// A buffer that kernels write. Its size may follow the number of pages.
pub(super) struct Zeros {
    pub what: &'static str,
    pub bytes: Box<dyn Fn(Capacity) -> usize>,
}

impl Plan {
    pub(super) fn parameters<T: bytemuck::Pod>(&self, dispatch: &Dispatch) -> T {
        let Contents::Constant(words) = &self.buffers[dispatch.parameters] else {
            unreachable!("parameters are lowered as constants")
        };
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(words))
    }

    pub(super) fn splitter(&self, class: Class, choices: &Choices, capacity: Capacity) -> Splitter {
        // No API tells a device's size.
        let workgroups: usize = if class == Class::Discrete { 512 } else { 128 };
        let decodes = self.dispatches.iter().filter(|dispatch| dispatch.variant.kernel == Kernel::Attention);
        let wide = decodes.filter(|dispatch| dispatch.variant.suits != Suits::Software);
        Splitter {
            longest_run: choices.longest_single_run(),
            max_singles: capacity.outputs,
            wanted_spans: wide.map(|dispatch| workgroups.div_ceil(dispatch.extent.items)).max().unwrap_or(1),
        }
    }
}
