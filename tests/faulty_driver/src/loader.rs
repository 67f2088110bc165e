//! What the Vulkan loader asks of a layer.

use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;
use std::sync::Arc;

use ash::vk;

use crate::chain::{self, DEVICES, Device, INSTANCES};
use crate::{calls, orders};

#[repr(C)]
struct Negotiation {
    kind: i32,
    next: *mut c_void,
    version: u32,
    find_in_instance: vk::PFN_vkGetInstanceProcAddr,
    find_in_device: vk::PFN_vkGetDeviceProcAddr,
    find_in_adapter: *const c_void,
}

/// The loader's entry in the chain of a create info.
#[repr(C)]
struct LoaderInfo {
    kind: vk::StructureType,
    next: *mut LoaderInfo,
    /// Zero if it holds links.
    purpose: i32,
    link: *const Link,
}

#[repr(C)]
struct Link {
    next: *const Link,
    find_in_instance: vk::PFN_vkGetInstanceProcAddr,
    /// Only a device's links have it.
    find_in_device: Option<vk::PFN_vkGetDeviceProcAddr>,
}

#[unsafe(export_name = "vkNegotiateLoaderLayerInterfaceVersion")]
extern "system" fn negotiate(negotiation: &mut Negotiation) -> vk::Result {
    negotiation.version = 2;
    negotiation.find_in_instance = find_in_instance;
    negotiation.find_in_device = find_in_device;
    negotiation.find_in_adapter = std::ptr::null();
    vk::Result::SUCCESS
}

/// Takes this layer's link, and leaves the next for the layer below.
unsafe fn take_link<'a>(chain: *const c_void, kind: vk::StructureType) -> &'a Link {
    let mut info = chain as *mut LoaderInfo;
    // SAFETY: the loader always puts such an entry in the chain, and expects each layer to advance it.
    unsafe {
        while (*info).kind != kind || (*info).purpose != 0 {
            info = (*info).next;
        }
        let link = &*(*info).link;
        (*info).link = link.next;
        link
    }
}

unsafe extern "system" fn create_instance(
    info: &vk::InstanceCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    instance: *mut vk::Instance,
) -> vk::Result {
    orders::append("log", "loaded\n");
    // SAFETY: the arguments go on unchanged, to the function of the same name.
    unsafe {
        let find = take_link(info.p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO).find_in_instance;
        let create: vk::PFN_vkCreateInstance =
            transmute(find(vk::Instance::null(), c"vkCreateInstance".as_ptr()));
        let result = create(info, allocator, instance);
        if result == vk::Result::SUCCESS {
            INSTANCES.lock().unwrap().insert(chain::key(*instance), (*instance, find));
        }
        result
    }
}

unsafe extern "system" fn create_device(
    adapter: vk::PhysicalDevice,
    info: &vk::DeviceCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    device: *mut vk::Device,
) -> vk::Result {
    // SAFETY: the arguments go on unchanged, to the function of the same name. The calls that are loaded are that device's.
    unsafe {
        let link = take_link(info.p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO);
        let find = link.find_in_device.expect("a device's link");
        let create = (link.find_in_instance)(chain::instance(adapter).0, c"vkCreateDevice".as_ptr());
        let result = transmute::<vk::PFN_vkVoidFunction, vk::PFN_vkCreateDevice>(create)(
            adapter, info, allocator, device,
        );
        if result == vk::Result::SUCCESS {
            let address = |name: &CStr| {
                find(*device, name.as_ptr()).map_or(std::ptr::null(), |call| call as *const c_void)
            };
            let calls = ash::Device::load_with(address, *device);
            DEVICES.lock().unwrap().insert(chain::key(*device), Arc::new(Device { calls, find }));
        }
        result
    }
}

/// This layer's own function of that name.
unsafe fn own(name: *const c_char) -> vk::PFN_vkVoidFunction {
    // SAFETY: the loader passes a C string, and casts the result back to the type that the name has.
    unsafe {
        let address = match CStr::from_ptr(name).to_bytes() {
            b"vkGetInstanceProcAddr" => find_in_instance as *const (),
            b"vkGetDeviceProcAddr" => find_in_device as *const (),
            b"vkCreateInstance" => create_instance as *const (),
            b"vkCreateDevice" => create_device as *const (),
            b"vkAllocateMemory" => calls::allocate as *const (),
            b"vkCreateBuffer" => calls::create_buffer as *const (),
            b"vkDestroyBuffer" => calls::destroy_buffer as *const (),
            b"vkCreateShaderModule" => calls::create_module as *const (),
            b"vkCreateComputePipelines" => calls::create_pipelines as *const (),
            b"vkCmdBindPipeline" => calls::bind_pipeline as *const (),
            b"vkCmdDispatch" => calls::dispatch as *const (),
            b"vkQueueSubmit" => calls::submit as *const (),
            _ => return None,
        };
        transmute::<*const (), vk::PFN_vkVoidFunction>(address)
    }
}

unsafe extern "system" fn find_in_instance(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the arguments go on unchanged.
    unsafe {
        own(name).or_else(|| {
            (instance != vk::Instance::null()).then(|| chain::instance(instance).1(instance, name))?
        })
    }
}

unsafe extern "system" fn find_in_device(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
    // SAFETY: the arguments go on unchanged.
    unsafe { own(name).or_else(|| (chain::device(device).find)(device, name)) }
}
