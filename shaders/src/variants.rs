//! What a kernel variant is, and how it becomes a module.

use crate::preprocess::{Preprocessor, ShaderError};
use crate::{Capabilities, layout, sources};

/// The largest head whose queries fit workgroup memory beside the scores, for attention on matrices.
const MAX_MATRIX_HEAD: u32 = 256;

/// A job that the GPU does. All variants of a kernel take the same bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Kernel {
    Receipt,
    Checksum,
    Embed,
    Norm,
    HeadNorm,
    /// Rounds a product's input.
    Prepare,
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
    /// A linear recurrence.
    Scan,
    Select,
    /// Puts images' vectors among those of a step's text.
    Splice,
    ExpertBias,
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

/// What a variant rounds activations to. Sums are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    None,
    /// With a scale for each sixteen.
    Int16,
    /// Weights too.
    F16,
    /// With a scale for each group.
    Int8,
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
    pub(crate) file: &'static str,
    pub(crate) constants: &'static [(&'static str, u32)],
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
    /// Heads of `size` values, `together` to a workgroup. If `biased`, they have sinks or a bias for each distance.
    Heads {
        size: u32,
        together: u32,
        cache: CacheFormat,
        biased: bool,
    },
}

/// How the KV cache holds its values; see `cache.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum CacheFormat {
    F32,
    F16,
    Q8,
}

impl Variant {
    pub fn rounding(&self) -> Rounding {
        match (self.needs.contains(Capabilities::DOT), self.kernel) {
            (true, Kernel::MatVec | Kernel::MatFew) => Rounding::Int16,
            (true, _) => Rounding::Int8,
            _ if self.needs.contains(Capabilities::F16) => Rounding::F16,
            _ => Rounding::None,
        }
    }

    /// Whether its input is rounded by a dispatch before it.
    pub(crate) fn is_prepared(&self) -> bool {
        matches!(self.kernel, Kernel::MatFew | Kernel::MatMul)
            && matches!(self.rounding(), Rounding::F16 | Rounding::Int8)
    }

    /// Whether a model can ask for this variant with that specialization.
    pub fn serves(&self, specialization: Specialization) -> bool {
        use Kernel::*;
        match (self.kernel, specialization) {
            (Embed | MatFew, Specialization::Weights { routed: true, .. }) => false,
            (Embed | MatVec | MatFew | MatMul, Specialization::Weights { decoder, .. }) => {
                sources::has_quants(decoder) || !self.needs.contains(Capabilities::DOT)
            }
            (Flash, Specialization::Heads { size, cache, .. })
                if self.needs.intersects(Capabilities::MATRIX) =>
            {
                cache == CacheFormat::F16 && size <= MAX_MATRIX_HEAD
            }
            (Rope | Merge, Specialization::Heads { biased, .. }) => !biased,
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
            ("MAX_STATE_ROWS", layout::MAX_STATE_ROWS as u32),
            ("STRIP", layout::STRIP as u32),
            ("MAX_SPAN_TOKENS", layout::MAX_SPAN_TOKENS as u32),
            ("BAND", layout::BAND as u32),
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
            ("SIZE", if self.needs.contains(Capabilities::MATRIX_16) { 16 } else { 8 }),
            ("PREPARED", self.is_prepared().into()),
            ("DOT", self.needs.contains(Capabilities::DOT).into()),
            ("F16", self.needs.contains(Capabilities::F16).into()),
            ("SUBGROUPS", self.needs.contains(Capabilities::SUBGROUPS).into()),
        ];
        constants.extend(self.constants);
        if self.constants.iter().all(|(name, _)| *name != "TOUCHES") {
            constants.push(("TOUCHES", 0));
        }
        match specialization {
            Specialization::None => {}
            Specialization::Weights { decoder, routed } => constants.extend([
                ("ROUTED", routed.into()),
                ("QUANTISED", sources::has_quants(decoder).into()),
                ("WEIGHTS_F16", (decoder == "f16").into()),
            ]),
            Specialization::Heads { size, together, cache, biased } => constants.extend([
                ("BIASED", biased.into()),
                ("BIASES_BINDING", if self.kernel == Kernel::Attention { 8 } else { 7 }),
                ("HEAD_SIZE", size),
                ("OCTETS", layout::octets(size as usize) as u32),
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
