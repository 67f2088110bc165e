//! The calls of whatever is below this layer, for each instance and device.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ash::vk::{self, Handle};

pub(crate) struct Device {
    pub calls: ash::Device,
    pub find: vk::PFN_vkGetDeviceProcAddr,
}

pub(crate) type Instance = (vk::Instance, vk::PFN_vkGetInstanceProcAddr);

pub(crate) static INSTANCES: Mutex<BTreeMap<usize, Instance>> = Mutex::new(BTreeMap::new());
pub(crate) static DEVICES: Mutex<BTreeMap<usize, Arc<Device>>> = Mutex::new(BTreeMap::new());

/// What an instance shares with its adapters, and a device with its queues and command buffers.
pub(crate) fn key(handle: impl Handle) -> usize {
    // SAFETY: callers pass live dispatchable handles, which point at the address of the loader's table.
    unsafe { *(handle.as_raw() as *const usize) }
}

pub(crate) fn instance(handle: impl Handle) -> Instance {
    INSTANCES.lock().unwrap()[&key(handle)]
}

pub(crate) fn device(handle: impl Handle) -> Arc<Device> {
    Arc::clone(&DEVICES.lock().unwrap()[&key(handle)])
}
