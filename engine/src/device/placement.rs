//! Plans a model's memory before any is allocated, and spreads its layers over devices to fit.

use std::fmt;
use std::ops::Range;

use bytesize::ByteSize;
use sysinfo::{CGroupLimits, MemoryRefreshKind, RefreshKind, System};

use super::list::Device;
use crate::graph::{Capacity, Graph};
use crate::{cpu, gpu};

/// The bytes that a model, or a part of one, takes on a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// The weights. On the CPU they stay mapped from their files.
    pub weights: u64,
    /// The KV cache.
    pub cache: u64,
    /// The activations of one step.
    pub scratch: u64,
}

impl MemoryPlan {
    /// All of it together.
    pub fn total(&self) -> u64 {
        self.weights + self.cache + self.scratch
    }

    pub(crate) fn new(graph: &Graph, capacity: Capacity, on_gpu: bool) -> Self {
        let [weights, cache, scratch] = gpu::footprint(graph, capacity);
        let [cache, scratch] = if on_gpu { [cache, scratch] } else { cpu::footprint(graph, capacity) };
        Self { weights: weights as u64, cache: cache as u64, scratch: scratch as u64 }
    }
}

impl fmt::Display for MemoryPlan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [total, weights, cache, scratch] =
            [self.total(), self.weights, self.cache, self.scratch].map(ByteSize);
        write!(out, "{total} ({weights} of weights, {cache} of KV cache, {scratch} of scratch)")
    }
}

/// A device, and the bytes that it can give.
pub(super) struct Room {
    pub device: Device,
    pub bytes: u64,
}

pub(super) struct Share {
    pub device: Device,
    pub stages: Range<usize>,
    pub memory: MemoryPlan,
}

/// Each room in turn takes the last stages that are left, as many as fit, and GPUs no more than
/// `gpu_layers` layers between them. The shares come in that order. The error gives the figures.
pub(super) fn place(
    graph: &Graph,
    capacity: Capacity,
    rooms: &[Room],
    gpu_layers: Option<usize>,
) -> Result<Vec<Share>, String> {
    // Besides the layers there are the embedding before them, and the head after.
    let layers = graph.stages() - 2;
    let first_on_gpus = gpu_layers.filter(|count| *count < layers).map_or(0, |count| 1 + layers - count);
    let (mut shares, mut end) = (Vec::new(), graph.stages());
    for Room { device, bytes } in rooms {
        let on_gpu = *device != Device::Cpu;
        let memory = |start: usize| MemoryPlan::new(&graph.part(start..end), capacity, on_gpu);
        let starts: Vec<usize> = (if on_gpu { first_on_gpus } else { 0 }..end).collect();
        if let Some(&start) = starts.get(starts.partition_point(|&start| memory(start).total() > *bytes)) {
            shares.push(Share { device: device.clone(), stages: start..end, memory: memory(start) });
            end = start;
        }
    }
    if end == 0 {
        return Ok(shares);
    }
    let needed = MemoryPlan::new(graph, capacity, rooms[0].device != Device::Cpu);
    let offered: Vec<_> =
        rooms.iter().map(|room| format!("{} on {}", ByteSize(room.bytes), room.device.label())).collect();
    Err(format!(
        "the model does not fit: with a context of {} it needs {needed}, and there is room for {}; \
         choose a smaller context or quantisation, a Q8_0 KV cache, or more devices",
        capacity.context,
        offered.join(" and ")
    ))
}

/// What the host can give without swapping out what is in use.
pub(super) fn host_memory() -> u64 {
    let Ok(system) =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()))
    else {
        return u64::MAX;
    };
    // Elsewhere, memory that is counted as used may be given up readily.
    let free = if cfg!(target_os = "linux") {
        system.available_memory() + system.free_swap()
    } else {
        system.total_memory()
    };
    spare_memory(free, system.cgroup_limits())
}

/// A container's own figure for free memory counts cached files as used, though they are given up on demand.
fn spare_memory(on_host: u64, container: Option<CGroupLimits>) -> u64 {
    let in_container = container.map(|limits| limits.total_memory.saturating_sub(limits.rss));
    [Some(on_host), in_container].into_iter().flatten().filter(|bytes| *bytes > 0).min().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_full_of_cached_files_still_has_room() {
        let container = CGroupLimits { total_memory: 8000, free_memory: 10, free_swap: 0, rss: 500 };
        assert_eq!(
            [64_000, 2000].map(|on_host| spare_memory(on_host, Some(container.clone()))),
            [7500, 2000]
        );
    }
}
