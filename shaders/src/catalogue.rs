//! Every kernel variant, in order of preference within its kernel.

use crate::Capabilities;
use crate::variants::{Kernel, Rounding, Suits, Tile, Variant};

macro_rules! variants {
    ($($name:literal: $kernel:ident in $file:literal, $suits:ident, needs [$($requirement:ident),*],
        tile $width:literal x $tokens:literal $(, $constant:ident = $value:literal)*;)*) => {
        &[$(Variant {
            name: $name,
            kernel: Kernel::$kernel,
            needs: Capabilities::empty()$(.union(Capabilities::$requirement))*,
            suits: Suits::$suits,
            tile: Tile { width: $width, tokens: $tokens },
            file: $file,
            constants: &[$((stringify!($constant), $value)),*],
        }),*]
    };
}

/// Every variant. Each kernel has one that needs only core WebGPU at its default limits.
pub const VARIANTS: &[Variant] = variants! {
    "receipt": Receipt in "receipt", Any, needs [], tile 2048 x 1, LANES = 128;
    "checksum": Checksum in "checksum", Any, needs [], tile 16384 x 1, LANES = 64;
    "embed": Embed in "embed", Any, needs [], tile 32 x 1;
    "norm_wide": Norm in "norm", Hardware, needs [], tile 1 x 1, LANES = 64;
    "norm_narrow": Norm in "norm", Software, needs [], tile 1 x 1, LANES = 8;
    "head_norm_wide": HeadNorm in "head_norm", Hardware, needs [], tile 2 x 1, SHARERS = 32;
    "head_norm_narrow": HeadNorm in "head_norm", Software, needs [], tile 8 x 1, SHARERS = 1;
    "matvec_dot": MatVec in "matvec_staged", Hardware, needs [DOT, SUBGROUPS], tile 8 x 1, ROWS = 1, LANES = 128, OWN = 1;
    "matvec_staged": MatVec in "matvec_staged", Hardware, needs [SUBGROUPS], tile 8 x 1, ROWS = 1, LANES = 128, OWN = 1;
    "matvec_subgroups": MatVec in "matvec", Hardware, needs [SUBGROUPS], tile 8 x 1, ROWS = 2, K_LANES = 32;
    "matvec_split": MatVec in "matvec", Hardware, needs [], tile 8 x 1, ROWS = 2, K_LANES = 32;
    "matvec_rows": MatVec in "matvec", Software, needs [], tile 32 x 1, ROWS = 4, K_LANES = 1;
    "matvec_ahead": MatVec in "matvec", Software, needs [], tile 32 x 1, ROWS = 4, K_LANES = 1, TOUCHES = 1;
    "matfew_matrix16": MatFew in "matfew_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 32 x 16, LANES = 256, AHEAD = 4;
    "matfew_matrix8": MatFew in "matfew_matrix", Hardware, needs [MATRIX_8, F16, SUBGROUPS], tile 32 x 8, LANES = 128, AHEAD = 2;
    "matfew_dot": MatFew in "matvec_staged", Hardware, needs [DOT, SUBGROUPS], tile 32 x 8, ROWS = 2, LANES = 256, OWN = 2;
    "matfew_subgroups": MatFew in "matvec", Hardware, needs [SUBGROUPS], tile 16 x 4, ROWS = 4, K_LANES = 32;
    "matfew_split": MatFew in "matvec", Hardware, needs [], tile 8 x 4, ROWS = 2, K_LANES = 32;
    "matfew_rows": MatFew in "matvec", Software, needs [], tile 16 x 4, ROWS = 2, K_LANES = 1;
    "matmul_matrix16": MatMul in "matmul_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 128 x 128, ACROSS = 2, DOWN = 4, LANES = 256, BUFFERS = 1;
    "matmul_matrix16_double": MatMul in "matmul_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 64 x 64, ACROSS = 2, DOWN = 2, LANES = 128, BUFFERS = 2;
    "matmul_matrix16_wide": MatMul in "matmul_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 128 x 128, ACROSS = 4, DOWN = 4, LANES = 256, BUFFERS = 1;
    "matmul_matrix8": MatMul in "matmul_matrix", Hardware, needs [MATRIX_8, F16, SUBGROUPS], tile 64 x 64, ACROSS = 4, DOWN = 4, LANES = 128, BUFFERS = 1;
    "matmul_matrix8_double": MatMul in "matmul_matrix", Hardware, needs [MATRIX_8, F16, SUBGROUPS], tile 64 x 64, ACROSS = 4, DOWN = 4, LANES = 128, BUFFERS = 2;
    "matmul_matrix8_narrow": MatMul in "matmul_matrix", Software, needs [MATRIX_8, F16, SUBGROUPS], tile 32 x 32, ACROSS = 2, DOWN = 2, LANES = 32, BUFFERS = 1;
    "matmul_dot": MatMul in "matmul_dot", Hardware, needs [DOT], tile 64 x 64, ROWS = 2, TOKENS = 16;
    "matmul_f16": MatMul in "matmul_tiled", Hardware, needs [F16], tile 64 x 64, ROWS = 4, TOKENS = 8;
    "matmul_tiled": MatMul in "matmul_tiled", Hardware, needs [], tile 64 x 64, ROWS = 4, TOKENS = 8;
    "matmul_registers": MatMul in "matvec", Software, needs [], tile 32 x 8, ROWS = 4, K_LANES = 1;
    "rotate": Rotate in "rotate", Any, needs [], tile 128 x 1;
    "rope": Rope in "rope", Any, needs [], tile 128 x 1;
    "attention_wide": Attention in "attention", Hardware, needs [], tile 1 x 1, LANES = 128, KEYS = 1, AHEAD = 4;
    "attention_narrow": Attention in "attention", Software, needs [], tile 1 x 1, LANES = 8, KEYS = 2, AHEAD = 1;
    "merge": Merge in "merge", Any, needs [], tile 64 x 1, AHEAD = 8;
    "flash_matrix16_wide": Flash in "flash_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 1 x 1, LANES = 256;
    "flash_matrix16": Flash in "flash_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 1 x 1, LANES = 128;
    "flash_matrix8": Flash in "flash_matrix", Hardware, needs [MATRIX_8, F16, SUBGROUPS], tile 1 x 1, LANES = 128;
    "flash_tiled": Flash in "flash_tiled", Hardware, needs [], tile 1 x 1;
    "flash_lanes": Flash in "flash_lanes", Software, needs [], tile 1 x 1;
    "conv": Conv in "conv", Any, needs [], tile 64 x 1;
    "scan_chunked": Scan in "scan_chunked", Hardware, needs [], tile 1 x 1;
    "scan_lanes": Scan in "scan_lanes", Software, needs [], tile 1 x 1;
    "select": Select in "select", Any, needs [], tile 128 x 1;
    "splice": Splice in "splice", Any, needs [], tile 128 x 1;
    "expert_bias": ExpertBias in "expert_bias", Any, needs [], tile 64 x 1;
    "elementwise": Elementwise in "elementwise", Any, needs [], tile 128 x 1;
    "activate": Activate in "activate", Any, needs [], tile 128 x 1;
    "route": Route in "route", Any, needs [], tile 1 x 1, LANES = 128;
    "gather": Gather in "gather", Any, needs [], tile 1 x 1, LANES = 128;
    "combine": Combine in "combine", Any, needs [], tile 64 x 1;
    "pool": Pool in "pool", Any, needs [], tile 64 x 1;
    "pick": Pick in "pick", Any, needs [], tile 1 x 1, LANES = 256, AHEAD = 16;
};

/// What rounds a product's input for the variants that ask for it. Their probes prove these too.
pub const PREPARATIONS: &[Variant] = variants! {
    "prepare_f16": Prepare in "prepare", Any, needs [], tile 1 x 1, LANES = 256, TO_BYTES = 0;
    "prepare_int8": Prepare in "prepare", Any, needs [], tile 1 x 1, LANES = 256, TO_BYTES = 1;
};

/// What measures a device, and serves no model. The tile of `spin` counts multiply-adds.
pub const INSTRUMENTS: &[Variant] = variants! {
    "spin": Checksum in "spin", Any, needs [], tile 1572864 x 1, LANES = 64;
    "patterns": Checksum in "patterns", Any, needs [], tile 4096 x 1, LANES = 64;
};

impl Variant {
    pub fn named(name: &str) -> Option<&'static Self> {
        VARIANTS.iter().chain(PREPARATIONS).chain(INSTRUMENTS).find(|variant| variant.name == name)
    }

    pub fn has_rivals(&self) -> bool {
        VARIANTS.iter().any(|other| other.kernel == self.kernel && other != self)
    }

    /// For a preparation: a product for many tokens that takes its result.
    pub fn served(&self) -> Option<&'static Self> {
        VARIANTS.iter().rfind(|product| product.preparation() == Some(self))
    }

    /// The dispatch that must come before it, and whose result it takes as its input.
    pub fn preparation(&self) -> Option<&'static Self> {
        let to_bytes = ("TO_BYTES", (self.rounding() == Rounding::Int8).into());
        PREPARATIONS
            .iter()
            .find(|preparation| self.is_prepared() && preparation.constants.contains(&to_bytes))
    }
}
