//! What the models of this process hold on each card.
//!
//! Each model may have a worker process of its own, and Metal, DX12 and some Vulkan drivers do not tell a process
//! what the others hold.

use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use super::list::Device;
use crate::gpu::AdapterInfo;

#[derive(Clone, Default)]
pub(super) struct Ledger(Arc<Mutex<Vec<Weak<Claim>>>>);

/// Memory on a card, which counts as taken until this is dropped.
pub(super) struct Claim {
    adapter: AdapterInfo,
    bytes: u64,
    from_host: u64,
}

impl Ledger {
    pub(super) fn of_this_process() -> Self {
        static LEDGER: LazyLock<Ledger> = LazyLock::new(Ledger::default);
        LEDGER.clone()
    }

    /// None for the CPU. `from_host` of the bytes are the system's.
    pub(super) fn claim(&self, device: &Device, bytes: u64, from_host: u64) -> Option<Arc<Claim>> {
        let Device::Gpu(adapter) = device else { return None };
        let claim = Arc::new(Claim { adapter: adapter.clone(), bytes, from_host });
        let mut claims = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        claims.retain(|claim| claim.strong_count() > 0);
        claims.push(Arc::downgrade(&claim));
        Some(claim)
    }

    pub(super) fn held_on(&self, adapter: &AdapterInfo) -> u64 {
        self.sum(|claim| if claim.adapter.is_same_card(adapter) { claim.bytes } else { 0 })
    }

    /// What GPUs hold of the system's memory.
    pub(super) fn pinned(&self) -> u64 {
        self.sum(|claim| claim.from_host)
    }

    fn sum(&self, part: impl Fn(&Claim) -> u64) -> u64 {
        let claims = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        claims.iter().filter_map(Weak::upgrade).map(|claim| part(&claim)).sum()
    }
}
