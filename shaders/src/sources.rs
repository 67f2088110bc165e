//! The `.wgsl` files, embedded so that a binary needs nothing beside it.

type Files = &'static [(&'static str, &'static str)];

macro_rules! embed {
    ($folder:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!("../", $folder, "/", $name, ".wgsl")))),*]
    };
}

const KERNELS: Files = embed! {
    "kernels": "argmax" "attention" "checksum" "embed" "gated" "matmul_dot" "matmul_matrix" "matmul_registers"
        "matmul_tiled" "matvec" "receipt" "rms_norm" "rope" "select"
};
const SHARED: Files = embed! {
    "shared": "cache" "half_tiles" "linear" "narrow" "quantised" "sixteen_bit" "step" "weights"
};
const FORMATS: Files = embed! { "formats": "bf16" "f16" "f32" "q4_0" "q4_k" "q5_0" "q6_k" "q8_0" };

pub(crate) fn find(name: &str) -> Option<&'static str> {
    [KERNELS, SHARED, FORMATS].into_iter().flatten().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

/// The name of each weight format's decoder.
pub fn decoders() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().map(|(name, _)| *name)
}
