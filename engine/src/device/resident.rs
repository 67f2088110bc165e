//! A model where it is loaded: how far its caches may grow there, and their growing.

use std::sync::Arc;

use keel_core::{Candidate, Fault, PerGroup, Shortage};
use keel_shaders::layout::PAGE_TOKENS;

use super::job::Job;
use super::ledger::Claim;
use super::link::Link;
use super::list::Device;
use super::options::Policy;
use super::placement::{MemoryPlan, Shard};
use super::planning::Rooms;
use super::protocol::Target;
use super::room::{DRIVER_MARGIN, MemoryLimit, Room};
use super::status::ContextLimit;
use crate::gpu;
use crate::graph::Capacity;

pub(super) struct Resident {
    pub shards: Vec<Shard>,
    pub capacity: Capacity,
    /// How the adapter of the first shard was opened.
    pub target: Option<Target>,
    pub encoder: Option<Seat>,
    /// They keep other models of this process off its memory.
    _claims: Vec<Arc<Claim>>,
}

/// Where the image encoder is loaded.
pub(super) struct Seat {
    pub device: Device,
    /// Those that a tile may have. A much smaller one may fit on a GPU where this did not.
    pub tokens: std::ops::RangeInclusive<usize>,
    pub bytes: u64,
    pub _claim: Option<Arc<Claim>>,
}

/// The largest capacity that the devices of `shards` have room for, with no node moved. It is at least for `least` tokens.
pub(super) fn widest(
    job: &Job,
    shards: &[Shard],
    rooms: &Rooms,
    least: usize,
    capacity: impl Fn(usize) -> Capacity,
) -> (Capacity, ContextLimit) {
    let obstacle = |tokens: usize| {
        let capacity = capacity(tokens);
        let room = |shard: &Shard| rooms.each.iter().find(|room| room.device == shard.device);
        let needs = shards.iter().filter_map(|shard| Some((room(shard)?, while_growing(shard, capacity))));
        match () {
            () if !is_within_limits(shards, capacity) => Some(ContextLimit::Adapter),
            () if !fit(needs, rooms.host.pinnable) => Some(ContextLimit::Memory),
            () => None,
        }
    };
    let [mut fitting, mut beyond] = [least / PAGE_TOKENS, job.max_tokens.div_ceil(PAGE_TOKENS) + 1];
    while fitting + 1 < beyond {
        let pages = fitting.midpoint(beyond);
        *if obstacle(pages * PAGE_TOKENS).is_none() { &mut fitting } else { &mut beyond } = pages;
    }
    let tokens = least.max(job.max_tokens.min(fitting * PAGE_TOKENS));
    let otherwise = if job.has_whole_context { ContextLimit::Training } else { ContextLimit::Options };
    (
        capacity(tokens),
        obstacle(beyond * PAGE_TOKENS).filter(|_| tokens < job.max_context).unwrap_or(otherwise),
    )
}

pub(super) fn is_within_limits(shards: &[Shard], capacity: Capacity) -> bool {
    shards.iter().all(|shard| match &shard.device {
        Device::Gpu(adapter) => gpu::is_within_limits(&shard.subgraph, capacity, adapter),
        Device::Cpu => true,
    })
}

fn while_growing(shard: &Shard, capacity: Capacity) -> u64 {
    let plan = MemoryPlan::new(&shard.subgraph, capacity, !shard.holding.is_cpu);
    plan.total() + gpu::largest_growth(&shard.subgraph, capacity) as u64
}

/// Whether each room has these bytes, where all of them share `host_bytes` of the system's.
fn fit<'a>(mut needs: impl Iterator<Item = (&'a Room, u64)>, host_bytes: u64) -> bool {
    let left = needs.try_fold(host_bytes, |left, (room, bytes)| {
        left.checked_sub(Some(bytes.saturating_sub(room.own)).filter(|from_host| *from_host <= room.shared)?)
    });
    left.is_some()
}

impl Resident {
    pub(super) fn new(shards: Vec<Shard>, capacity: Capacity, policy: &Policy) -> Self {
        Self { _claims: claims(&shards, policy), shards, capacity, target: None, encoder: None }
    }

    /// What a shard's device has left now.
    pub(super) async fn room_beside(
        &self,
        shard: &Shard,
        link: &mut Link,
        policy: &Policy,
    ) -> Result<Room, Fault> {
        let Device::Gpu(adapter) = &shard.device else { return Ok(Room::CPU) };
        let mut memory = link.memory(adapter).await.map_err(|fault| fault.on(&shard.device.key()))?;
        // By now the driver has taken what the margin kept for it.
        let heaps = memory.iter_mut().flat_map(|memory| &mut memory.heaps);
        heaps.for_each(|heap| heap.usage = heap.usage.saturating_sub(DRIVER_MARGIN));
        let encoder =
            self.encoder.as_ref().filter(|seat| seat.device == shard.device).map_or(0, |seat| seat.bytes);
        let limit = policy.memory.map(|limit| match limit {
            MemoryLimit::Model(bytes) => {
                MemoryLimit::Model(bytes.saturating_sub(shard.memory.total() + encoder))
            }
            MemoryLimit::Process(_) => limit,
        });
        Ok(Room::of(adapter, memory.as_ref(), policy.ledger.held_on(adapter), limit))
    }

    /// The pages that would end a shortage, if there is memory for them now. Other models may have come since the plan.
    pub(super) async fn affordable(
        &self,
        Shortage { group, least, most, .. }: Shortage,
        link: &mut Link,
        policy: &Policy,
    ) -> Result<Option<PerGroup<usize>>, Fault> {
        let mut rooms = Vec::new();
        for shard in &self.shards {
            rooms.push(self.room_beside(shard, link, policy).await?);
        }
        let host = (policy.host)().beside(policy.ledger.pinned());
        let with = |count: usize| {
            PerGroup::from_fn(|other| if other == group { count } else { self.capacity.pages[other] })
        };
        Ok([most, least].map(with).into_iter().find(|&pages| {
            let more = |shard: &Shard| {
                while_growing(shard, Capacity { pages, ..self.capacity }) - shard.memory.total()
            };
            fit(rooms.iter().zip(self.shards.iter().map(more)), host.pinnable)
        }))
    }

    pub(super) fn grown(mut self, pages: PerGroup<usize>, policy: &Policy) -> Self {
        self.capacity.pages = pages;
        for shard in &mut self.shards {
            let before = shard.memory.total();
            shard.memory = MemoryPlan::new(&shard.subgraph, self.capacity, !shard.holding.is_cpu);
            let is_shared =
                !matches!(&shard.device, Device::Gpu(adapter) if adapter.class == gpu::Class::Discrete);
            shard.from_host += if is_shared { shard.memory.total() - before } else { 0 };
        }
        Self { _claims: claims(&self.shards, policy), ..self }
    }
}

fn claims(shards: &[Shard], policy: &Policy) -> Vec<Arc<Claim>> {
    let claim = |shard: &Shard| policy.ledger.claim(&shard.device, shard.memory.total(), shard.from_host);
    shards.iter().filter_map(claim).collect()
}
