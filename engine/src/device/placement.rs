//! Plans a model's memory before any is allocated, and spreads its nodes over devices to fit.

use std::fmt;

use bytesize::ByteSize;
use keel_core::Candidate;

use super::host::Host;
use super::list::Device;
use super::protocol::Holding;
use super::room::Room;
use crate::graph::{Capacity, Fusion, Graph, Op, Subgraph};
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

    pub(crate) fn new(graph: &Subgraph, capacity: Capacity, on_gpu: bool) -> Self {
        let [weights, cache, scratch] = gpu::footprint(graph, capacity);
        let [cache, scratch] = if on_gpu { [cache, scratch] } else { cpu::footprint(graph, capacity) };
        Self { weights, cache, scratch }
    }

    /// With an image encoder's graphs too. Their caches are scratch, and so are the copies of their results.
    pub(crate) fn with_encoder(
        self,
        graphs: &[Subgraph; 2],
        capacities: [Capacity; 2],
        on_gpu: bool,
    ) -> Self {
        graphs.iter().zip(capacities).fold(self, |sum, (graph, capacity)| {
            let Self { weights, cache, scratch } = Self::new(graph, capacity, on_gpu);
            let sent = graph.nodes.iter().filter(|node| matches!(node.op, Op::Send));
            let results =
                sent.map(|node| capacity.tokens * graph.shape(node.inputs[0]).width * size_of::<f32>());
            let scratch = sum.scratch + cache + scratch + results.sum::<usize>() as u64;
            Self { weights: sum.weights + weights, scratch, ..sum }
        })
    }
}

impl fmt::Display for MemoryPlan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [total, weights, cache, scratch] =
            [self.total(), self.weights, self.cache, self.scratch].map(ByteSize);
        write!(out, "{total} ({weights} of weights, {cache} of KV cache, {scratch} of scratch)")
    }
}

pub(super) struct Shard {
    pub device: Device,
    pub holding: Holding,
    pub subgraph: Subgraph,
    pub memory: MemoryPlan,
    /// How much of that comes out of the system's memory.
    pub from_host: u64,
}

/// A model's stages, and how many of its layers may go to GPUs.
#[derive(Clone, Copy)]
pub(super) struct Demand<'a> {
    pub graph: &'a Graph,
    pub capacity: Capacity,
    pub fusion: Fusion,
    pub gpu_layers: Option<usize>,
}

impl Demand<'_> {
    /// The stages before this one are the CPU's, whatever room there is.
    pub(super) fn first_on_gpus(self) -> usize {
        // Besides the layers there are the embedding before them, and the head after.
        let layers = self.graph.stages() - 2;
        self.gpu_layers.filter(|count| *count < layers).map_or(0, |count| 1 + layers - count)
    }

    pub(super) fn whole(self) -> MemoryPlan {
        MemoryPlan::new(&self.graph.whole(self.fusion), self.capacity, true)
    }

    /// Each room in turn takes the last stages that are left, as many as fit. The shards come in that order. The
    /// error gives the figures.
    ///
    /// A token reads few of a layer's experts and all of the rest. So if whole layers would go to the CPU, it gets only
    /// experts instead, of as few layers as it takes.
    pub(super) fn place(self, rooms: &[Room], host: Host) -> Result<Vec<Shard>, String> {
        let has_layers_on_cpu = |shards: &[Shard]| {
            shards.iter().any(|shard| shard.holding.is_cpu && shard.holding.stages.end > 1)
        };
        let by_layers = self.place_with(rooms, host, 0).ok_or_else(|| self.refusal(rooms, host))?;
        if !has_layers_on_cpu(&by_layers) || !self.graph.nodes.iter().any(|node| node.is_expert) {
            return Ok(by_layers);
        }
        let gpus: Vec<Room> = rooms.iter().filter(|room| room.device != Device::Cpu).cloned().collect();
        let counts: Vec<usize> = (0..self.graph.stages()).collect();
        let fewest = counts.partition_point(|&stages| self.place_with(&gpus, host, stages).is_none());
        let by_experts = counts.get(fewest).and_then(|&stages| self.place_with(rooms, host, stages));
        Ok(by_experts.filter(|shards| !has_layers_on_cpu(shards)).unwrap_or(by_layers))
    }

    /// What a GPU takes of the system's memory cannot be paged out, so it takes none unless the CPU's shard then
    /// fits in what is left. The CPU's weights can be, since they are mapped from their files.
    fn place_with(self, rooms: &[Room], host: Host, cpu_experts: usize) -> Option<Vec<Shard>> {
        let unpinned: Vec<Room> = rooms
            .iter()
            .map(|room| Room { shared: if room.pins() { 0 } else { room.shared }, ..room.clone() })
            .collect();
        let pinning =
            rooms.iter().any(Room::pins).then(|| self.fill(rooms, host.pinnable, cpu_experts)).flatten();
        pinning.or_else(|| self.fill(&unpinned, host.free, cpu_experts))
    }

    fn fill(self, rooms: &[Room], mut host_bytes: u64, cpu_experts: usize) -> Option<Vec<Shard>> {
        let mut shards = Vec::new();
        let mut end = self.graph.stages();
        for Room { device, own, shared } in rooms {
            let is_cpu = *device == Device::Cpu;
            let shard_from = |start: usize| {
                let holding = Holding { stages: start..end, cpu_experts, is_cpu };
                let subgraph = self.graph.subgraph(|node| holding.holds(node), true, self.fusion);
                let memory = MemoryPlan::new(&subgraph, self.capacity, !is_cpu);
                Shard {
                    device: device.clone(),
                    holding,
                    subgraph,
                    memory,
                    from_host: memory.total().saturating_sub(*own),
                }
            };
            let fits = |shard: &Shard| shard.from_host <= host_bytes.min(*shared);
            let shard = if is_cpu {
                Some(Some(shard_from(0)).filter(fits)?)
            } else {
                let starts: Vec<usize> = (self.first_on_gpus()..end).collect();
                starts
                    .get(starts.partition_point(|&start| !fits(&shard_from(start))))
                    .copied()
                    .map(shard_from)
            };
            if let Some(shard) = shard.filter(|shard| !shard.subgraph.nodes.is_empty()) {
                host_bytes -= shard.from_host;
                end = shard.holding.stages.start;
                shards.push(shard);
            }
        }
        (end == 0).then_some(shards)
    }

    fn refusal(self, rooms: &[Room], host: Host) -> String {
        let needed =
            MemoryPlan::new(&self.graph.whole(self.fusion), self.capacity, rooms[0].device != Device::Cpu);
        let offer = |room: &Room| format!("{} on {}", ByteSize(room.bytes(host)), room.device.label());
        let sharers = rooms.iter().filter(|room| room.shared > 0).count();
        format!(
            "the model does not fit: with a context of {} it needs {needed}, and there is room for {}{}; \
             choose a smaller context or quantisation, a Q8_0 KV cache, or more devices",
            self.capacity.context,
            rooms.iter().map(offer).collect::<Vec<_>>().join(" and "),
            if sharers > 1 { ", which share the system's memory" } else { "" }
        )
    }
}
