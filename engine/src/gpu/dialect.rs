//! Which SPIR-V a Vulkan adapter takes.

use serde::{Deserialize, Serialize};

/// What decides the SPIR-V that wgpu writes for a Vulkan adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SpirvDialect {
    pub version: (u8, u8),
    pub has_dot: bool,
    pub has_int8: bool,
    pub has_f16_inputs: bool,
}
