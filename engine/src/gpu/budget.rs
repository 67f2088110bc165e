//! How far a kernel may be from the CPU.

use keel_shaders::{Capabilities, Kernel, Variant};

/// The error beyond which a variant is wrong: a few times what its rounding can explain.
pub(crate) fn error_budget(variant: &Variant) -> f32 {
    match variant.kernel {
        _ if variant.needs.contains(Capabilities::DOT) => 4e-2,
        _ if variant.needs.contains(Capabilities::F16) => 4e-3,
        // A key that lies between two of the cache's values may round either way, and `sin` is approximate.
        Kernel::Rope | Kernel::Attention | Kernel::Merge | Kernel::Flash => 3e-2,
        Kernel::Rotate => 3e-3,
        _ => 1e-4,
    }
}
