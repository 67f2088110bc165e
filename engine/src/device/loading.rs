//! Puts a model on the ladder's present device, and on those after it for what does not fit.

use bytesize::ByteSize;
use keel_core::{Candidate, Fault, Ladder, Limits};
use keel_shaders::{CacheFormat, Capabilities};

use super::choose::{Chosen, choose};
use super::job::Job;
use super::link::Link;
use super::list::Device;
use super::opening::open;
use super::options::Policy;
use super::overflow;
use super::placement::{Demand, Shard};
use super::planning::Rooms;
use super::protocol::{Call, GraphId, Part, Reply, Target};
use super::resident::{Resident, is_within_limits, widest};
use super::status::{DeviceStatus, Placement};
use crate::cpu::Multiplier;
use crate::gpu::Requirement;
use crate::graph::{Capacity, Fusion};
use crate::progress::LoadStage;

pub(super) struct Loading<'a> {
    pub job: &'a Job,
    pub policy: &'a Policy,
    pub ladder: &'a Ladder<Device>,
    pub link: &'a mut Link,
    /// Set to what the chosen kernels need, even if loading then fails.
    pub in_use: &'a mut Capabilities,
}

/// Where each node is to go.
struct Plan {
    rooms: Rooms,
    shards: Vec<Shard>,
    /// Why that is not all on the best device.
    notes: Vec<String>,
}

impl Loading<'_> {
    /// Requests that are under way are given `context_in_use` if any placement has room for it.
    pub(super) async fn load(
        mut self,
        mut fallbacks: Vec<String>,
        context_in_use: usize,
    ) -> Result<(DeviceStatus, Resident, Limits), Fault> {
        *self.in_use = Capabilities::empty();
        let job = self.job;
        let cache = if self.ladder.wide_cache && job.cache == CacheFormat::F16 {
            CacheFormat::F32
        } else {
            job.cache
        };
        let budget = self.ladder.device().unwrap_or(&Device::Cpu).step_budget();
        let capacity_for = |tokens: usize| job.capacity(budget, cache, tokens);

        let in_use = if context_in_use > job.min_context {
            self.plan(capacity_for(context_in_use)).await.ok()
        } else {
            None
        };
        let (least, Plan { rooms, shards, notes }) =
            match in_use.filter(|plan| is_within_limits(&plan.shards, capacity_for(context_in_use))) {
                Some(plan) => (context_in_use, plan),
                None => (job.min_context, self.plan(capacity_for(job.min_context)).await?),
            };
        let (largest, context_limit) = widest(job, &shards, &rooms, least, capacity_for);
        let capacity = Capacity { context: largest.context, ..capacity_for(least) };
        let mut resident = Resident::new(shards, capacity, self.policy);

        let is_stretched = context_in_use > job.min_context && (least < context_in_use || !notes.is_empty());
        fallbacks.extend(notes);
        fallbacks.extend(
            (self.policy.fusion == Fusion::Off).then(|| "fusion is turned off by KEEL_DISABLE".into()),
        );
        let mut status = DeviceStatus {
            name: "CPU".into(),
            backend: "CPU".into(),
            context: capacity.context,
            context_limit,
            fallbacks,
            is_working: true,
            ..Default::default()
        };
        let mut parts = Vec::new();
        for shard in &resident.shards {
            let part = self.part(shard, rooms.bytes_on(&shard.device), capacity, &mut status).await;
            parts.push(part.map_err(|fault| fault.on(&shard.device.key()))?);
        }
        resident.target = parts[0].gpu.as_ref().map(|(target, _)| target.clone());
        let queues_steps = matches!(&parts[..], [only] if only.gpu.is_some()) && !self.policy.takes_turns;
        let measures_steps =
            job.traits.has_drafter || job.is_draft || parts.iter().all(|part| part.gpu.is_none());
        let location = job.location.clone().into();
        let fingerprint = job.fingerprint;
        let load = Call::Load {
            graph: GraphId::MAIN,
            role: job.role,
            location,
            fingerprint,
            capacity,
            fusion: self.policy.fusion,
            parts,
        };
        let on_gpus = status.placement.iter().filter(|part| part.is_gpu).map(|part| part.memory.weights);
        self.policy.meter.begin(LoadStage::Uploading, Some(on_gpus.sum()));
        let Reply::Allocated(allocated) = self.link.call(load).await? else {
            return Err(Fault::misunderstood());
        };
        status.placement.iter_mut().zip(allocated).for_each(|(placement, bytes)| placement.allocated = bytes);
        status.capabilities = self.in_use.names().into_iter().map(String::from).collect();
        let limits = Limits {
            context: capacity.context,
            pages: capacity.pages,
            max_pages: largest.pages,
            budget: job.budget(budget),
            queues_steps,
            is_stretched,
            measures_steps,
        };
        Ok((status, resident, limits))
    }

    async fn plan(&mut self, capacity: Capacity) -> Result<Plan, Fault> {
        let Job { graph, gpu_layers, .. } = self.job;
        let demand = Demand { graph, capacity, fusion: self.policy.fusion, gpu_layers: *gpu_layers };
        let rooms =
            Rooms::survey(self.link, self.policy, self.ladder.remaining(), demand, self.ladder.offloads)
                .await?;
        let (shards, mut notes) = overflow::place(self.link, self.policy, demand, &rooms).await?;
        let first = &rooms.each[0];
        let Shard { device, holding, .. } = &shards[0];
        if *device != first.device || holding.stages.start > demand.first_on_gpus() || holding.cpu_experts > 0
        {
            let room = ByteSize(first.bytes(rooms.host));
            let needed = demand.whole();
            let outcome = match (*device == first.device, first.pins()) {
                (true, _) if holding.cpu_experts > 0 => "; some experts go to the CPU",
                (true, _) => "",
                (false, true) => {
                    "; it gets no layers, since it shares the memory that the CPU needs for the rest"
                }
                (false, false) => "; it gets no layers",
            };
            let label = first.device.label();
            notes.insert(
                0,
                format!("{label} has room for {room}, and the whole model needs {needed}{outcome}"),
            );
        }
        Ok(Plan { rooms, shards, notes })
    }

    /// Chooses a shard's kernels, and adds it to the status.
    async fn part(
        &mut self,
        Shard { device, holding, subgraph, memory, .. }: &Shard,
        room: u64,
        capacity: Capacity,
        status: &mut DeviceStatus,
    ) -> Result<Part, Fault> {
        let layers =
            holding.stages.end.min(self.job.graph.stages() - 1).saturating_sub(holding.stages.start.max(1));
        let expert_layers = if holding.is_cpu { holding.cpu_experts.saturating_sub(1) } else { 0 };
        status.placement.push(Placement {
            device: device.label(),
            is_gpu: !holding.is_cpu,
            layers,
            expert_layers,
            memory: *memory,
            allocated: None,
        });
        let part = Part { holding: holding.clone(), gpu: None, precision: self.policy.precision };
        let Device::Gpu(adapter) = device else {
            status.kernels.push(Multiplier::new(part.precision).label());
            return Ok(part);
        };

        let capabilities = adapter.advertised - self.policy.disabled - self.ladder.forbidden();
        let (target, refusal) = open(
            self.link,
            Target { adapter: adapter.clone(), capabilities, timeout: self.policy.timeout, room },
        )
        .await?;
        status.fallbacks.extend(refusal.map(|fault| format!("{}: {fault}", device.label())));
        status.fallbacks.extend(adapter.dxc_failure.clone());
        let unfit = self.policy.pinned.iter().filter(|pinned| !target.capabilities.contains(pinned.needs));
        status.fallbacks.extend(unfit.map(|pinned| {
            format!("KEEL_KERNELS names {}, which {} cannot run", pinned.name, device.label())
        }));
        let needs = Requirement::of(subgraph, capacity.cache);
        let Chosen { choices, dropped, .. } = choose(self.link, self.policy, &target, &needs).await?;
        *self.in_use |= choices.capabilities();
        if !status.is_gpu {
            let disabled = (adapter.advertised & self.policy.disabled).names().into_iter();
            status.fallbacks.extend(disabled.map(|name| format!("{name} is turned off by KEEL_DISABLE")));
            (status.name, status.driver) = (adapter.name.clone(), adapter.driver.clone());
            (status.backend, status.is_gpu) = (adapter.api.name().into(), true);
            status.kernels.extend(choices.variants.iter().map(|(requirement, name)| requirement.label(name)));
        }
        status.fallbacks.extend(dropped.clone());
        status.dropped_kernels.extend(dropped);
        Ok(Part { gpu: Some((target, choices)), ..part })
    }
}
