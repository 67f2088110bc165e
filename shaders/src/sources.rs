//! The `.wgsl` files, embedded so that a binary needs nothing beside it.

macro_rules! embed {
    ($($folder:literal: $($name:literal)*;)*) => {
        &[$($(($name, include_str!(concat!("../", $folder, "/", $name, ".wgsl")))),*),*]
    };
}

const SOURCES: &[(&str, &str)] = embed! {
    "kernels": "argmax" "attention" "checksum" "embed" "gated" "matmul_dot" "matmul_matrix" "matmul_registers" "matmul_tiled"
        "matvec" "receipt" "rms_norm" "rope" "select";
    "shared": "cache" "half_tiles" "linear" "narrow" "quantised" "sixteen_bit" "step" "weights";
    "formats": "bf16" "f16" "f32" "q4_0" "q4_k" "q5_0" "q6_k" "q8_0";
};

pub(crate) fn find(name: &str) -> Option<&'static str> {
    SOURCES.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}
