//! How far a kernel may be from the CPU.

use keel_shaders::{Kernel, Rounding, Variant};

/// The error beyond which a variant is wrong: a few times what its rounding can explain.
pub(crate) fn error_budget(variant: &Variant) -> f32 {
    match (variant.kernel, variant.rounding()) {
        // A key that lies between two of the cache's values may round either way, and `sin` is approximate.
        (Kernel::Rope | Kernel::Attention | Kernel::Merge | Kernel::Flash, _) => 3e-2,
        (Kernel::Rotate, _) => 3e-3,
        (_, Rounding::Int8) => 4e-2,
        (_, Rounding::F16) => 4e-3,
        (_, Rounding::Int16) => 4e-4,
        (_, Rounding::None) => 1e-4,
    }
}
