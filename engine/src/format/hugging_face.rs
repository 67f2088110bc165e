//! Reads a Hugging Face folder: JSON settings, and safetensors weights in one file or in shards.

use std::collections::{BTreeMap, BTreeSet};

use safetensors::{SafeTensorError, SafeTensors};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::headers::{Extent, placeholder};
use super::input::{Input, Inputs};
use super::model_files::{PREPROCESSOR, PROCESSOR, SHARD_INDEX, is_safetensors};
use super::source::{Layout, tokenizer_name};
use super::{Bytes, Format, Location, Tensor, foreign};
use crate::error::{Problem, ProblemKind, quoted};

const WEIGHTS: &str = "model.safetensors";

#[derive(Clone)]
pub(crate) struct Folder {
    files: Inputs,
    pub config: serde_json::Value,
}

impl Folder {
    pub(super) fn open(files: Inputs) -> Result<Self, Problem> {
        let has = |suffix: &str| files.keys().any(|name| name.ends_with(suffix));
        if !has(".safetensors") && !has(SHARD_INDEX) {
            let (cause, remedy) = if has(".gguf") {
                ("the folder holds several GGUF files", "give the path of one of them")
            } else if has(".bin") || has(".pth") {
                ("the folder holds PyTorch weights but no safetensors", "save the model as safetensors")
            } else {
                ("the folder holds no .safetensors or .gguf file", "give the folder that holds the weights")
            };
            return Err(Problem::new(ProblemKind::NotAModel, cause, remedy));
        }
        if files.contains_key("adapter_config.json") && !files.contains_key("config.json") {
            let remedy = "give its base model, with this folder as --adapter or as a Modelfile's ADAPTER";
            return Err(Problem::new(ProblemKind::NotAModel, "the folder holds only a LoRA adapter", remedy));
        }
        if !files.contains_key("config.json") {
            return Err(missing("config.json"));
        }
        Self::without_weights(files)
    }

    pub(super) fn without_weights(files: Inputs) -> Result<Self, Problem> {
        let mut folder = Self { files, config: serde_json::Value::Null };
        folder.config = folder.json("config.json")?.unwrap_or_default();
        Ok(folder)
    }

    /// The files at `location` for the sake of their tokenizer alone, unless they are a GGUF.
    pub(crate) fn for_tokenizer(location: &Location) -> Result<Option<Self>, Problem> {
        let is_tokenizer = location.path().extension().is_some_and(|end| end == "json" || end == "model");
        match location.layout()? {
            Layout::Folder(files) => Self::without_weights(files).map(Some),
            Layout::Gguf(parts) if is_tokenizer && (location.is_in_memory() || location.path().is_file()) => {
                let only =
                    parts.into_iter().filter_map(|(name, input)| Some((tokenizer_name(&name), input?)));
                Self::without_weights(only.collect()).map(Some)
            }
            Layout::Gguf(_) => Ok(None),
        }
    }

    /// With the image encoder's settings as its own, the whole model's under `model`, and its processor's under `processor`.
    pub(super) fn for_encoder(&self) -> Result<Self, Problem> {
        let mut config = self.config["vision_config"].as_object().cloned().unwrap_or_default();
        let mut both: serde_json::Value = self.json(PROCESSOR)?.unwrap_or_default();
        let newer = both.get_mut("image_processor").map(serde_json::Value::take);
        config.insert("processor".into(), newer.or(self.json(PREPROCESSOR)?).unwrap_or_default());
        config.insert("model".into(), self.config.clone());
        Ok(Self { files: BTreeMap::new(), config: config.into() })
    }

    pub(crate) fn bytes(&self, name: &str) -> Result<Option<Bytes>, Problem> {
        let map = |input: &Input| {
            let bytes = input.bytes()?;
            foreign::recognise(&bytes).map_or(Ok(bytes), Err)
        };
        self.files.get(name).map(map).transpose().map_err(|problem| problem.in_file(name))
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<String>, Problem> {
        let Some(bytes) = self.bytes(name)? else { return Ok(None) };
        // Editors on Windows add a byte-order mark, and may save as UTF-16.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let remedy = "save it as UTF-8, or download it again";
            return Err(Problem::new(ProblemKind::Damaged, "this is not UTF-8", remedy).in_file(name));
        }
        Ok(Some(text.into_owned()))
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Problem> {
        let parsed = self.text(name)?.map(|text| super::json::parse(&text)).transpose();
        parsed.map_err(|error| Problem::damaged(error.to_string().escape_debug().to_string()).in_file(name))
    }

    /// The tensors of the shards that can be read. What is wrong with the others goes to `problems`.
    pub(super) fn tensors(
        &self,
        extent: Extent,
        problems: &mut Vec<Problem>,
    ) -> Result<BTreeMap<String, Tensor>, Problem> {
        let mut tensors = BTreeMap::new();
        for shard in self.shards()? {
            let file = self.bytes(&shard).and_then(|file| file.ok_or_else(|| missing(&shard)));
            let listed =
                file.and_then(|file| parse(&file, extent).map_err(|problem| problem.in_file(&shard)));
            for (name, tensor) in listed.map_err(|problem| problems.push(problem)).unwrap_or_default() {
                if tensors.insert(name.clone(), tensor).is_some() {
                    return Err(Problem::damaged(format!("tensor {} is in two files", quoted(&name))));
                }
            }
        }
        // A module's tensors are named after its folder.
        for file in self.files.keys() {
            let Some(module) = file.strip_suffix(WEIGHTS).filter(|module| module.ends_with('/')) else {
                continue;
            };
            let listed = self
                .bytes(file)?
                .map(|bytes| parse(&bytes, extent).map_err(|problem| problem.in_file(file)))
                .transpose()?;
            tensors.extend(
                listed.into_iter().flatten().map(|(name, tensor)| (format!("{module}{name}"), tensor)),
            );
        }
        Ok(tensors)
    }

    fn shards(&self) -> Result<BTreeSet<String>, Problem> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        if self.files.contains_key(WEIGHTS) {
            return Ok([WEIGHTS.to_string()].into());
        }
        Ok(match self.json::<Index>(SHARD_INDEX)? {
            Some(index) => index.weight_map.into_values().collect(),
            None => self
                .files
                .keys()
                .filter(|name| is_safetensors(name) && !name.contains('/'))
                .cloned()
                .collect(),
        })
    }
}

pub(crate) fn missing(name: &str) -> Problem {
    let cause = format!("{} is missing", quoted(name));
    Problem::new(ProblemKind::Unreadable, cause, "copy it from the model's repository into the folder")
}

fn parse(file: &Bytes, extent: Extent) -> Result<Vec<(String, Tensor)>, Problem> {
    let (start, metadata) = match SafeTensors::read_metadata(file) {
        Ok((header, metadata)) => (Some(size_of::<u64>() + header), metadata),
        Err(error) => {
            (None, header(file).filter(|_| extent == Extent::Headers).ok_or_else(|| explain(file, &error))?)
        }
    };
    let tensors = metadata.tensors().into_iter().map(|(name, info)| {
        let (from, to) = info.data_offsets;
        let data = start.map_or_else(|| placeholder(to - from), |start| file.slice(start + from..start + to));
        (name, Tensor { shape: info.shape.clone(), format: Format::named(info.dtype.to_string()), data })
    });
    Ok(tensors.collect())
}

fn header(file: &[u8]) -> Option<safetensors::tensor::Metadata> {
    let (length, rest) = file.split_first_chunk()?;
    serde_json::from_slice(rest.get(..u64::from_le_bytes(*length) as usize)?).ok()
}

/// The library's errors do not tell a short file from a damaged one, nor give the sizes.
fn explain(file: &[u8], error: &SafeTensorError) -> Problem {
    let Some((length, rest)) = file.split_first_chunk() else {
        return Problem::truncated(file.len() as u64, size_of::<u64>() as u128);
    };
    if rest.first().is_some_and(|&byte| byte != b'{') {
        return Problem::new(ProblemKind::NotAModel, "this is not a safetensors file", "download it again");
    }
    let length = u64::from_le_bytes(*length);
    let data = header(file).map_or(0, |metadata| metadata.data_len());
    let needed = size_of::<u64>() as u128 + u128::from(length) + data as u128;
    if needed > file.len() as u128 {
        return Problem::truncated(file.len() as u64, needed);
    }
    Problem::damaged(error.to_string().escape_debug().to_string())
}
