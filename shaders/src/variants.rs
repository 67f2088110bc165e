//! Every kernel variant, in order of preference within its kernel.

use crate::preprocess::{Preprocessor, ShaderError};
use crate::{Capabilities, layout, sources};

/// A job that the GPU does. All variants of a kernel take the same bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Kernel {
    Receipt,
    Checksum,
    Embed,
    RmsNorm,
    MatVec,
    MatMul,
    Rope,
    Attention,
    Gated,
    Select,
    Argmax,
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
    /// Weights in the format that this file of `formats/` decodes.
    Weights(&'static str),
    /// Heads of `size` values, `together` to a workgroup, cached in f32 if `wide` and else in f16.
    Heads {
        size: u32,
        together: u32,
        wide: bool,
    },
}

macro_rules! variants {
    ($($name:literal: $kernel:ident in $file:literal, $suits:ident, needs [$($need:ident),*],
        tile $width:literal x $tokens:literal $(, $constant:ident = $value:literal)*;)*) => {
        &[$(Variant {
            name: $name,
            kernel: Kernel::$kernel,
            needs: Capabilities::empty()$(.union(Capabilities::$need))*,
            suits: Suits::$suits,
            tile: Tile { width: $width, tokens: $tokens },
            file: $file,
            constants: &[$((stringify!($constant), $value)),*],
        }),*]
    };
}

/// Every variant. Each kernel has one that needs only core WebGPU at its default limits.
pub const VARIANTS: &[Variant] = variants! {
    "receipt": Receipt in "receipt", Any, needs [], tile 1 x 1;
    "checksum": Checksum in "checksum", Any, needs [], tile 16384 x 1, LANES = 64;
    "embed": Embed in "embed", Any, needs [], tile 32 x 1;
    "rms_norm_wide": RmsNorm in "rms_norm", Hardware, needs [], tile 1 x 1, LANES = 64;
    "rms_norm_narrow": RmsNorm in "rms_norm", Software, needs [], tile 1 x 1, LANES = 8;
    "matvec_subgroups": MatVec in "matvec", Hardware, needs [SUBGROUPS], tile 8 x 1, ROWS = 2, K_LANES = 32, SPLIT_K = 1;
    "matvec_split": MatVec in "matvec", Hardware, needs [], tile 8 x 1, ROWS = 2, K_LANES = 32, SPLIT_K = 1;
    "matvec_rows": MatVec in "matvec", Software, needs [], tile 32 x 1, ROWS = 4, K_LANES = 1, SPLIT_K = 0;
    "matmul_matrix16": MatMul in "matmul_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 64 x 64, FRAGMENTS = 2, LANES = 128;
    "matmul_matrix16_wide": MatMul in "matmul_matrix", Hardware, needs [MATRIX_16, F16, SUBGROUPS], tile 64 x 64, FRAGMENTS = 2, LANES = 256;
    "matmul_matrix8": MatMul in "matmul_matrix", Hardware, needs [MATRIX_8, F16, SUBGROUPS], tile 64 x 64, FRAGMENTS = 4, LANES = 128;
    "matmul_matrix8_narrow": MatMul in "matmul_matrix", Software, needs [MATRIX_8, F16, SUBGROUPS], tile 32 x 32, FRAGMENTS = 2, LANES = 32;
    "matmul_dot": MatMul in "matmul_dot", Hardware, needs [DOT], tile 64 x 64, ROWS = 4, TOKENS = 8;
    "matmul_f16": MatMul in "matmul_tiled", Hardware, needs [F16], tile 64 x 64, ROWS = 4, TOKENS = 8;
    "matmul_tiled": MatMul in "matmul_tiled", Hardware, needs [], tile 64 x 64, ROWS = 4, TOKENS = 8;
    "matmul_registers": MatMul in "matmul_registers", Software, needs [], tile 32 x 8, ROWS = 4;
    "rope": Rope in "rope", Any, needs [], tile 64 x 1;
    "attention": Attention in "attention", Any, needs [], tile 1 x 1;
    "gated": Gated in "gated", Any, needs [], tile 128 x 1;
    "select": Select in "select", Any, needs [], tile 64 x 1;
    "argmax": Argmax in "argmax", Any, needs [], tile 1 x 1, LANES = 256;
};

impl Variant {
    pub fn named(name: &str) -> Option<&'static Self> {
        VARIANTS.iter().find(|variant| variant.name == name)
    }

    /// The variant as a complete WGSL module, whose entry point is `main`.
    pub fn wgsl(&self, specialization: Specialization) -> Result<String, ShaderError> {
        let mut constants = vec![
            ("INTERLEAVE", layout::INTERLEAVE as u32),
            ("PAGE_TOKENS", layout::PAGE_TOKENS as u32),
            ("RECEIPT_FACTOR", layout::RECEIPT_FACTOR),
            ("TILE_WIDTH", self.tile.width),
            ("TILE_TOKENS", self.tile.tokens),
            ("MATRIX_16", self.needs.contains(Capabilities::MATRIX_16).into()),
            ("F16", self.needs.contains(Capabilities::F16).into()),
            ("SUBGROUPS", self.needs.contains(Capabilities::SUBGROUPS).into()),
        ];
        constants.extend(self.constants);
        if let Specialization::Heads { size, together, wide } = specialization {
            constants.extend([("HEAD_SIZE", size), ("HEADS", together), ("WIDE_CACHE", wide.into())]);
        }
        let find = |name: &str| match (name, specialization) {
            ("format", Specialization::Weights(decoder)) => sources::find(decoder),
            _ => sources::find(name),
        };
        Ok(self.needs.directives() + &Preprocessor::expand(self.file, &constants, &find)?)
    }
}
