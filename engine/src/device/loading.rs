//! Puts a model on the ladder's present device, and on those after it for what does not fit.

use std::sync::Arc;

use bytesize::ByteSize;
use keel_shaders::{CacheFormat, Capabilities};

use super::choose::{Chosen, choose};
use super::ladder::Ladder;
use super::ledger::Claim;
use super::link::Link;
use super::list::Device;
use super::opening::open;
use super::placement::{Demand, Share};
use super::planning::Rooms;
use super::protocol::{Call, Part, Reply, Target};
use super::{DeviceStatus, Job, Placement, Policy, overflow};
use crate::cpu::Multiplier;
use crate::gpu::Requirement;
use crate::graph::{Capacity, Fault};

pub(super) struct Loading<'a> {
    pub job: &'a Job,
    pub policy: &'a Policy,
    pub ladder: &'a Ladder,
    pub link: &'a mut Link,
    /// Set to what the chosen kernels need, even if loading then fails.
    pub in_use: &'a mut Capabilities,
}

impl Loading<'_> {
    /// The claims keep other models of this process off its memory, for as long as they are held.
    pub(super) fn load(
        mut self,
        mut fallbacks: Vec<String>,
    ) -> Result<(DeviceStatus, Vec<Arc<Claim>>), Fault> {
        *self.in_use = Capabilities::empty();
        let cache = if self.ladder.wide_cache && self.job.cache == CacheFormat::F16 {
            CacheFormat::F32
        } else {
            self.job.cache
        };
        let capacity = self.job.capacity(self.ladder.step_budget(), cache);
        let demand = Demand { graph: &self.job.graph, capacity, gpu_layers: self.job.gpu_layers };
        let rooms =
            Rooms::survey(self.link, self.policy, self.ladder.remaining(), demand, self.ladder.offloads)?;
        let (shares, left_out) = overflow::place(self.link, self.policy, demand, &rooms)?;
        let first = &rooms.each[0];
        if shares[0].device != first.device || shares[0].stages.start > demand.first_on_gpus() {
            let (room, needed) = (ByteSize(first.bytes(rooms.host)), demand.whole());
            let outcome = match (shares[0].device == first.device, first.pins()) {
                (true, _) => "",
                (false, true) => {
                    "; it gets no layers, since it shares the memory that the CPU needs for the rest"
                }
                (false, false) => "; it gets no layers",
            };
            fallbacks.push(format!(
                "{} has room for {room}, and the whole model needs {needed}{outcome}",
                first.device.label()
            ));
        }
        fallbacks.extend(left_out);
        let claims = shares.iter().filter_map(|share| self.policy.ledger.claim(share)).collect();

        let mut status = DeviceStatus {
            name: "CPU".into(),
            backend: "CPU".into(),
            fallbacks,
            is_working: true,
            ..Default::default()
        };
        let parts = shares.iter().map(|share| {
            let room = rooms.bytes_on(&share.device);
            self.part(share, room, capacity, &mut status).map_err(|fault| fault.on(&share.device.key()))
        });
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        parts.reverse();
        let (location, fingerprint) = (self.job.location.clone(), self.job.fingerprint);
        let Reply::Loaded(allocated) =
            self.link.call(Call::Load { location, fingerprint, capacity, parts })?
        else {
            return Err(Fault::misunderstood());
        };
        status
            .placement
            .iter_mut()
            .rev()
            .zip(allocated)
            .for_each(|(placement, bytes)| placement.allocated = bytes);
        status.capabilities = self.in_use.names().into_iter().map(String::from).collect();
        Ok((status, claims))
    }

    /// Chooses a share's kernels, and adds it to the status.
    fn part(
        &mut self,
        Share { device, stages, memory, .. }: &Share,
        room: u64,
        capacity: Capacity,
        status: &mut DeviceStatus,
    ) -> Result<Part, Fault> {
        let layers = stages.end.min(self.job.graph.stages() - 1) - stages.start.max(1);
        let is_gpu = *device != Device::Cpu;
        status.placement.push(Placement {
            device: device.label(),
            is_gpu,
            layers,
            memory: *memory,
            allocated: None,
        });
        let part = Part { stages: stages.clone(), gpu: None, precision: self.policy.precision };
        let Device::Gpu(adapter) = device else {
            status.kernels.push(Multiplier::new(part.precision).label());
            return Ok(part);
        };

        let capabilities = adapter.advertised - self.policy.disabled - self.ladder.forbidden();
        let (target, refusal) = open(
            self.link,
            Target { adapter: adapter.clone(), capabilities, timeout: self.policy.timeout, room },
        )?;
        status.fallbacks.extend(refusal.map(|fault| format!("{}: {fault}", device.label())));
        status.fallbacks.extend(adapter.dxc_failure.clone());
        for pinned in self.policy.pinned.iter().filter(|pinned| !target.capabilities.contains(pinned.needs)) {
            log::warn!("KEEL_KERNELS names {}, which {} cannot run", pinned.name, device.label());
        }
        let needs = Requirement::of(&self.job.graph.part(stages.clone()), capacity.cache);
        let Chosen { choices, dropped, .. } = choose(self.link, self.policy, &target, &needs)?;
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
