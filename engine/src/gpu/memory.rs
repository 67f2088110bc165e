//! Asks the graphics API how much memory an adapter can spare, which wgpu does not tell.

/// None if the API does not say, as OpenGL does not.
pub(crate) fn free_memory(adapter: &wgpu::Adapter) -> Option<u64> {
    vulkan(adapter).or_else(|| native(adapter))
}

#[cfg(not(target_vendor = "apple"))]
fn vulkan(adapter: &wgpu::Adapter) -> Option<u64> {
    use ash::vk;
    // SAFETY: the handles are only queried, and only while the adapter is borrowed.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, device) = (adapter.shared_instance(), adapter.raw_physical_device());
    // SAFETY: the device belongs to this instance.
    let memory = unsafe { instance.raw_instance().get_physical_device_memory_properties(device) };
    let heaps = memory.memory_heaps_as_slice().iter().enumerate();
    let local = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    let (index, heap) = local.max_by_key(|(_, heap)| heap.size)?;
    if instance.instance_api_version() < vk::API_VERSION_1_1
        || !adapter.physical_device_capabilities().supports_extension(ash::ext::memory_budget::NAME)
    {
        return Some(heap.size);
    }
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
    // SAFETY: the function and the extension were both found to be there.
    unsafe { instance.raw_instance().get_physical_device_memory_properties2(device, &mut properties) };
    Some(budget.heap_budget[index].saturating_sub(budget.heap_usage[index]))
}

#[cfg(target_vendor = "apple")]
fn vulkan(_: &wgpu::Adapter) -> Option<u64> {
    None
}

#[cfg(target_vendor = "apple")]
fn native(adapter: &wgpu::Adapter) -> Option<u64> {
    use objc2_metal::MTLDevice;
    // SAFETY: the device is only queried, and only while the adapter is borrowed.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let device = adapter.raw_device();
    Some(device.recommendedMaxWorkingSetSize().saturating_sub(device.currentAllocatedSize() as u64))
}

#[cfg(windows)]
fn native(adapter: &wgpu::Adapter) -> Option<u64> {
    // SAFETY: the adapter is only queried, and only while it is borrowed.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    // The default segment group is the adapter's local memory.
    let memory = adapter.raw_adapter().query_video_memory_info(Default::default()).ok()?;
    Some(memory.Budget.saturating_sub(memory.CurrentUsage))
}

#[cfg(not(any(windows, target_vendor = "apple")))]
fn native(_: &wgpu::Adapter) -> Option<u64> {
    None
}
