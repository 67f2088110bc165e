//! One heap of an adapter's memory.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Heap {
    pub size: u64,
    /// What this process may use of it. Only some drivers take off what other processes hold.
    pub budget: u64,
    /// What this process uses.
    pub usage: u64,
    /// Vulkan's "device local". On an integrated GPU that can still be the system's memory.
    pub is_local: bool,
}

impl Heap {
    pub(crate) fn free(&self) -> u64 {
        self.budget.saturating_sub(self.usage)
    }
}
