//! One layer's KV cache in host memory.

use half::f16;
use half::slice::HalfFloatSliceExt;
use keel_shaders::layout::PAGE_TOKENS;

use crate::graph::{Capacity, Fault, FaultKind, Heads};

pub(super) struct Cache {
    pub keys: Plane,
    pub values: Plane,
}

/// Keys or values, by page, then head, then position.
pub(super) struct Plane {
    heads: Heads,
    stored: Stored,
}

enum Stored {
    Narrow(Vec<f16>),
    Wide(Vec<f32>),
}

impl Cache {
    pub(super) fn new(heads: Heads, capacity: Capacity) -> Result<Self, Fault> {
        Ok(Self { keys: Plane::new(heads, capacity)?, values: Plane::new(heads, capacity)? })
    }
}

impl Plane {
    fn new(heads: Heads, capacity: Capacity) -> Result<Self, Fault> {
        let length = capacity.pages * PAGE_TOKENS * heads.kv * heads.size;
        let failed = |()| out_of_memory("the KV cache does not fit in memory; choose a smaller context");
        // Zeroed memory is not touched until it is used.
        let stored = if capacity.wide_cache {
            Stored::Wide(bytemuck::try_zeroed_vec(length).map_err(failed)?)
        } else {
            Stored::Narrow(bytemuck::try_zeroed_vec(length).map_err(failed)?)
        };
        Ok(Self { heads, stored })
    }

    fn start(&self, slot: usize, head: usize) -> usize {
        ((slot / PAGE_TOKENS * self.heads.kv + head) * PAGE_TOKENS + slot % PAGE_TOKENS) * self.heads.size
    }

    pub(super) fn write(&mut self, slot: usize, head: usize, values: &[f32]) -> Result<(), Fault> {
        let start = self.start(slot, head);
        match &mut self.stored {
            Stored::Wide(stored) => stored[start..][..values.len()].copy_from_slice(values),
            Stored::Narrow(stored) => {
                if !values.iter().all(|value| value.abs() <= f16::MAX.to_f32()) {
                    return Err(Fault::overflow());
                }
                stored[start..][..values.len()].convert_from_f32_slice(values);
            }
        }
        Ok(())
    }

    /// Fills `values` with one head's consecutive slots of one page.
    pub(super) fn read(&self, slot: usize, head: usize, values: &mut [f32]) {
        let start = self.start(slot, head);
        match &self.stored {
            Stored::Wide(stored) => values.copy_from_slice(&stored[start..][..values.len()]),
            Stored::Narrow(stored) => stored[start..][..values.len()].convert_to_f32_slice(values),
        }
    }
}

pub(super) fn out_of_memory(detail: impl Into<String>) -> Fault {
    Fault::new(FaultKind::OutOfMemory, detail)
}
