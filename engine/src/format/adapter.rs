//! Reads a LoRA adapter: a GGUF file, or a folder as PEFT saves it.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::hugging_face::{Folder, missing};
use super::model_files::ADAPTER_CONFIG;
use super::source::Layout;
use super::{Location, Tensor, parts};
use crate::error::{Problem, ProblemKind};

pub(crate) struct Adapter {
    pub name: String,
    pub is_gguf: bool,
    /// PEFT's without their `base_model.model.`.
    pub tensors: BTreeMap<String, Tensor>,
    alpha: Option<f32>,
    /// Whether alpha is divided by the root of the rank, and not by the rank.
    is_rank_stabilised: bool,
}

impl Adapter {
    pub(super) fn open(location: &Location) -> Result<Self, Problem> {
        let name = location.path().to_string_lossy();
        let mut problems = Vec::new();
        let adapter = Self::read(name.to_string(), location, &mut problems);
        problems.into_iter().next().map_or(adapter, Err).map_err(|problem| problem.in_file(&name))
    }

    fn read(name: String, location: &Location, problems: &mut Vec<Problem>) -> Result<Self, Problem> {
        match location.layout()? {
            Layout::Gguf(files) => {
                let (gguf, _) = parts::read(&files, problems)?;
                if gguf.keys.get("adapter.type").and_then(|kind| kind.as_text()).as_deref() != Some("lora") {
                    let remedy =
                        "give the file that llama.cpp's convert_lora_to_gguf.py wrote, or PEFT's folder";
                    return Err(Problem::new(ProblemKind::NotAModel, "this is not a LoRA adapter", remedy));
                }
                let alpha = gguf.keys.get("adapter.lora.alpha").and_then(|alpha| alpha.as_number());
                let alpha = alpha.map(|alpha| alpha as f32).filter(|alpha| *alpha != 0.0);
                Ok(Self { name, is_gguf: true, tensors: gguf.tensors, alpha, is_rank_stabilised: false })
            }
            Layout::Folder(files) => {
                let folder = Folder::without_weights(files)?;
                let config: Json = folder.json(ADAPTER_CONFIG)?.ok_or_else(|| missing(ADAPTER_CONFIG))?;
                let varies_alpha =
                    config["alpha_pattern"].as_object().is_some_and(|pattern| !pattern.is_empty());
                if config["peft_type"] != "LORA" || config["use_dora"] == true || varies_alpha {
                    return Err(Problem::unsupported(
                        "this kind of adapter",
                        "plain LoRA and rsLoRA with one alpha",
                    ));
                }
                let bare = |(name, tensor): (String, _)| {
                    (name.trim_start_matches("base_model.model.").to_string(), tensor)
                };
                let tensors: BTreeMap<_, _> = folder.tensors(problems)?.into_iter().map(bare).collect();
                if tensors.is_empty() {
                    return Err(missing("adapter_model.safetensors"));
                }
                let alpha = config["lora_alpha"].as_f64().map(|alpha| alpha as f32);
                Ok(Self {
                    name,
                    is_gguf: false,
                    tensors,
                    alpha,
                    is_rank_stabilised: config["use_rslora"] == true,
                })
            }
        }
    }

    pub(crate) fn scale(&self, rank: usize) -> f32 {
        let divisor = if self.is_rank_stabilised { (rank as f32).sqrt() } else { rank as f32 };
        self.alpha.map_or(1.0, |alpha| alpha / divisor)
    }
}
