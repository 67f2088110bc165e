//! The user's list of devices, and what it means on this machine.

use keel_core::{Candidate, StepBudget};

use crate::error::quoted;
use crate::gpu::{AdapterInfo, Api};

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a machine has only a few devices")]
pub(crate) enum Device {
    Cpu,
    Gpu(AdapterInfo),
}

impl Device {
    pub(crate) fn step_budget(&self) -> StepBudget {
        match self {
            Self::Gpu(adapter) if adapter.is_software() => StepBudget::SOFTWARE,
            Self::Gpu(_) => StepBudget::HARDWARE,
            Self::Cpu => StepBudget::CPU,
        }
    }
}

impl Candidate for Device {
    const CPU: Self = Self::Cpu;

    /// Tells apart even two cards of one name.
    fn key(&self) -> String {
        match self {
            Self::Cpu => "cpu".into(),
            Self::Gpu(adapter) => format!("{} {}", adapter.api.name(), adapter.index),
        }
    }

    fn label(&self) -> String {
        match self {
            Self::Cpu => "the CPU".into(),
            Self::Gpu(adapter) => adapter.label(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct DeviceList(Vec<String>);

impl DeviceList {
    pub(crate) fn parse(list: &str) -> Self {
        let items: Vec<String> = items(list).collect();
        Self(if items.is_empty() { vec!["auto".into()] } else { items })
    }

    pub(crate) fn is_auto(&self) -> bool {
        self.0 == ["auto"]
    }

    /// If not, no graphics driver is ever loaded. Nothing comes after the CPU, which is the last resort.
    pub(crate) fn wants_adapters(&self) -> bool {
        self.0[0] != "cpu"
    }

    /// The devices to try, in order, and a note for each item that gave no adapter.
    /// `adapters` are in the order of their numbers.
    pub(crate) fn resolve(&self, adapters: &[AdapterInfo]) -> (Vec<Device>, Vec<String>) {
        let mut devices = Vec::new();
        let mut notes = Vec::new();
        for item in self.0.iter().take_while(|item| *item != "cpu") {
            let named =
                |(number, adapter): &(usize, &AdapterInfo)| match (item.as_str(), item.parse::<usize>()) {
                    ("auto", _) => !adapter.is_software() && adapter.is_conformant,
                    ("gpu", _) => true,
                    // "0" is the first adapter, and "4090" is part of a name.
                    (_, Ok(wanted)) if item.len() <= 2 => wanted == *number,
                    _ => adapter.label().to_lowercase().contains(item),
                };
            let found: Vec<_> = adapters
                .iter()
                .enumerate()
                .filter(named)
                .map(|(_, found)| Device::Gpu(found.clone()))
                .collect();
            if found.is_empty() {
                notes.push(nothing_for(item, adapters));
            }
            for device in found {
                if !devices.contains(&device) {
                    devices.push(device);
                }
            }
            if item == "auto" {
                notes.extend(passed_over(adapters, &devices));
                break;
            }
        }
        if self.0.iter().any(|item| item == "cpu" || item == "auto") {
            devices.push(Device::Cpu);
        }
        (devices, notes)
    }
}

/// Of a list that the user wrote.
pub(crate) fn items(list: &str) -> impl Iterator<Item = String> {
    list.split(',').map(|item| item.trim().to_lowercase()).filter(|item| !item.is_empty())
}

/// A note for each card whose only driver, but for OpenGL's with its core kernels, is not conformant.
fn passed_over<'a>(adapters: &'a [AdapterInfo], chosen: &'a [Device]) -> impl Iterator<Item = String> + 'a {
    let is_left_out = |(_, adapter): &(usize, &AdapterInfo)| {
        let is_it = |device: &Device| matches!(device, Device::Gpu(used) if used.api != Api::Gl && used.is_same_card(adapter));
        !adapter.is_conformant && !adapter.is_software() && !chosen.iter().any(is_it)
    };
    adapters.iter().enumerate().filter(is_left_out).map(|(number, adapter)| {
        format!(
            "{} is passed over, because its driver ({}) has not passed Vulkan's conformance tests; \
             test it with `keel doctor`, and use it with KEEL_DEVICE={number},cpu",
            adapter.label(),
            adapter.driver
        )
    })
}

fn nothing_for(item: &str, adapters: &[AdapterInfo]) -> String {
    let numbered: Vec<String> = adapters
        .iter()
        .enumerate()
        .map(|(number, adapter)| format!("{number}: {}", adapter.label()))
        .collect();
    match item {
        "auto" if adapters.iter().any(|adapter| !adapter.is_software()) => {
            "no conformant GPU driver was found".into()
        }
        "auto" => "no hardware GPU was found".into(),
        _ if crate::platform::IS_BROWSER && adapters.is_empty() => {
            "the browser offers no WebGPU adapter; update it, and turn on its graphics acceleration".into()
        }
        _ if Api::allowed().is_empty() => {
            "no GPU adapter was found, because WGPU_BACKEND names none of this platform's APIs; unset it"
                .into()
        }
        _ if adapters.is_empty() => {
            "no GPU adapter was found; install a graphics driver, or use the device `cpu`".into()
        }
        _ => format!("no adapter matches {}; the adapters are {}", quoted(item), numbered.join(", ")),
    }
}
