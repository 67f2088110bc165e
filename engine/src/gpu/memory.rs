//! Asks the graphics API about an adapter's memory, which wgpu does not tell.

use serde::{Deserialize, Serialize};

use super::heap::Heap;

/// An adapter's memory at one moment, as its API describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Memory {
    pub heaps: Vec<Heap>,
    /// Of an integrated GPU: what is free of the memory that the firmware keeps from the operating system for it.
    pub carved_out: u64,
}

impl Memory {
    /// None if the API does not say, as OpenGL does not.
    pub(crate) fn of(adapter: &wgpu::Adapter) -> Option<Self> {
        let Some(heaps) = super::vulkan::heaps(adapter) else { return native(adapter) };
        // AMD's driver for Windows lists the carve-out as local, and the system's memory beside it. Its
        // driver for Linux splits their sum by a ratio instead, so there the kernel is asked.
        let carved_out = if cfg!(windows) && heaps.iter().any(|heap| !heap.is_local) {
            heaps.iter().filter(|heap| heap.is_local).map(Heap::free).sum()
        } else {
            amdgpu_carve_out(&adapter.get_info().device_pci_bus_id).unwrap_or(0)
        };
        Some(Self { heaps, carved_out })
    }
}

fn amdgpu_carve_out(address: &str) -> Option<u64> {
    let figure = |name: &str| {
        let text = std::fs::read_to_string(format!("/sys/bus/pci/devices/{address}/mem_info_vram_{name}"));
        text.ok()?.trim().parse::<u64>().ok()
    };
    figure("total")?.checked_sub(figure("used")?)
}

#[cfg(target_vendor = "apple")]
fn native(adapter: &wgpu::Adapter) -> Option<Memory> {
    use objc2_metal::MTLDevice;
    // SAFETY: the device is only queried, and only while the adapter is borrowed.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let device = adapter.raw_device();
    let size = device.recommendedMaxWorkingSetSize();
    let heap = Heap { size, budget: size, usage: device.currentAllocatedSize() as u64, is_local: true };
    Some(Memory { heaps: vec![heap], carved_out: 0 })
}

#[cfg(windows)]
fn native(adapter: &wgpu::Adapter) -> Option<Memory> {
    let is_discrete = adapter.get_info().device_type == wgpu::DeviceType::DiscreteGpu;
    // SAFETY: the adapter is only queried, and only while it is borrowed.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    // SAFETY: this only fills a structure.
    let description = unsafe { adapter.raw_adapter().GetDesc1() }.ok()?;
    let dedicated = description.DedicatedVideoMemory as u64;
    // The default segment group is a card's own memory, and all that an integrated GPU can use.
    let local = adapter.raw_adapter().query_video_memory_info(Default::default()).ok()?;
    let size = if is_discrete { dedicated } else { dedicated + description.SharedSystemMemory as u64 };
    let heap = Heap { size, budget: local.Budget, usage: local.CurrentUsage, is_local: true };
    Some(Memory { heaps: vec![heap], carved_out: dedicated })
}

#[cfg(not(any(windows, target_vendor = "apple")))]
fn native(_: &wgpu::Adapter) -> Option<Memory> {
    None
}
