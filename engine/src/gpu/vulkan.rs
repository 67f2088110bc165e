//! What Vulkan tells of an adapter and wgpu does not pass on. Each function gives none for another API's adapter.

use std::ffi::c_void;

use ash::{ext, khr, vk};

use super::dialect::SpirvDialect;
use super::heap::Heap;
use super::matrices::MatrixShape;

fn query<T>(
    adapter: &wgpu::Adapter,
    ask: impl FnOnce(&wgpu::hal::vulkan::Adapter) -> Option<T>,
) -> Option<T> {
    // SAFETY: the handles are only queried, and only while the adapter is borrowed.
    ask(&*unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?)
}

/// Whether the queries that take a chain of structures can be given that extension's.
fn can_chain(adapter: &wgpu::hal::vulkan::Adapter, extension: &std::ffi::CStr) -> bool {
    adapter.shared_instance().instance_api_version() >= vk::API_VERSION_1_1
        && adapter.physical_device_capabilities().supports_extension(extension)
}

/// Whether the driver says that it has passed Vulkan's conformance tests.
pub(super) fn is_conformant(adapter: &wgpu::Adapter) -> Option<bool> {
    query(adapter, |adapter| {
        let instance = adapter.shared_instance();
        let version = adapter.physical_device_capabilities().properties().api_version;
        let is_core = version.min(instance.instance_api_version()) >= vk::API_VERSION_1_2;
        if !is_core && !can_chain(adapter, khr::driver_properties::NAME) {
            return None;
        }
        let mut driver = vk::PhysicalDeviceDriverProperties::default();
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut driver);
        // SAFETY: the function and the structure were both found to be there.
        unsafe {
            instance
                .raw_instance()
                .get_physical_device_properties2(adapter.raw_physical_device(), &mut properties)
        };
        Some(driver.conformance_version.major > 0)
    })
}

/// Whether the hardware has an instruction for packed int8 dot products.
pub(super) fn has_native_dot(adapter: &wgpu::Adapter) -> Option<bool> {
    query(adapter, |adapter| {
        if !can_chain(adapter, khr::shader_integer_dot_product::NAME) {
            return Some(false);
        }
        let mut dot = vk::PhysicalDeviceShaderIntegerDotProductProperties::default();
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut dot);
        let instance = adapter.shared_instance().raw_instance();
        // SAFETY: the function and the extension were both found to be there.
        unsafe { instance.get_physical_device_properties2(adapter.raw_physical_device(), &mut properties) };
        Some(dot.integer_dot_product4x8_bit_packed_signed_accelerated != 0)
    })
}

pub(super) fn spirv_dialect(adapter: &wgpu::Adapter) -> Option<SpirvDialect> {
    query(adapter, |adapter| {
        let minor = vk::api_version_minor(adapter.physical_device_capabilities().properties().api_version);
        let mut narrow = vk::PhysicalDeviceShaderFloat16Int8Features::default();
        let mut storage = vk::PhysicalDevice16BitStorageFeatures::default();
        if minor >= 1 && can_chain(adapter, khr::shader_float16_int8::NAME) {
            let mut features =
                vk::PhysicalDeviceFeatures2::default().push_next(&mut narrow).push_next(&mut storage);
            let instance = adapter.shared_instance().raw_instance();
            // SAFETY: the function and the extension were both found to be there.
            unsafe { instance.get_physical_device_features2(adapter.raw_physical_device(), &mut features) };
        }
        Some(SpirvDialect {
            version: (1, [0, 3, 5, 6][minor.min(3) as usize]),
            has_dot: minor >= 3 || can_chain(adapter, khr::shader_integer_dot_product::NAME),
            has_int8: narrow.shader_int8 != 0,
            has_f16_inputs: storage.storage_input_output16 != 0,
        })
    })
}

/// Why there is no adapter, in the loader's own words.
pub(crate) fn why_no_adapter() -> String {
    unsafe extern "system" fn listen(
        _: vk::DebugUtilsMessageSeverityFlagsEXT,
        _: vk::DebugUtilsMessageTypeFlagsEXT,
        data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
        heard: *mut c_void,
    ) -> vk::Bool32 {
        // SAFETY: the loader passes live data, and the list that it was given, from within the call that was given it.
        let (message, heard) = unsafe { ((*data).message_as_c_str(), &mut *heard.cast::<Vec<String>>()) };
        heard.extend(message.map(|message| message.to_string_lossy().into()));
        vk::FALSE
    }

    // SAFETY: wgpu has loaded the same library already, or failed to.
    let entry = match unsafe { ash::Entry::load() } {
        Ok(entry) => entry,
        Err(error) => return format!("its loader does not load ({error})"),
    };
    let mut heard = Vec::<String>::new();
    let mut listener = vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
        .message_type(vk::DebugUtilsMessageTypeFlagsEXT::GENERAL)
        .pfn_user_callback(Some(listen))
        .user_data((&raw mut heard).cast());
    let extensions = [ext::debug_utils::NAME.as_ptr()];
    let info =
        vk::InstanceCreateInfo::default().enabled_extension_names(&extensions).push_next(&mut listener);
    // SAFETY: all that `info` points at outlives the instance, from which nothing is made.
    let created =
        unsafe { entry.create_instance(&info, None).map(|instance| instance.destroy_instance(None)) };
    heard.dedup();
    match created {
        _ if !heard.is_empty() => heard[..heard.len().min(3)].join("; "),
        Ok(()) => "its drivers load, and find no device".into(),
        Err(error) => error.to_string(),
    }
}

pub(super) fn heaps(adapter: &wgpu::Adapter) -> Option<Vec<Heap>> {
    query(adapter, |adapter| {
        let instance = adapter.shared_instance().raw_instance();
        let device = adapter.raw_physical_device();
        let budgets = can_chain(adapter, ext::memory_budget::NAME).then(|| {
            let mut budgets = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
            let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budgets);
            // SAFETY: the function and the extension were both found to be there.
            unsafe { instance.get_physical_device_memory_properties2(device, &mut properties) };
            budgets
        });
        // SAFETY: the device belongs to this instance.
        let memory = unsafe { instance.get_physical_device_memory_properties(device) };
        let heaps = memory.memory_heaps_as_slice().iter().enumerate().map(|(index, heap)| Heap {
            size: heap.size,
            budget: budgets.map_or(heap.size, |budgets| budgets.heap_budget[index]),
            usage: budgets.map_or(0, |budgets| budgets.heap_usage[index]),
            is_local: heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL),
        });
        Some(heaps.collect())
    })
}

pub(super) fn matrix_shapes(adapter: &wgpu::Adapter) -> Option<Vec<MatrixShape>> {
    query(adapter, |adapter| {
        if !adapter.physical_device_capabilities().supports_extension(khr::cooperative_matrix::NAME) {
            return None;
        }
        let instance = adapter.shared_instance();
        let extension = khr::cooperative_matrix::Instance::new(instance.entry(), instance.raw_instance());
        // SAFETY: the device belongs to this instance, and has the extension.
        let shapes = unsafe {
            extension.get_physical_device_cooperative_matrix_properties(adapter.raw_physical_device())
        };
        let shapes = shapes.ok()?.into_iter().map(|shape| MatrixShape {
            sizes: [shape.m_size, shape.n_size, shape.k_size],
            types: [shape.a_type, shape.b_type, shape.result_type].map(scalar_name),
            is_per_subgroup: shape.scope == vk::ScopeKHR::SUBGROUP,
        });
        Some(shapes.collect())
    })
}

fn scalar_name(scalar: vk::ComponentTypeKHR) -> String {
    const CORE: [&str; 11] = ["f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"];
    match scalar.as_raw() {
        number @ 0..11 => CORE[number as usize].into(),
        1_000_141_000 => "bf16".into(),
        1_000_491_002 => "e4m3".into(),
        1_000_491_003 => "e5m2".into(),
        number => format!("type {number}"),
    }
}
