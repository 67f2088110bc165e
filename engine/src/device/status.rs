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
    /// The kernel variants in use. For the CPU: the int8 instructions that it has, and the precision asked for.
    pub kernels: Vec<String>,
    /// Each device that holds some of the model, this one first.
    pub placement: Vec<Placement>,
    /// Where its image encoder is. That is loaded when an image comes, and makes way when the KV cache needs the room.
    pub image_encoder: Option<Placement>,
    /// Where its draft model or its own draft head is, with that one's faults. None if it has none that works.
    pub draft: Option<Box<DeviceStatus>>,
    /// The most tokens that a request can have here, unless it asks for fewer.
    pub context: usize,
    /// Why it is no more.
    pub context_limit: ContextLimit,
    /// Why better devices, capabilities or kernels are not in use.
    pub fallbacks: Vec<String>,
    /// Those of the fallbacks that are kernels which the driver advertised, and then failed at.
    pub dropped_kernels: Vec<String>,
    /// How many faults there have been since the model was loaded.
    pub faults: u64,
    /// The latest of them.
    pub last_fault: Option<String>,
    /// False from when every device has failed until a later request finds one that works.
    pub is_working: bool,
}

/// What a model's context is limited by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ContextLimit {
    /// It is all that the model was trained for.
    #[default]
    Training,
    /// The options that it was loaded with.
    Options,
    /// The memory that the weights leave.
    Memory,
    /// The largest buffer that an adapter binds, or the longest loop that it runs.
    Adapter,
}

impl std::fmt::Display for ContextLimit {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::Training => "all that the model was trained for",
            Self::Options => "as it was loaded",
            Self::Memory => "all that fits in memory beside the weights",
            Self::Adapter => "all that the adapter's limits allow",
        })
    }
}

/// The part of a model that one device holds.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Placement {
    /// The adapter and its backend, or `the CPU`.
    pub device: String,
    /// Whether it is an adapter.
    pub is_gpu: bool,
    /// How many of the layers it runs.
    pub layers: usize,
    /// Of how many more it runs only the experts.
    pub expert_layers: usize,
    /// What is planned for it, with the KV cache as far as that has grown.
    pub memory: super::placement::MemoryPlan,
    /// The bytes that its driver then handed over, where the backend tells.
    pub allocated: Option<u64>,
}

impl std::fmt::Display for DeviceStatus {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.capabilities[..] {
            _ if !self.is_gpu => write!(out, "the CPU"),
            [] => write!(out, "{} on {}, with core kernels", self.name, self.backend),
            used => write!(out, "{} on {}, with {}", self.name, self.backend, used.join(", ")),
        }?;
        self.placement.iter().skip(1).try_for_each(|other| match other.layers {
            0 if other.expert_layers == 1 => write!(out, "; the experts of 1 layer on {}", other.device),
            0 if other.expert_layers > 1 => {
                write!(out, "; the experts of {} layers on {}", other.expert_layers, other.device)
            }
            0 => write!(out, "; the embedding on {}", other.device),
            1 => write!(out, "; 1 layer on {}", other.device),
            layers => write!(out, "; {layers} layers on {}", other.device),
        })
    }
}
