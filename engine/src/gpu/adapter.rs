//! Finds adapters, and reads what they claim to support.

use keel_shaders::Capabilities;
use serde::{Deserialize, Serialize};
use wgpu::{DeviceType, Features};

use super::dialect::SpirvDialect;
use super::{MatrixShape, vulkan};
use crate::error::quoted;

const BUFFER_BYTES: &str = "buffer_bytes";
const BINDING_BYTES: &str = "binding_bytes";

/// A graphics API. Each is asked on its own, so that one broken driver hides no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Api {
    Vulkan,
    Metal,
    Dx12,
    Gl,
    WebGpu,
}

impl Api {
    /// Those of this platform that `WGPU_BACKEND` allows, best first.
    pub(crate) fn allowed() -> Vec<Self> {
        let allowed = wgpu::Backends::all().with_env() & wgpu::Instance::enabled_backend_features();
        [Self::Vulkan, Self::Metal, Self::Dx12, Self::Gl, Self::WebGpu]
            .into_iter()
            .filter(|api| allowed.contains(api.backends()))
            .collect()
    }

    /// A note for each item of `WGPU_BACKEND` that wgpu passes over.
    pub(crate) fn misspellings() -> Vec<String> {
        let list = std::env::var("WGPU_BACKEND").unwrap_or_default();
        let unknown = list
            .split(',')
            .filter(|item| !item.trim().is_empty() && wgpu::Backends::from_comma_list(item).is_empty());
        unknown
            .map(|item| format!("WGPU_BACKEND has {}, which is not vulkan, metal, dx12 or gl", quoted(item)))
            .collect()
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Vulkan => "Vulkan",
            Self::Metal => "Metal",
            Self::Dx12 => "DX12",
            Self::Gl => "OpenGL",
            Self::WebGpu => "WebGPU",
        }
    }

    pub(super) fn backends(self) -> wgpu::Backends {
        match self {
            Self::Vulkan => wgpu::Backends::VULKAN,
            Self::Metal => wgpu::Backends::METAL,
            Self::Dx12 => wgpu::Backends::DX12,
            Self::Gl => wgpu::Backends::GL,
            Self::WebGpu => wgpu::Backends::BROWSER_WEBGPU,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Class {
    Discrete,
    Integrated,
    Other,
    /// A driver that runs on the CPU.
    Software,
}

impl Class {
    pub(super) fn of(info: &wgpu::AdapterInfo) -> Self {
        match info.device_type {
            // A layer above these drivers, such as Wine's Direct3D, calls them discrete.
            _ if ["llvmpipe", "SwiftShader"].iter().any(|driver| info.name.contains(driver)) => {
                Self::Software
            }
            DeviceType::DiscreteGpu => Self::Discrete,
            DeviceType::IntegratedGpu => Self::Integrated,
            DeviceType::VirtualGpu | DeviceType::Other => Self::Other,
            DeviceType::Cpu => Self::Software,
        }
    }
}

/// All that a plan depends on of its device.
#[derive(Clone, Copy)]
pub(crate) struct Profile {
    pub class: Class,
    /// The most bytes that a kernel can see of one buffer.
    pub largest_binding: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AdapterInfo {
    pub api: Api,
    /// Its place among the adapters of that API.
    pub index: usize,
    pub name: String,
    pub driver: String,
    pub class: Class,
    /// The card's PCI vendor and device numbers, and its address. Each is absent where the API does not tell.
    pub vendor: Option<u32>,
    pub model: Option<u32>,
    pub address: Option<String>,
    /// False for a Vulkan driver that has not passed the conformance tests, such as WSL2's.
    pub is_conformant: bool,
    /// Why it does not use the DXC that was found.
    pub dxc_failure: Option<String>,
    pub advertised: Capabilities,
    pub matrices: Vec<MatrixShape>,
    pub spirv: Option<SpirvDialect>,
    pub features: Vec<String>,
    pub limits: Vec<(String, u64)>,
}

impl AdapterInfo {
    pub(crate) fn is_software(&self) -> bool {
        self.class == Class::Software
    }

    /// The most bytes that a kernel can see of one buffer, and index in 32 bits.
    pub(super) fn largest_binding(&self) -> u64 {
        let limits =
            self.limits.iter().filter(|(name, _)| [BUFFER_BYTES, BINDING_BYTES].contains(&name.as_str()));
        limits.map(|(_, bytes)| *bytes).fold(u32::MAX.into(), u64::min)
    }

    pub(crate) fn profile(&self) -> Profile {
        Profile { class: self.class, largest_binding: self.largest_binding() as usize }
    }

    /// Whether both may be one card, seen through two drivers or APIs. In doubt they are, so that no memory counts twice.
    pub(crate) fn is_same_card(&self, other: &Self) -> bool {
        let differ = |a: Option<u32>, b: Option<u32>| a.zip(b).is_some_and(|(a, b)| a != b);
        match (&self.address, &other.address) {
            _ if self.is_software() || other.is_software() => self == other,
            _ if differ(self.vendor, other.vendor) || differ(self.model, other.model) => false,
            (Some(own), Some(other)) => own == other,
            // One driver lists each card once.
            _ => (self.api, &self.driver) != (other.api, &other.driver) || self.index == other.index,
        }
    }

    /// wgpu shows that compiler only by the features that an adapter then lacks.
    pub(crate) fn seems_to_use_fxc(&self) -> bool {
        self.api == Api::Dx12 && !self.advertised.intersects(Capabilities::SUBGROUPS | Capabilities::F16)
    }

    pub(crate) fn label(&self) -> String {
        format!("{} on {}", self.name, self.api.name())
    }
}

/// Loads the API's drivers.
#[cfg(not(target_family = "wasm"))]
pub(crate) async fn adapters(api: Api) -> Vec<(AdapterInfo, wgpu::Adapter)> {
    let list = |shader_compiler: wgpu::Dx12Compiler| {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        // Without the debug build's flags, which would turn shader optimisation off, and test other code than users run.
        descriptor.flags = wgpu::InstanceFlags::ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER;
        descriptor.backend_options.dx12.shader_compiler = shader_compiler;
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends: api.backends(),
            ..descriptor.with_env()
        });
        pollster::block_on(instance.enumerate_adapters(api.backends()))
    };
    let found = match api {
        Api::Dx12 => super::dx12::adapters(list),
        _ => list(Default::default()).into_iter().map(|adapter| (adapter, None)).collect(),
    };
    let described = found.into_iter().enumerate().map(|(index, (adapter, dxc_failure))| {
        (AdapterInfo { dxc_failure, ..describe(api, index, &adapter) }, adapter)
    });
    described.collect()
}

pub(super) fn describe(api: Api, index: usize, adapter: &wgpu::Adapter) -> AdapterInfo {
    let info = adapter.get_info();
    let limits = adapter.limits();
    let limits = [
        (BUFFER_BYTES, limits.max_buffer_size),
        (BINDING_BYTES, limits.max_storage_buffer_binding_size),
        ("storage_buffers", limits.max_storage_buffers_per_shader_stage.into()),
        ("workgroup_bytes", limits.max_compute_workgroup_storage_size.into()),
        ("workgroup_lanes", limits.max_compute_invocations_per_workgroup.into()),
        ("subgroup_lanes_min", info.subgroup_min_size.into()),
        ("subgroup_lanes_max", info.subgroup_max_size.into()),
    ];
    // Metal names no driver. Its compiler comes with the system, and verdicts must not outlast that.
    let driver = Some(format!("{} {}", info.driver, info.driver_info).trim().to_string());
    let driver = driver.filter(|named| !named.is_empty()).or_else(|| sysinfo::System::long_os_version().ok());
    let matrices = MatrixShape::offered_by(adapter, super::vulkan::matrix_shapes(adapter));
    AdapterInfo {
        api,
        index,
        class: Class::of(&info),
        name: info.name,
        driver: driver.unwrap_or_default(),
        vendor: Some(info.vendor).filter(|number| *number != 0),
        model: Some(info.device).filter(|number| *number != 0),
        // On DX12, wgpu gives every card of one model the first one's address.
        address: Some(info.device_pci_bus_id).filter(|address| api == Api::Vulkan && !address.is_empty()),
        is_conformant: vulkan::is_conformant(adapter).unwrap_or(true),
        dxc_failure: None,
        advertised: advertised(api, adapter, &matrices) & with_room_in(&adapter.limits()),
        matrices,
        spirv: vulkan::spirv_dialect(adapter),
        features: adapter.features().iter_names().map(|(name, _)| name.to_lowercase()).collect(),
        limits: limits.map(|(name, limit)| (name.into(), limit)).into(),
    }
}

fn advertised(api: Api, adapter: &wgpu::Adapter, shapes: &[MatrixShape]) -> Capabilities {
    let features = adapter.features();
    // Emulated, int8 dot products are slower than floats, and spill. A software adapter has them to test with.
    let has_dot = match api {
        Api::Vulkan => {
            Class::of(&adapter.get_info()) == Class::Software || vulkan::has_native_dot(adapter) == Some(true)
        }
        // These do not say whether they are native, so timing must tell.
        Api::Dx12 | Api::WebGpu => true,
        Api::Metal | Api::Gl => false,
    };
    let has_matrix = |capability: Capabilities| {
        features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
            && shapes.iter().any(|shape| shape.capability() == Some(capability))
    };
    let claims = [
        (Capabilities::SUBGROUPS, features.contains(Features::SUBGROUP)),
        (Capabilities::F16, features.contains(Features::SHADER_F16)),
        (Capabilities::DOT, has_dot),
        (Capabilities::MATRIX_8, has_matrix(Capabilities::MATRIX_8)),
        (Capabilities::MATRIX_16, has_matrix(Capabilities::MATRIX_16)),
    ];
    claims.into_iter().filter(|(_, claimed)| *claimed).map(|(capability, _)| capability).collect()
}

/// The capabilities whose kernels fit these limits.
pub(super) fn with_room_in(limits: &wgpu::Limits) -> Capabilities {
    let is_roomy = limits.max_compute_workgroup_storage_size >= Capabilities::MATRIX_WORKGROUP_BYTES;
    if is_roomy { Capabilities::all() } else { Capabilities::all() - Capabilities::MATRIX }
}

pub(super) fn features_for(capabilities: Capabilities) -> Features {
    let all = [
        (Capabilities::SUBGROUPS, Features::SUBGROUP),
        (Capabilities::F16, Features::SHADER_F16),
        (Capabilities::MATRIX, Features::EXPERIMENTAL_COOPERATIVE_MATRIX),
    ];
    all.into_iter()
        .filter(|(needed, _)| capabilities.intersects(*needed))
        .fold(Features::empty(), |all, (_, one)| all | one)
}
