//! Puts a model on the ladder's present device, and on those after it for what does not fit.

use bytesize::ByteSize;
use keel_shaders::{CacheFormat, Capabilities};

use super::choose::choose;
use super::ladder::Ladder;
use super::link::Link;
use super::list::Device;
use super::opening::open;
use super::placement::{self, MemoryPlan, Room, Share};
use super::protocol::{Call, Part, Reply, Target};
use super::{DeviceStatus, Job, Placement, Policy};
use crate::cpu::Multiplier;
use crate::gpu::{AdapterInfo, Need};
use crate::graph::{Capacity, Fault, FaultKind};

/// Left for the driver's own use, and for staging uploads.
const RESERVED_BYTES: u64 = 256 << 20;
/// How much of its share a device keeps each time that it runs out of memory.
const SQUEEZE: f64 = 0.7;

pub(super) struct Loading<'a> {
    pub job: &'a Job,
    pub policy: &'a Policy,
    pub ladder: &'a Ladder,
    pub link: &'a mut Link,
    /// Set to what the chosen kernels need, even if loading then fails.
    pub in_use: &'a mut Capabilities,
}

impl Loading<'_> {
    pub(super) fn load(mut self, fallbacks: Vec<String>) -> Result<DeviceStatus, Fault> {
        *self.in_use = Capabilities::empty();
        let cache = if self.ladder.wide_cache && self.job.cache == CacheFormat::F16 {
            CacheFormat::F32
        } else {
            self.job.cache
        };
        let capacity = self.job.capacity(self.ladder.appetite(), cache);
        let rooms = self.rooms(capacity)?;
        let shares = placement::place(&self.job.graph, capacity, &rooms, self.job.gpu_layers)
            .map_err(|figures| Fault::new(FaultKind::Permanent, figures))?;

        let mut status = DeviceStatus {
            name: "CPU".into(),
            backend: "CPU".into(),
            fallbacks,
            is_working: true,
            ..Default::default()
        };
        if shares[0].device != rooms[0].device || (shares.len() > 1 && self.job.gpu_layers.is_none()) {
            let (room, needed) = (ByteSize(rooms[0].bytes), MemoryPlan::new(&self.job.graph, capacity, true));
            status.fallbacks.push(format!(
                "{} has room for {room}, and the whole model needs {needed}",
                rooms[0].device.label()
            ));
        }
        let parts = shares.iter().map(|share| {
            let room = rooms.iter().find(|room| room.device == share.device).map_or(0, |room| room.bytes);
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
        Ok(status)
    }

    fn rooms(&mut self, capacity: Capacity) -> Result<Vec<Room>, Fault> {
        let (host, mut rooms) = (placement::host_memory(), Vec::<Room>::new());
        let whole = MemoryPlan::new(&self.job.graph, capacity, true).total();
        for device in self.ladder.remaining() {
            let Device::Gpu(adapter) = device else { continue };
            // Another API may list the same card again.
            let is_other = |first: &AdapterInfo| {
                first.is_software() == adapter.is_software()
                    && (first.api == adapter.api || first.is_software())
            };
            match rooms.first() {
                Some(Room { device: Device::Gpu(first), bytes }) if *bytes >= whole || !is_other(first) => {
                    continue;
                }
                _ => {}
            }
            let free = match self
                .link
                .call(Call::Memory(adapter.clone()))
                .map_err(|fault| fault.on(&device.key()))?
            {
                _ if adapter.is_software() => host,
                Reply::Memory(free) => free.map_or(u64::MAX, |free| free.saturating_sub(RESERVED_BYTES)),
                _ => return Err(Fault::misunderstood()),
            };
            let mut bytes = free.min(self.policy.memory);
            if rooms.is_empty() && self.ladder.squeezes > 0 {
                bytes = (bytes.min(whole) as f64 * SQUEEZE.powi(self.ladder.squeezes)) as u64;
            }
            rooms.push(Room { device: device.clone(), bytes });
        }
        if self.ladder.remaining().contains(&Device::Cpu)
            || self.job.gpu_layers.is_some_and(|count| count + 2 < self.job.graph.stages())
        {
            rooms.push(Room { device: Device::Cpu, bytes: host });
        }
        Ok(rooms)
    }

    /// Chooses a share's kernels, and adds it to the status.
    fn part(
        &mut self,
        Share { device, stages, memory }: &Share,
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
        for pinned in self.policy.pinned.iter().filter(|pinned| !target.capabilities.contains(pinned.needs)) {
            log::warn!("KEEL_KERNELS names {}, which {} cannot run", pinned.name, device.label());
        }
        let needs = Need::of(&self.job.graph.part(stages.clone()), capacity.cache);
        let (choices, dropped) = choose(self.link, self.policy, &target, &needs)?;
        *self.in_use |= choices.capabilities();
        if !status.is_gpu {
            let disabled = (adapter.advertised & self.policy.disabled).names().into_iter();
            status.fallbacks.extend(disabled.map(|name| format!("{name} is turned off by KEEL_DISABLE")));
            (status.name, status.driver) = (adapter.name.clone(), adapter.driver.clone());
            (status.backend, status.is_gpu) = (adapter.api.name().into(), true);
            status.kernels.extend(choices.variants.iter().map(|(need, name)| need.label(name)));
        }
        status.fallbacks.extend(dropped);
        Ok(Part { gpu: Some((target, choices)), ..part })
    }
}
