//! Puts a model's image encoder on a device, when an image needs it.
//!
//! It takes only what the text leaves: the model's first adapter if that has room, and otherwise the CPU.

use bytesize::ByteSize;
use keel_core::{Candidate, Fault, Ladder};
use keel_shaders::CacheFormat;

use super::choose::{Chosen, choose};
use super::job::{EncoderJob, Job};
use super::link::Link;
use super::list::Device;
use super::options::Policy;
use super::placement::MemoryPlan;
use super::protocol::{Call, Target};
use super::resident::{Resident, Seat};
use super::room::Room;
use super::status::Placement;
use crate::gpu::{self, Choices, Requirement};
use crate::graph::Subgraph;

/// Room is made for at least this many tokens, and for twice as many each time, so that few images cause another load.
const MIN_TOKENS: usize = 256;

pub(super) struct EncoderLoading<'a> {
    pub job: &'a Job,
    pub encoder: &'a EncoderJob,
    pub policy: &'a Policy,
    pub ladder: &'a Ladder<Device>,
    pub link: &'a mut Link,
    pub resident: &'a mut Resident,
    /// The kernels that were chosen before. They are kept even if probing them ends the worker.
    pub chosen: &'a mut Option<(Target, Choices)>,
}

pub(super) enum Outcome {
    /// With why it is not on a better device, or has worse kernels.
    Loaded(Placement, Vec<String>),
    /// A probe ended the worker, so the model itself must be loaded again first.
    Displaced,
    NoRoom(String),
}

impl EncoderLoading<'_> {
    /// For a tile of this many `tokens`.
    pub(super) async fn load(mut self, tokens: usize) -> Result<Outcome, Fault> {
        let Self { job, policy, encoder, .. } = self;
        let graphs = encoder.graphs.each_ref().map(|graph| graph.whole(policy.fusion));
        let cache = if self.ladder.wide_cache { CacheFormat::F32 } else { CacheFormat::F16 };
        let sizes = [tokens.next_power_of_two().max(MIN_TOKENS).min(encoder.max_tokens).max(tokens), tokens];
        let plan = |tokens, on_gpu| {
            MemoryPlan::default().with_encoder(&graphs, encoder.capacities(tokens, cache), on_gpu)
        };
        let (mut notes, mut gpu, mut least) = (Vec::new(), None, 0);
        let (room, tokens) = match self.room_on_gpu(&graphs, sizes, cache).await? {
            Some(found) => found,
            None => {
                let [needed, free] = [plan(tokens, false).scratch, (policy.host)().free].map(ByteSize);
                if needed > free {
                    return Ok(Outcome::NoRoom(format!(
                        "encoding the image needs {needed} of memory, and there is {free}; send a smaller one"
                    )));
                }
                notes.extend(self.resident.target.as_ref().map(|target| {
                    format!(
                        "{} cannot hold the image encoder beside the model, so that runs on the CPU",
                        target.adapter.name
                    )
                }));
                if self.resident.target.is_some() {
                    least = tokens / 2;
                }
                (Room::CPU, if plan(sizes[0], false).scratch <= free.0 { sizes[0] } else { tokens })
            }
        };
        if let Some(target) = self.resident.target.clone().filter(|_| room.device != Device::Cpu) {
            let losses = self.link.losses;
            notes.extend(
                self.choose(target, &graphs, cache).await.map_err(|fault| fault.on(&room.device.key()))?,
            );
            if self.link.losses != losses {
                return Ok(Outcome::Displaced);
            }
            gpu.clone_from(self.chosen);
        }
        let (is_gpu, memory) = (gpu.is_some(), plan(tokens, gpu.is_some()));
        self.link
            .call(Call::LoadEncoder {
                location: job.location.clone().into(),
                fingerprint: job.fingerprint,
                capacities: encoder.capacities(tokens, cache),
                fusion: policy.fusion,
                gpu,
                precision: policy.precision,
            })
            .await?;
        let bytes = memory.total();
        let _claim = policy.ledger.claim(&room.device, bytes, bytes.saturating_sub(room.own));
        let layers = encoder.graphs[0].stages() - 2;
        let placement = Placement {
            device: room.device.label(),
            is_gpu,
            layers,
            expert_layers: 0,
            memory,
            allocated: None,
        };
        self.resident.encoder = Some(Seat { device: room.device, tokens: least..=tokens, bytes, _claim });
        Ok(Outcome::Loaded(placement, notes))
    }

    /// The adapter's room, and the first of `sizes` that fits there. Idle models make way.
    async fn room_on_gpu(
        &mut self,
        graphs: &[Subgraph; 2],
        sizes: [usize; 2],
        cache: CacheFormat,
    ) -> Result<Option<(Room, usize)>, Fault> {
        let (shard, policy) = (&self.resident.shards[0], self.policy);
        // An adapter that has run out of memory has less than it says.
        let (Device::Gpu(adapter), 0) = (&shard.device, self.ladder.offloads) else { return Ok(None) };
        let needs = sizes.into_iter().filter_map(|tokens| {
            let capacities = self.encoder.capacities(tokens, cache);
            let is_bound = graphs
                .iter()
                .zip(capacities)
                .all(|(graph, capacity)| gpu::takes_at_once(graph, capacity, adapter));
            is_bound.then(|| (tokens, MemoryPlan::default().with_encoder(graphs, capacities, true).total()))
        });
        let needs: Vec<(usize, u64)> = needs.collect();
        loop {
            let room = self.resident.room_beside(shard, self.link, policy).await?;
            let bytes = room.bytes((policy.host)().beside(policy.ledger.pinned()));
            let fitting = needs.iter().find(|(_, needed)| *needed <= bytes);
            if fitting.is_some() || needs.is_empty() || !(policy.evict)(&[shard.device.label()]) {
                return Ok(fitting.map(|(tokens, _)| (room, *tokens)));
            }
        }
    }

    /// Gives the kernels that failed their probes.
    async fn choose(
        &mut self,
        target: Target,
        graphs: &[Subgraph; 2],
        cache: CacheFormat,
    ) -> Result<Vec<String>, Fault> {
        if self.chosen.as_ref().is_some_and(|(known, _)| known.opens_like(&target)) {
            return Ok(Vec::new());
        }
        let [mut needs, more] = graphs.each_ref().map(|graph| Requirement::of(graph, cache));
        needs.extend(more.into_iter().filter(|need| !needs.contains(need)).collect::<Vec<_>>());
        let Chosen { choices, dropped, .. } = choose(self.link, self.policy, &target, &needs).await?;
        *self.chosen = Some((target, choices));
        Ok(dropped)
    }
}
