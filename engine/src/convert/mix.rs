//! Chooses each tensor's format. A mix's name means what it means to llama.cpp.

use std::fmt;
use std::str::FromStr;

use super::contents::Contents;
use crate::error::{Error, quoted};
use crate::format::gguf::{Keys, Planned, Value};
use crate::format::{Format, Original};

/// Small and sensitive, or read as F32 by llama.cpp.
const KEPT_WIDE: &[&str] =
    &["ffn_gate_inp", "ffn_gate_inp_shexp", "position_embd", "token_types", "conv", "ssm_conv1d", "ssm_norm"];
/// The version of GGML's block layouts.
const QUANTIZATION_VERSION: u32 = 2;

/// The formats that a model can be converted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantization {
    /// Half precision.
    F16,
    /// 8.5 bits a weight, with almost no loss.
    Q8_0,
    /// 4.5 bits a weight, in the simplest blocks.
    Q4_0,
    /// About 4.9 bits a weight: Q4_K, with Q6_K where errors cost most.
    Q4KM,
}

impl Quantization {
    const ALL: [Self; 4] = [Self::F16, Self::Q8_0, Self::Q4_0, Self::Q4KM];

    /// Its name, its number in `general.file_type`, and the format of most tensors.
    fn spec(self) -> (&'static str, u32, Format) {
        match self {
            Self::F16 => ("F16", 1, Format::F16),
            Self::Q8_0 => ("Q8_0", 7, Format::Q8_0),
            Self::Q4_0 => ("Q4_0", 2, Format::Q4_0),
            Self::Q4KM => ("Q4_K_M", 15, Format::Q4K),
        }
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.spec().0)
    }
}

impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|known| known.spec().0.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = Self::ALL.map(|known| known.spec().0).join(", ");
            Error::Invalid(format!("Keel cannot quantise to {}; choose from {known}", quoted(name)))
        })
    }
}

/// The header of the file: its keys, and its tensors in the order of `contents`.
pub(crate) fn plan(contents: &Contents, quantization: Option<Quantization>) -> (Keys, Vec<Planned>) {
    let mut keys = contents.keys.clone();
    if let Some(quantization) = quantization {
        keys.retain(|key, _| !key.starts_with("quantize.imatrix."));
        keys.insert("general.file_type".into(), quantization.spec().1.into());
        keys.insert("general.quantization_version".into(), QUANTIZATION_VERSION.into());
    }
    let experts = keys.iter().find(|(key, _)| key.ends_with(".expert_count"));
    let mix = Mix {
        quantization,
        layers: contents.layers,
        is_tied: !contents.tensors.iter().any(|tensor| tensor.name == "output.weight"),
        has_eight_experts: experts.map(|(_, count)| count).and_then(Value::as_count) == Some(8),
    };
    let plan: Vec<_> = (contents.tensors.iter())
        .map(|tensor| Planned {
            name: tensor.name.clone(),
            shape: tensor.shape.clone(),
            format: mix.format(tensor),
        })
        .collect();
    let is_requantised = |(from, to): (&Original, &Planned)| {
        from.format != to.format && from.format.is_quantised() && to.format.is_quantised()
    };
    if contents.tensors.iter().zip(&plan).any(is_requantised) {
        log::warn!(
            "the model is already quantised, so the two losses add up; its F16 or safetensors would do better"
        );
    }
    (keys, plan)
}

struct Mix {
    quantization: Option<Quantization>,
    layers: usize,
    is_tied: bool,
    has_eight_experts: bool,
}

impl Mix {
    fn format(&self, tensor: &Original) -> Format {
        let columns = match tensor.shape[..] {
            [_, .., columns] if tensor.name.ends_with(".weight") && !KEPT_WIDE.contains(&tensor.role()) => {
                columns
            }
            _ => return Format::F32,
        };
        let Some(quantization) = self.quantization else { return tensor.format };
        let wanted = self.wanted(tensor, quantization);
        let narrower_blocks = if wanted == Format::Q4K { Format::Q5_0 } else { Format::Q8_0 };
        let fits = |format: &Format| columns.is_multiple_of(format.spec().block_weights);
        [wanted, narrower_blocks].into_iter().find(fits).unwrap_or(Format::F16)
    }

    fn wanted(&self, tensor: &Original, quantization: Quantization) -> Format {
        let makes_logits = tensor.name == if self.is_tied { "token_embd.weight" } else { "output.weight" };
        // The first and last eighths of the layers, and every third between.
        let is_favoured = tensor.layer().is_some_and(|layer| {
            let eighth = self.layers / 8;
            layer < eighth || layer >= 7 * self.layers / 8 || (layer - eighth) % 3 == 2
        });
        match (quantization, tensor.role()) {
            (Quantization::F16 | Quantization::Q8_0, _) => quantization.spec().2,
            _ if makes_logits => Format::Q6K,
            // Beside the experts, attention is too small to be worth fewer bits.
            (_, "attn_k" | "attn_v") if self.has_eight_experts => Format::Q8_0,
            (Quantization::Q4KM, "attn_output") if self.has_eight_experts => Format::Q6K,
            (Quantization::Q4KM, "attn_v" | "attn_qkv" | "ffn_down" | "ffn_down_exps") if is_favoured => {
                Format::Q6K
            }
            _ => quantization.spec().2,
        }
    }
}
