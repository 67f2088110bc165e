//! Where a model is running, and why there.

/// The device that a model is on at this moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct DeviceStatus {
    /// The adapter's name, or `CPU`.
    pub name: String,
    /// `Vulkan`, `Metal`, `DX12`, `OpenGL` or `CPU`.
    pub backend: String,
    /// The driver's name and version. Empty for the CPU.
    pub driver: String,
    /// Whether WGSL kernels are doing the work, on hardware or on a software adapter.
    pub is_gpu: bool,
    /// Which of `matrix`, `dot`, `f16` and `subgroups` the kernels in use need.
    pub capabilities: Vec<String>,
    /// The kernel variants in use.
    pub kernels: Vec<String>,
    /// Why better devices, capabilities or kernels are not in use.
    pub fallbacks: Vec<String>,
    /// How many faults there have been since the model was loaded.
    pub faults: u64,
    /// The latest of them.
    pub last_fault: Option<String>,
    /// False from when every device has failed until a later request finds one that works.
    pub is_working: bool,
}

impl std::fmt::Display for DeviceStatus {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.capabilities[..] {
            _ if !self.is_gpu => write!(out, "the CPU"),
            [] => write!(out, "{} on {}, with core kernels", self.name, self.backend),
            used => write!(out, "{} on {}, with {}", self.name, self.backend, used.join(", ")),
        }
    }
}
