//! Reads an adapter's files, and gives the tensors of any folder the names and shapes that PEFT has today.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::settings::Scaling;
use crate::error::{Problem, ProblemKind};
use crate::format::hugging_face::{Folder, missing};
use crate::format::input::Inputs;
use crate::format::model_files::{ADAPTER_CONFIG, is_safetensors};
use crate::format::source::Layout;
use crate::format::{Format, Location, Matrix, Tensor, parts, vision};

/// PEFT's and MLX's. Earlier checkpoints, or the merged model, may lie beside them.
const WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapters.safetensors"];

pub(crate) struct Adapter {
    pub name: String,
    pub is_gguf: bool,
    /// PEFT's without their `base_model.model.`.
    pub tensors: BTreeMap<String, Tensor>,
    scaling: Scaling,
    /// Whether a change to the embeddings is one to the output too, where the model ties them.
    pub(super) keeps_ties: bool,
}

impl Adapter {
    pub(in crate::format) fn open(location: &Location) -> Result<Self, Problem> {
        let name = location.path().to_string_lossy();
        let mut problems = Vec::new();
        let adapter = Self::read(name.to_string(), location, &mut problems);
        problems.into_iter().next().map_or(adapter, Err).map_err(|problem| problem.in_file(&name))
    }

    fn read(name: String, location: &Location, problems: &mut Vec<Problem>) -> Result<Self, Problem> {
        match location.layout()? {
            Layout::Gguf(files) => {
                let (gguf, _) = parts::read(&files, location.extent, problems)?;
                if gguf.keys.get("adapter.type").and_then(|kind| kind.as_text()).as_deref() != Some("lora") {
                    let remedy =
                        "give the file that llama.cpp's convert_lora_to_gguf.py wrote, or PEFT's folder";
                    return Err(Problem::new(ProblemKind::NotAModel, "this is not a LoRA adapter", remedy));
                }
                if gguf.keys.contains_key("adapter.alora.invocation_tokens") {
                    return Err(Problem::unsupported("adapter.alora.invocation_tokens", "plain LoRA"));
                }
                let alpha = gguf.keys.get("adapter.lora.alpha").and_then(|alpha| alpha.as_number());
                let scaling = Scaling::of_gguf(alpha);
                Ok(Self { name, is_gguf: true, tensors: gguf.tensors, scaling, keeps_ties: false })
            }
            Layout::Folder(files) => {
                let has_pickle = files.contains_key("adapter_model.bin");
                let folder = Folder::without_weights(own_files(files, location))?;
                let config: Json = folder.json(ADAPTER_CONFIG)?.ok_or_else(|| missing(ADAPTER_CONFIG))?;
                let is_mlx = config["peft_type"].is_null() && config["lora_parameters"].is_object();
                let scaling = if is_mlx { Scaling::of_mlx(&config) } else { Scaling::of_peft(&config) }?;
                let tensors = folder.tensors(location.extent, problems)?.into_iter();
                let mut tensors: BTreeMap<_, _> =
                    tensors.filter_map(|(name, tensor)| Some(from_mlx(plain_name(&name)?, tensor))).collect();
                if tensors.is_empty() && has_pickle {
                    let cause = "the folder holds PyTorch weights but no safetensors";
                    let remedy = "load it with PEFT, and save it with safe_serialization=True";
                    return Err(Problem::new(ProblemKind::NotAModel, cause, remedy));
                }
                if tensors.is_empty() {
                    return Err(missing(WEIGHTS[usize::from(is_mlx)]));
                }
                vision::take(&mut tensors);
                Ok(Self { name, is_gguf: false, tensors, scaling, keeps_ties: is_mlx })
            }
        }
    }

    /// What the change is multiplied by whose first factor is the tensor `down`.
    pub(crate) fn scale(&self, down: &str, rank: usize) -> f32 {
        self.scaling.of(down.rsplit_once(".lora_").map_or(down, |(module, _)| module), rank)
    }
}

/// The settings and the weights: the file that was named, or else the usual one, or else all that there are.
fn own_files(mut files: Inputs, location: &Location) -> Inputs {
    let named = location.path().file_name().unwrap_or_default().to_string_lossy();
    let chosen =
        [&*named].into_iter().chain(WEIGHTS).find(|name| is_safetensors(name) && files.contains_key(*name));
    files.retain(|name, _| {
        name == ADAPTER_CONFIG || chosen.map_or(is_safetensors(name), |chosen| name == chosen)
    });
    files
}

/// Trainers that save PEFT's state themselves leave the names of its wrappers in, and the original of a trained copy.
fn plain_name(name: &str) -> Option<String> {
    let steps = name.trim_start_matches("base_model.model.").split('.');
    let steps: Vec<&str> = steps.filter(|step| !["default", "modules_to_save"].contains(step)).collect();
    (!steps.contains(&"original_module")).then(|| steps.join("."))
}

/// MLX has other names for the factors, and multiplies by them from the other side.
fn from_mlx(name: String, tensor: Tensor) -> (String, Tensor) {
    let Some((module, side @ ("a" | "b"))) = name.rsplit_once(".lora_") else { return (name, tensor) };
    let Some(matrix) = as_matrix(&tensor) else { return (name, tensor) };
    let side = side.to_uppercase();
    let name = match module.ends_with("embed_tokens") {
        true => format!("{module}.lora_embedding_{side}"),
        false => format!("{module}.lora_{side}.weight"),
    };
    let Matrix { rows, columns, data, .. } = transposed(&matrix);
    (name, Tensor { shape: vec![rows, columns], format: Ok(Format::F32), data })
}

pub(super) fn as_matrix(tensor: &Tensor) -> Option<Matrix> {
    let (&[rows @ (1..), columns @ (1..)], &Ok(format)) = (&tensor.shape[..], &tensor.format) else {
        return None;
    };
    Some(Matrix { format, rows, columns, data: tensor.data.clone() })
}

pub(super) fn transposed(matrix: &Matrix) -> Matrix {
    let values = matrix.decoded();
    let columns =
        (0..matrix.columns).flat_map(|column| values[column..].iter().step_by(matrix.columns).copied());
    Matrix::of_floats(matrix.rows, &columns.collect::<Vec<_>>())
}
