//! The `.wgsl` files, embedded so that a binary needs nothing beside it.

type Files = &'static [(&'static str, &'static str)];

macro_rules! embed {
    ($folder:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!("../", $folder, "/", $name, ".wgsl")))),*]
    };
}

const KERNELS: Files = embed! {
    "kernels": "activate" "attention" "checksum" "combine" "conv" "elementwise" "embed" "expert_bias" "flash_lanes"
        "flash_matrix" "flash_tiled" "gather" "head_norm" "matfew_matrix" "matmul_dot" "matmul_matrix" "matmul_tiled"
        "matvec" "matvec_staged" "merge" "norm" "patterns" "pick" "pool" "prepare" "receipt" "rope" "rotate" "route"
        "scan_chunked" "scan_lanes" "select" "spin" "splice"
};
const SHARED: Files = embed! {
    "shared": "activation" "attend" "cache" "cached" "codebook" "floats" "fused" "half_tile" "half_weights" "levels"
        "linear" "main" "mark" "mask" "matrices" "narrow" "prepared" "quantised" "recurrence" "routing" "runs"
        "sixteen_bit" "step" "subgroup_main" "turn" "weights"
};
const FORMATS: Files = embed! {
    "formats": "bf16" "f16" "f32" "iq1_m" "iq1_s" "iq2_s" "iq2_xs" "iq2_xxs" "iq3_s" "iq3_xxs" "iq4_nl"
        "iq4_xs" "mxfp4" "q2_k" "q3_k" "q4_0" "q4_1" "q4_k" "q5_0" "q5_1" "q5_k" "q6_k" "q8_0"
};

pub(crate) fn find(name: &str) -> Option<&'static str> {
    [KERNELS, SHARED, FORMATS].into_iter().flatten().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

/// The name of each weight format's decoder.
pub fn decoders() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().map(|(name, _)| *name)
}

pub(crate) fn has_quants(decoder: &str) -> bool {
    !["f32", "f16", "bf16"].contains(&decoder)
}
