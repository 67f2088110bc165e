//! Every kernel variant, in order of preference within its kernel.

use crate::preprocess::{Preprocessor, ShaderError};
use crate::{Capabilities, layout, sources};

/// A job that the GPU does. All variants of a kernel take the same bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Kernel {
    Receipt,
    Checksum,
    Embed,
    Norm,
    HeadNorm,
    /// A product for one token.
    MatVec,
    /// A product for a few.
    MatFew,
    /// A product for many.
    MatMul,
    /// RoPE on its own.
    Rotate,
    /// RoPE with the heads' norms and the writes to the cache.
    Rope,
    /// Attention for decode.
    Attention,
    Merge,
    /// Attention for prefill.
    Flash,
    Conv,
    Elementwise,
    Activate,
    Route,
    Gather,
    Combine,
    Pool,
    Pick,
}

/// The kind of adapter that a variant's geometry was made for. Any variant is correct on either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suits {
    Any,
    Hardware,
    Software,
}

/// The work of one workgroup: `width` items, such as matrix rows, for each of `tokens` tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub width: u32,
    pub tokens: u32,
}

/// One way to do a kernel's job: a source file with its geometry.
#[derive(Debug, PartialEq, Eq)]
pub struct Variant {
    pub name: &'static str,
    pub kernel: Kernel,
    pub needs: Capabilities,
    pub suits: Suits,
    pub tile: Tile,
    file: &'static str,
    constants: &'static [(&'static str, u32)],
}

/// What a model fixes in a kernel's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Specialization {
    None,
    /// Weights in the format that this file of `formats/` decodes, of several experts if `routed`.
    Weights {
        decoder: &'static str,
        routed: bool,
    },
    /// Heads of `size` values, `together` to a workgroup.
    Heads {
        size: u32,
        together: u32,
        cache: CacheFormat,
    },
}

/// How the KV cache holds its values; see `cache.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum CacheFormat {
    F32,
    F16,
    Q8,
}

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
    "head_norm": HeadNorm in "head_norm", Any, needs [], tile 32 x 1;
    "matvec_subgroups": MatVec in "matvec", Hardware, needs [SUBGROUPS], tile 8 x 1, ROWS = 2, K_LANES = 32;
    "matvec_subgroups_tall": MatVec in "matvec", Hardware, needs [SUBGROUPS], tile 16 x 1, ROWS = 4, K_LANES = 32;
    "matvec_split": MatVec in "matvec", Hardware, needs [], tile 8 x 1, ROWS = 2, K_LANES = 32;
    "matvec_rows": MatVec in "matvec", Software, needs [], tile 32 x 1, ROWS = 4, K_LANES = 1;
    "matvec_ahead": MatVec in "matvec", Software, needs [], tile 32 x 1, ROWS = 4, K_LANES = 1, TOUCHES = 1;
    "matfew_subgroups": MatFew in "matvec", Hardware, needs [SUBGROUPS], tile 16 x 4, ROWS = 4, K_LANES = 32;
    "matfew_split": MatFew in "matvec", Hardware, needs [], tile 8 x 4, ROWS = 2, K_LANES = 32;
    "matfew_rows": MatFew in "matvec", Software, needs [], tile 16 x 4, ROWS = 2, K_LANES = 1;
    "matmul_matrix16": MatMul in "matmul_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 64 x 64, FRAGMENTS = 2, LANES = 128, BUFFERS = 1;
    "matmul_matrix16_double": MatMul in "matmul_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 64 x 64, FRAGMENTS = 2, LANES = 128, BUFFERS = 2;
    "matmul_matrix16_wide": MatMul in "matmul_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 64 x 64, FRAGMENTS = 2, LANES = 256, BUFFERS = 1;
    "matmul_matrix8": MatMul in "matmul_matrix", Hardware, needs [MATRIX_8, F16, SUBGROUPS], tile 64 x 64, FRAGMENTS = 4, LANES = 128, BUFFERS = 1;
    "matmul_matrix8_double": MatMul in "matmul_matrix", Hardware, needs [MATRIX_8, F16, SUBGROUPS], tile 64 x 64, FRAGMENTS = 4, LANES = 128, BUFFERS = 2;
    "matmul_matrix8_narrow": MatMul in "matmul_matrix", Software, needs [MATRIX_8, F16, SUBGROUPS], tile 32 x 32, FRAGMENTS = 2, LANES = 32, BUFFERS = 1;
    "matmul_dot": MatMul in "matmul_dot", Hardware, needs [DOT], tile 64 x 64, ROWS = 4, TOKENS = 8;
    "matmul_f16": MatMul in "matmul_tiled", Hardware, needs [F16], tile 64 x 64, ROWS = 4, TOKENS = 8;
    "matmul_tiled": MatMul in "matmul_tiled", Hardware, needs [], tile 64 x 64, ROWS = 4, TOKENS = 8;
    "matmul_registers": MatMul in "matvec", Software, needs [], tile 32 x 8, ROWS = 4, K_LANES = 1;
    "rotate": Rotate in "rotate", Any, needs [], tile 128 x 1;
    "rope": Rope in "rope", Any, needs [], tile 64 x 1;
    "attention_wide": Attention in "attention", Hardware, needs [], tile 1 x 1, LANES = 128, KEYS = 1;
    "attention_narrow": Attention in "attention", Software, needs [], tile 1 x 1, LANES = 8, KEYS = 2;
    "merge": Merge in "merge", Any, needs [], tile 64 x 1;
    "flash_tiled": Flash in "flash_tiled", Hardware, needs [], tile 1 x 1;
    "flash_lanes": Flash in "flash_lanes", Software, needs [], tile 1 x 1;
    "conv": Conv in "conv", Any, needs [], tile 64 x 1;
    "elementwise": Elementwise in "elementwise", Any, needs [], tile 128 x 1;
    "activate": Activate in "activate", Any, needs [], tile 128 x 1;
    "route": Route in "route", Any, needs [], tile 1 x 1, LANES = 128;
    "gather": Gather in "gather", Any, needs [], tile 1 x 1, LANES = 128;
    "combine": Combine in "combine", Any, needs [], tile 64 x 1;
    "pool": Pool in "pool", Any, needs [], tile 64 x 1;
    "pick": Pick in "pick", Any, needs [], tile 1 x 1, LANES = 256;
};

/// For profiles only. It binds what the checksum does, and its tile's width counts multiply-adds.
pub const SPIN: &[Variant] = variants! {
    "spin": Checksum in "spin", Any, needs [], tile 1572864 x 1, LANES = 64;
};

impl Variant {
    pub fn named(name: &str) -> Option<&'static Self> {
        VARIANTS.iter().find(|variant| variant.name == name)
    }

    /// Whether a model can ask for this variant with that specialization.
    pub fn serves(&self, specialization: Specialization) -> bool {
        use Kernel::*;
        match (self.kernel, specialization) {
            (Embed | MatFew, Specialization::Weights { routed: true, .. }) => false,
            (Embed | MatVec | MatFew | MatMul, Specialization::Weights { decoder, .. }) => {
                sources::has_quants(decoder) || !self.needs.contains(Capabilities::DOT)
            }
            (Rope | Attention | Merge | Flash, _) => matches!(specialization, Specialization::Heads { .. }),
            (Embed | MatVec | MatFew | MatMul, _) => false,
            _ => specialization == Specialization::None,
        }
    }

    /// Like [`Variant::wgsl`], for browsers. Their compilers demand a directive for subgroups, which naga refuses.
    pub fn standard_wgsl(&self, specialization: Specialization) -> Result<String, ShaderError> {
        let directive = if self.needs.contains(Capabilities::SUBGROUPS) { "enable subgroups;\n" } else { "" };
        Ok(directive.to_string() + &self.wgsl(specialization)?)
    }

    /// The variant as a complete WGSL module for wgpu, whose entry point is `main`.
    pub fn wgsl(&self, specialization: Specialization) -> Result<String, ShaderError> {
        let mut constants = vec![
            ("INTERLEAVE", layout::INTERLEAVE as u32),
            ("PAGE_TOKENS", layout::PAGE_TOKENS as u32),
            ("CACHE_GROUPS", layout::CACHE_GROUPS as u32),
            ("TOKEN_WORDS", layout::TOKEN_WORDS as u32),
            ("OUTPUT_WORDS", layout::OUTPUT_WORDS as u32),
            ("MAX_TAPS", layout::MAX_TAPS as u32),
            ("SPAN_TOKENS", layout::SPAN_TOKENS as u32),
            ("FLASH_TOKENS", layout::FLASH_TOKENS as u32),
            ("MAX_CANDIDATES", layout::MAX_CANDIDATES as u32),
            ("MAX_EXPERTS", layout::MAX_EXPERTS as u32),
            ("MAX_OUTPUTS", layout::MAX_OUTPUTS as u32),
            // A software adapter runs a workgroup on one thread, and pays dearly for a barrier.
            ("AWAITS_LANES", (self.suits != Suits::Software).into()),
            ("TILE_WIDTH", self.tile.width),
            ("TILE_TOKENS", self.tile.tokens),
            ("ONE_TOKEN", (self.tile.tokens == 1).into()),
            ("FUSES", (self.kernel != Kernel::MatMul).into()),
            ("SPLIT_K", (!self.constants.contains(&("K_LANES", 1))).into()),
            ("MATRIX_16", self.needs.contains(Capabilities::MATRIX_16).into()),
            ("F16", self.needs.contains(Capabilities::F16).into()),
            ("SUBGROUPS", self.needs.contains(Capabilities::SUBGROUPS).into()),
        ];
        constants.extend(self.constants);
        if self.constants.iter().all(|(name, _)| *name != "TOUCHES") {
            constants.push(("TOUCHES", 0));
        }
        match specialization {
            Specialization::None => {}
            Specialization::Weights { routed, .. } => constants.push(("ROUTED", routed.into())),
            Specialization::Heads { size, together, cache } => constants.extend([
                ("HEAD_SIZE", size),
                ("HEAD_OCTETS", size.div_ceil(8)),
                ("OCTETS_BY_16", size.div_ceil(8 * 16)),
                ("HEADS", together),
                ("CACHE_F32", (cache == CacheFormat::F32).into()),
                ("CACHE_Q8", (cache == CacheFormat::Q8).into()),
            ]),
        }
        let find = |name: &str| match (name, specialization) {
            ("format", Specialization::Weights { decoder, .. }) => sources::find(decoder),
            _ => sources::find(name),
        };
        Ok(self.needs.directives() + &Preprocessor::expand(self.file, &constants, &find)?)
    }
}
