//! What a device can give a model, from what its API says of its memory.

use bytesize::ByteSize;
use keel_core::{Fault, FaultKind};

use super::host::Host;
use super::list::Device;
use crate::gpu::{AdapterInfo, Class, Heap, Memory};

/// Left for the driver's own use, and for staging uploads.
pub(crate) const DRIVER_MARGIN: u64 = 256 << 20;
/// A card leaves an eighth of itself within these bounds, since it may drive a display whose windows come and go.
const DISPLAY_MARGIN: [u64; 2] = [512 << 20, 1 << 30];

/// The user's limit on each adapter's memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum MemoryLimit {
    Model(u64),
    /// For all of the process's models together.
    Process(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct Room {
    pub device: Device,
    /// The bytes that it alone can use.
    pub own: u64,
    /// The most that it can take of the system's memory besides, if that has them.
    pub shared: u64,
}

impl Room {
    pub(crate) const CPU: Self = Self { device: Device::Cpu, own: 0, shared: u64::MAX };

    /// Other models of this process have `held` bytes of it. Whoever sets a `limit` has decided what the display gets.
    pub(crate) fn of(
        adapter: &AdapterInfo,
        memory: Option<&Memory>,
        held: u64,
        limit: Option<MemoryLimit>,
    ) -> Self {
        let free = |heaps: &[Heap], margin: u64| {
            let unclaimed = heaps.iter().map(|heap| heap.size).sum::<u64>().saturating_sub(held);
            heaps.iter().map(Heap::free).sum::<u64>().min(unclaimed).saturating_sub(margin)
        };
        let (own, shared) = match (adapter.class, memory) {
            (Class::Software, _) | (Class::Integrated, None) => (0, u64::MAX),
            // Every heap is the same chips, however the driver divides them.
            (Class::Integrated, Some(memory)) => {
                let all = free(&memory.heaps, DRIVER_MARGIN);
                let own = memory.carved_out.saturating_sub(held + DRIVER_MARGIN).min(all);
                (own, all - own)
            }
            (Class::Discrete | Class::Other, memory) => {
                // A small local heap beside the largest is a window into it, for the CPU.
                let local = memory.iter().flat_map(|memory| &memory.heaps).filter(|heap| heap.is_local);
                let own = local.max_by_key(|heap| heap.size).map_or(u64::MAX, |&heap| {
                    let for_display = (heap.size / 8).clamp(DISPLAY_MARGIN[0], DISPLAY_MARGIN[1]);
                    free(&[heap], if limit.is_some() { DRIVER_MARGIN } else { for_display })
                });
                (own, 0)
            }
        };
        Self { device: Device::Gpu(adapter.clone()), own, shared }.at_most(match limit {
            Some(MemoryLimit::Model(bytes)) => bytes,
            Some(MemoryLimit::Process(bytes)) => bytes.saturating_sub(held),
            None => u64::MAX,
        })
    }

    pub(crate) fn at_most(self, bytes: u64) -> Self {
        let own = self.own.min(bytes);
        Self { own, shared: self.shared.min(bytes - own), ..self }
    }

    /// Whether it would take memory of the system's that cannot be paged out.
    pub(crate) fn pins(&self) -> bool {
        self.shared > 0 && matches!(&self.device, Device::Gpu(adapter) if !adapter.is_software())
    }

    /// What it can give if no other device takes any of the system's memory.
    pub(crate) fn bytes(&self, host: Host) -> u64 {
        self.own.saturating_add(self.shared.min(if self.pins() { host.pinnable } else { host.free }))
    }
}

/// Metal drops work that does not fit in memory and reports success, so the only sign is a bad receipt.
pub(crate) fn blame_memory(fault: Fault, adapter: &AdapterInfo, memory: &Memory, host: Host) -> Fault {
    let figures = match memory.heaps.iter().find(|heap| heap.usage > heap.budget) {
        _ if adapter.is_software() => return fault,
        Some(heap) => format!("it holds {} and may hold {}", ByteSize(heap.usage), ByteSize(heap.budget)),
        None if adapter.class == Class::Integrated && host.available < DRIVER_MARGIN => {
            format!("it shares the system's, of which {} is left", ByteSize(host.available))
        }
        None => return fault,
    };
    let detail = format!(
        "the device is out of memory, and dropped work ({figures}); close other programs, or choose a smaller context"
    );
    Fault { kind: FaultKind::OutOfMemory, detail, ..fault }
}
