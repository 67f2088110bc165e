//! Finds the devices that a model can be spread over, and the room that each has now.

use keel_core::{Candidate, Fault};

use super::host::Host;
use super::job::Job;
use super::link::Link;
use super::list::Device;
use super::options::Policy;
use super::placement::Demand;
use super::protocol::Holding;
use super::room::Room;
use crate::gpu::{AdapterInfo, Heap};

/// How much of its shard a device keeps each time that it runs out of memory.
const KEPT_AFTER_OFFLOAD: f64 = 0.7;

pub(super) struct Rooms {
    /// In the order to fill them. The first is the device that the model is meant for.
    pub each: Vec<Room>,
    pub host: Host,
}

impl Rooms {
    /// The first of `devices` has run out of memory `offloads` times.
    pub(super) async fn survey(
        link: &mut Link,
        policy: &Policy,
        devices: &[Device],
        demand: Demand<'_>,
        offloads: i32,
    ) -> Result<Self, Fault> {
        let host = (policy.host)().beside(policy.ledger.pinned());
        let whole = demand.whole().total();
        let mut each = Vec::<Room>::new();
        let mut cards = Vec::<&AdapterInfo>::new();
        for device in devices.iter().take_while(|device| **device != Device::Cpu) {
            let Device::Gpu(adapter) = device else { continue };
            let is_other_kind =
                cards.first().is_some_and(|first| first.is_software() != adapter.is_software());
            if is_other_kind || cards.iter().any(|card| card.is_same_card(adapter)) {
                continue;
            }
            let memory = link.memory(adapter).await.map_err(|fault| fault.on(&device.key()))?;
            // A card whose memory is unknown would be given everything that is left.
            if !each.is_empty() && memory.is_none() && !adapter.is_software() {
                continue;
            }
            let mut room = Room::of(adapter, memory.as_ref(), policy.ledger.held_on(adapter), policy.memory);
            if each.is_empty() && offloads > 0 {
                // Some drivers of integrated GPUs keep buffers to the local heaps.
                let local = memory
                    .map(|memory| memory.heaps.iter().filter(|heap| heap.is_local).map(Heap::free).sum());
                let failed = room.bytes(host).min(whole).min(local.unwrap_or(u64::MAX));
                room = room.at_most((failed as f64 * KEPT_AFTER_OFFLOAD.powi(offloads)) as u64);
            }
            cards.push(adapter);
            each.push(room);
            if each[0].bytes(host) >= whole {
                break;
            }
        }
        if devices.contains(&Device::Cpu) || demand.first_on_gpus() > 0 {
            each.push(Room::CPU);
        }
        Ok(Self { each, host })
    }

    pub(super) fn bytes_on(&self, device: &Device) -> u64 {
        self.each.iter().find(|room| room.device == *device).map_or(0, |room| room.bytes(self.host))
    }
}

/// The labels of the best adapters, if they cannot hold all of the model that is meant for GPUs.
pub(crate) async fn crowded_adapters(job: &Job, policy: &Policy) -> Vec<String> {
    if job.gpu_layers == Some(0) || !policy.list.wants_adapters() {
        return Vec::new();
    }
    let mut link = Link::new(policy);
    let devices = policy.list.resolve(&link.adapters().await.0).0;
    let Some(Device::Gpu(best)) = devices.first() else { return Vec::new() };
    let demand = Demand {
        graph: &job.graph,
        capacity: job.capacity(devices[0].step_budget(), job.cache, job.min_context),
        fusion: policy.fusion,
        gpu_layers: job.gpu_layers,
    };
    // Loading meets a driver's fault again, and deals with it.
    let Ok(Rooms { each, host }) = Rooms::survey(&mut link, policy, &devices, demand, 0).await else {
        return Vec::new();
    };
    let is_best = |device: &Device| matches!(device, Device::Gpu(adapter) if adapter.class == best.class);
    let fits = demand.place(&each, host).is_ok_and(|shards| {
        let is_as_asked =
            |holding: &Holding| holding.stages.end <= demand.first_on_gpus() && holding.cpu_experts == 0;
        shards.iter().all(|shard| is_best(&shard.device) || is_as_asked(&shard.holding))
    });
    each.iter().filter(|room| !fits && is_best(&room.device)).map(|room| room.device.label()).collect()
}
