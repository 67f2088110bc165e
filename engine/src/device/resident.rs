//! A model where it is loaded: how far its caches may grow there, and their growing.

use std::sync::Arc;

use keel_core::{Candidate, Fault, PerGroup, Shortage};
use keel_shaders::layout::PAGE_TOKENS;

use super::job::Job;
use super::ledger::Claim;
use super::link::Link;
use super::list::Device;
use super::options::Policy;
use super::placement::{MemoryPlan, Share};
use super::planning::Rooms;
use super::room::{DRIVER_MARGIN, Room};
use super::status::ContextLimit;
use crate::gpu;
use crate::graph::Capacity;

pub(super) struct Resident {
    pub shares: Vec<Share>,
    pub capacity: Capacity,
    /// They keep other models of this process off its memory.
    _claims: Vec<Arc<Claim>>,
}

/// The largest capacity that the devices of `shares` have room for, with no node moved. It is at least for `least` tokens.
pub(super) fn widest(
    job: &Job,
    shares: &[Share],
    rooms: &Rooms,
    least: usize,
    capacity: impl Fn(usize) -> Capacity,
) -> (Capacity, ContextLimit) {
    let obstacle = |tokens: usize| {
        let capacity = capacity(tokens);
        let room = |share: &Share| rooms.each.iter().find(|room| room.device == share.device);
        let needs = shares.iter().filter_map(|share| Some((room(share)?, while_growing(share, capacity))));
        match () {
            () if !is_within_limits(shares, capacity) => Some(ContextLimit::Adapter),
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

pub(super) fn is_within_limits(shares: &[Share], capacity: Capacity) -> bool {
    shares.iter().all(|share| match &share.device {
        Device::Gpu(adapter) => gpu::is_within_limits(&share.subgraph, capacity, adapter),
        Device::Cpu => true,
    })
}

fn while_growing(share: &Share, capacity: Capacity) -> u64 {
    let plan = MemoryPlan::new(&share.subgraph, capacity, !share.holding.is_cpu);
    plan.total() + gpu::largest_growth(&share.subgraph, capacity) as u64
}

/// Whether each room has these bytes, where all of them share `host_bytes` of the system's.
fn fit<'a>(mut needs: impl Iterator<Item = (&'a Room, u64)>, host_bytes: u64) -> bool {
    let left = needs.try_fold(host_bytes, |left, (room, bytes)| {
        left.checked_sub(Some(bytes.saturating_sub(room.own)).filter(|from_host| *from_host <= room.shared)?)
    });
    left.is_some()
}

impl Resident {
    pub(super) fn new(shares: Vec<Share>, capacity: Capacity, policy: &Policy) -> Self {
        Self {
            _claims: shares.iter().filter_map(|share| policy.ledger.claim(share)).collect(),
            shares,
            capacity,
        }
    }

    /// The pages that would end a shortage, if there is memory for them now. Other models may have come since the plan.
    pub(super) fn affordable(
        &self,
        Shortage { group, least, most }: Shortage,
        link: &mut Link,
        policy: &Policy,
    ) -> Result<Option<PerGroup<usize>>, Fault> {
        let rooms = self.shares.iter().map(|share| {
            let Device::Gpu(adapter) = &share.device else { return Ok(Room::CPU) };
            let mut memory = link.memory(adapter).map_err(|fault| fault.on(&share.device.key()))?;
            // By now the driver has taken what the margin kept for it.
            let heaps = memory.iter_mut().flat_map(|memory| &mut memory.heaps);
            heaps.for_each(|heap| heap.usage = heap.usage.saturating_sub(DRIVER_MARGIN));
            Ok(Room::of(adapter, memory.as_ref(), policy.ledger.held_on(adapter), policy.memory))
        });
        let rooms = rooms.collect::<Result<Vec<_>, Fault>>()?;
        let host = (policy.host)().beside(policy.ledger.pinned());
        let with = |count: usize| {
            PerGroup::from_fn(|other| if other == group { count } else { self.capacity.pages[other] })
        };
        Ok([most, least].map(with).into_iter().find(|&pages| {
            let more = |share: &Share| {
                while_growing(share, Capacity { pages, ..self.capacity }) - share.memory.total()
            };
            fit(rooms.iter().zip(self.shares.iter().map(more)), host.pinnable)
        }))
    }

    pub(super) fn grown(mut self, pages: PerGroup<usize>, policy: &Policy) -> Self {
        self.capacity.pages = pages;
        for share in &mut self.shares {
            let before = share.memory.total();
            share.memory = MemoryPlan::new(&share.subgraph, self.capacity, !share.holding.is_cpu);
            let is_shared =
                !matches!(&share.device, Device::Gpu(adapter) if adapter.class == gpu::Class::Discrete);
            share.from_host += if is_shared { share.memory.total() - before } else { 0 };
        }
        Self::new(self.shares, self.capacity, policy)
    }
}
