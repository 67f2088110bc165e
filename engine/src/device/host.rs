//! How much of the system's memory a model may have.

use sysinfo::{CGroupLimits, MemoryRefreshKind, RefreshKind, System};

/// Kept free on Linux, whose figure for available memory already leaves out what is in use.
const LINUX_RESERVE: u64 = 512 << 20;
/// The least that is left to the system and its programs elsewhere. Larger machines leave an eighth.
const SYSTEM_RESERVE: u64 = 2 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    /// What the CPU may use. It can be paged.
    pub free: u64,
    /// What a GPU may take, which can then not be paged, together with the CPU's shard of that model.
    pub pinnable: u64,
    /// What could be had at this moment without paging.
    pub available: u64,
    /// Whether `free` and `pinnable` leave out what other processes hold.
    pub counts_others: bool,
}

impl Host {
    pub(crate) fn now() -> Self {
        let Ok(system) =
            System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()))
        else {
            return Self::with_available(u64::MAX, 0, None);
        };
        if cfg!(target_os = "linux") {
            Self::with_available(system.available_memory(), system.free_swap(), system.cgroup_limits())
        } else {
            Self::with_total(system.total_memory(), system.available_memory())
        }
    }

    /// A container's own figure for free memory counts cached files as used, though they are given up on demand.
    pub(crate) fn with_available(available: u64, swap: u64, container: Option<CGroupLimits>) -> Self {
        let in_container = container.map(|limits| limits.total_memory.saturating_sub(limits.rss));
        // A system that does not know says zero.
        let least = |on_host: u64| {
            in_container.into_iter().chain([on_host]).filter(|bytes| *bytes > 0).min().unwrap_or(u64::MAX)
        };
        let free = least(available.saturating_add(swap));
        let available = least(available);
        Self { free, pinnable: available.saturating_sub(LINUX_RESERVE), available, counts_others: true }
    }

    /// For macOS and Windows, which readily give up or compress memory that they count as used.
    pub(crate) fn with_total(total: u64, available: u64) -> Self {
        Self {
            free: total,
            pinnable: total.saturating_sub(SYSTEM_RESERVE.max(total / 8)),
            available,
            counts_others: false,
        }
    }

    /// What is left when other models of this process have had GPUs take `pinned` bytes.
    pub(crate) fn beside(self, pinned: u64) -> Self {
        let unseen = if self.counts_others { 0 } else { pinned };
        Self {
            free: self.free.saturating_sub(unseen),
            pinnable: self.pinnable.saturating_sub(unseen),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_full_of_cached_files_still_has_room() {
        let container = CGroupLimits { total_memory: 8000, free_memory: 10, free_swap: 0, rss: 500 };
        assert_eq!(
            [64_000, 2000].map(|on_host| Host::with_available(on_host, 0, Some(container.clone())).free),
            [7500, 2000]
        );
    }

    #[test]
    fn swap_is_no_use_to_a_gpu() {
        let host = Host::with_available(4 << 30, 8 << 30, None);
        assert_eq!((host.free, host.pinnable), (12 << 30, 3584 << 20));
    }
}
