//! One view of a model's settings and tensors, whichever format they came in.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value as Json;

use super::gguf::{Gguf, Keys};
use super::hugging_face::Folder;
use super::source::Layout;
use super::{Location, Notices, Tensor, notices, parts, vision};
use crate::error::Problem;

pub(crate) struct Checkpoint {
    pub architecture: String,
    pub metadata: Metadata,
    /// By the names that the files use.
    pub tensors: BTreeMap<String, Tensor>,
    /// What stands in for a GGUF's own tokenizer. A folder's is replaced among its files.
    pub supplied_tokenizer: Option<Folder>,
    pub notices: Notices,
}

pub(crate) enum Metadata {
    Gguf(Keys),
    HuggingFace(Folder),
}

/// A setting's name in each format. Either is empty where that format has no such setting.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    /// What follows the architecture's name and a dot.
    pub gguf: &'static str,
    /// Paths in `config.json`, with dots between their steps. The first that is present counts.
    pub config: &'static [&'static str],
}

impl Checkpoint {
    pub(crate) fn open(location: &Location) -> Result<Self, Problem> {
        let mut problems = Vec::new();
        let surveyed = Self::survey(location, &mut problems);
        problems.into_iter().next().map_or(surveyed.map(|(checkpoint, _)| checkpoint), Err)
    }

    /// As much as can be read, and whether that lists every tensor. It is fit to run only if nothing
    /// was added to `problems`.
    pub(crate) fn survey(location: &Location, problems: &mut Vec<Problem>) -> Result<(Self, bool), Problem> {
        match location.layout()? {
            Layout::Gguf(parts) => {
                let (gguf, is_listed) = parts::read(&parts, problems)?;
                let supplied_tokenizer =
                    location.supplied_tokenizer()?.map(Folder::without_weights).transpose()?;
                Ok((Self { supplied_tokenizer, ..Self::from_gguf(gguf)? }, is_listed))
            }
            Layout::Folder(files) => {
                let folder = Folder::open(files)?;
                let tensors = folder.tensors(problems)?;
                let architecture = folder.config["model_type"].as_str().map(String::from);
                let architecture =
                    architecture.ok_or_else(|| Problem::damaged("config.json has no model_type"))?;
                Ok((Self::new(architecture, Metadata::HuggingFace(folder), tensors), problems.is_empty()))
            }
        }
    }

    pub(crate) fn from_gguf(Gguf { keys, tensors }: Gguf) -> Result<Self, Problem> {
        let architecture = keys.get("general.architecture").and_then(|value| value.as_text());
        let architecture = architecture.ok_or_else(|| Problem::damaged("general.architecture is missing"))?;
        Ok(Self::new(architecture.into_owned(), Metadata::Gguf(keys), tensors))
    }

    fn new(architecture: String, metadata: Metadata, mut tensors: BTreeMap<String, Tensor>) -> Self {
        let repairs = vision::skip(&mut tensors).into_iter().collect();
        let warnings = notices::lost_rope_scaling(&metadata, &tensors).into_iter().collect();
        Self {
            architecture,
            metadata,
            tensors,
            supplied_tokenizer: None,
            notices: Notices { repairs, warnings },
        }
    }

    /// Tells, without reading it all, whether files opened twice held the same model.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (name, Tensor { shape, format, data }) in &self.tensors {
            (name, shape, format, &data[..data.len().min(64)]).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub(crate) fn is_gguf(&self) -> bool {
        matches!(self.metadata, Metadata::Gguf(_))
    }

    /// The setting's name as this checkpoint's own files spell it.
    pub(crate) fn name_of(&self, key: Key) -> String {
        match self.metadata {
            Metadata::Gguf(_) => format!("{}.{}", self.architecture.escape_debug(), key.gguf),
            Metadata::HuggingFace(_) => format!("{} in config.json", key.config.join(" or ")),
        }
    }

    /// A whole number from 1 to 2^24, which keeps every product of two of them from overflowing.
    pub(crate) fn size(&self, key: Key) -> Result<Option<usize>, Problem> {
        let size = |value: &Json| {
            let whole =
                value.as_f64().filter(|size| size.fract() == 0.0 && (1.0..=16_777_216.0).contains(size));
            whole.map(|size| size as usize)
        };
        self.typed(key, "a whole number from 1 to 16777216", size)
    }

    pub(crate) fn positive(&self, key: Key) -> Result<Option<f64>, Problem> {
        self.typed(key, "a positive number", |value| value.as_f64().filter(|number| *number > 0.0))
    }

    pub(crate) fn text(&self, key: Key) -> Result<Option<String>, Problem> {
        self.typed(key, "text", |value| value.as_str().map(String::from))
    }

    pub(crate) fn flag(&self, key: Key) -> Result<Option<bool>, Problem> {
        self.typed(key, "true or false", Json::as_bool)
    }

    pub(crate) fn required<T>(
        &self,
        key: Key,
        read: fn(&Self, Key) -> Result<Option<T>, Problem>,
    ) -> Result<T, Problem> {
        read(self, key)?.ok_or_else(|| Problem::damaged(format!("{} is missing", self.name_of(key))))
    }

    fn typed<T>(
        &self,
        key: Key,
        what: &str,
        convert: impl Fn(&Json) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let wrong = || Problem::damaged(format!("{} must be {what}", self.name_of(key)));
        self.setting(key).map(|value| convert(&value).ok_or_else(wrong)).transpose()
    }

    fn setting(&self, key: Key) -> Option<Json> {
        match &self.metadata {
            Metadata::Gguf(keys) => {
                let value = keys.get(&format!("{}.{}", self.architecture, key.gguf))?;
                let scalar = value.as_number().map(Json::from).or_else(|| value.as_bool().map(Json::from));
                Some(scalar.or_else(|| value.as_text().map(Json::from)).unwrap_or_default())
            }
            Metadata::HuggingFace(folder) => {
                let at = |path: &&str| path.split('.').fold(&folder.config, |value, step| &value[step]);
                key.config.iter().map(at).find(|value| !value.is_null()).cloned()
            }
        }
    }
}
