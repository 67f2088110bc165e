//! One view of a model's settings and tensors, whichever format they came in.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value as Json;

use super::gguf::{Gguf, Keys};
use super::headers::Extent;
use super::holes::holes;
use super::hugging_face::Folder;
use super::input::Input;
use super::source::Layout;
use super::vision::PROJECTOR;
use super::{Adapter, Location, Notices, Tensor, adapter, notices, parts, vision};
use crate::error::{Problem, ProblemKind, quoted};

pub(crate) struct Checkpoint {
    pub architecture: String,
    pub metadata: Metadata,
    /// The tensors, by the names that the files use.
    pub tensors: BTreeMap<String, Tensor>,
    /// What stands in for a GGUF's own tokenizer. A folder's is replaced among its files.
    pub supplied_tokenizer: Option<Folder>,
    pub adapters: Vec<Adapter>,
    /// The image encoder's tensors, with its own settings where a text model's would be.
    pub encoder: Option<Result<Box<Self>, Problem>>,
    pub notices: Notices,
    /// The most context that the files can serve rightly, if it is less than they claim.
    pub sound_context: Option<usize>,
}

#[derive(Clone)]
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
        let (mut checkpoint, is_listed) = Self::survey_base(location, problems)?;
        if let Some((name, input)) = location.projector() {
            let projector =
                Self::projector(&input, location.extent).map_err(|problem| problem.in_file(&name));
            problems.extend(projector.as_ref().err().filter(|_| location.names_a_projector()).cloned());
            checkpoint.encoder = Some(projector);
        }
        let adapters = location.adapters.iter().map(Adapter::open);
        let mut adapters: Vec<_> =
            adapters.filter_map(|adapter| adapter.map_err(|problem| problems.push(problem)).ok()).collect();
        // After one problem, an adapter's tensors would seem to have no place, and be blamed for it.
        if problems.is_empty() {
            let is_gguf = checkpoint.is_gguf();
            problems.extend(adapter::apply(&mut adapters, &mut checkpoint.tensors, is_gguf).err());
        }
        if !problems.is_empty() {
            adapters.clear();
        }
        Ok((Self { adapters, ..checkpoint }, is_listed))
    }

    fn survey_base(location: &Location, problems: &mut Vec<Problem>) -> Result<(Self, bool), Problem> {
        match location.layout()? {
            Layout::Gguf(parts) => {
                let (gguf, is_listed) = parts::read(&parts, location.extent, problems)?;
                problems.extend(malformed_template(&gguf.keys));
                let supplied_tokenizer =
                    location.supplied_tokenizer()?.map(Folder::without_weights).transpose()?;
                Ok((Self { supplied_tokenizer, ..Self::from_gguf(gguf)? }, is_listed))
            }
            Layout::Folder(files) => {
                let folder = Folder::open(files)?;
                let tensors = folder.tensors(location.extent, problems)?;
                if let Some(problem) = foreign_quantization(&folder, &tensors).filter(|_| problems.is_empty())
                {
                    return Err(problem);
                }
                let architecture = folder.config["model_type"].as_str().map(String::from);
                let architecture =
                    architecture.ok_or_else(|| Problem::damaged("config.json has no model_type"))?;
                Ok((Self::new(architecture, Metadata::HuggingFace(folder), tensors), problems.is_empty()))
            }
        }
    }

    pub(crate) fn from_gguf(Gguf { keys, tensors }: Gguf) -> Result<Self, Problem> {
        if keys.contains_key("adapter.type") {
            let remedy = "apply it to its base model, with --adapter or a Modelfile's ADAPTER";
            return Err(Problem::new(
                ProblemKind::NotAModel,
                "this is an adapter, not a whole model",
                remedy,
            ));
        }
        let architecture = keys.get("general.architecture").and_then(|value| value.as_text());
        if let Some(what) = accessory(&keys, architecture.as_deref().unwrap_or_default(), &tensors) {
            let cause = format!("this is {what}, not a whole model");
            return Err(Problem::new(
                ProblemKind::NotAModel,
                cause,
                "give the GGUF that it was published beside",
            ));
        }
        let architecture = architecture.ok_or_else(|| Problem::damaged("general.architecture is missing"))?;
        Ok(Self::new(architecture.into_owned(), Metadata::Gguf(keys), tensors))
    }

    fn projector(input: &Input, extent: Extent) -> Result<Box<Self>, Problem> {
        let (Gguf { keys, mut tensors }, truncation) = input.gguf(extent)?;
        if !vision::is_projector(&keys) {
            let remedy = "give the mmproj file that was published beside the model";
            return Err(Problem::new(ProblemKind::NotAModel, "this is not a projector", remedy));
        }
        let encoder = Self::bare(PROJECTOR.into(), Metadata::Gguf(keys), vision::take(&mut tensors));
        truncation.map_or(Ok(encoder.into()), Err)
    }

    /// Tensors and their settings, and nothing else.
    pub(crate) fn bare(architecture: String, metadata: Metadata, tensors: BTreeMap<String, Tensor>) -> Self {
        Self {
            architecture,
            metadata,
            tensors,
            supplied_tokenizer: None,
            adapters: Vec::new(),
            encoder: None,
            sound_context: None,
            notices: Notices::default(),
        }
    }

    fn new(architecture: String, metadata: Metadata, mut tensors: BTreeMap<String, Tensor>) -> Self {
        let encoder = Some(vision::take(&mut tensors)).filter(|own| !own.is_empty()).map(|own| {
            let metadata = match &metadata {
                Metadata::Gguf(keys) => Metadata::Gguf(keys.clone()),
                Metadata::HuggingFace(folder) => Metadata::HuggingFace(folder.for_encoder()?),
            };
            Ok(Self::bare(architecture.clone(), metadata, own).into())
        });
        let lost_scaling = match &metadata {
            Metadata::Gguf(keys) => notices::lost_rope_scaling(keys, &tensors),
            Metadata::HuggingFace(_) => None,
        };
        Self {
            encoder,
            sound_context: lost_scaling.as_ref().map(|_| notices::UNSCALED_CONTEXT),
            notices: Notices { repairs: Vec::new(), warnings: lost_scaling.into_iter().collect() },
            ..Self::bare(architecture, metadata, tensors)
        }
    }

    pub(crate) fn encoder_tensors(&self) -> Option<&BTreeMap<String, Tensor>> {
        Some(&self.encoder.as_ref()?.as_ref().ok()?.tensors)
    }

    /// Tells, without reading it all, whether files opened twice held the same model.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let adapted = self.adapters.iter().flat_map(|adapter| &adapter.tensors);
        for (name, Tensor { shape, format, data }) in
            self.tensors.iter().chain(adapted).chain(self.encoder_tensors().into_iter().flatten())
        {
            (name, shape, format, &*data.slice(0..data.len().min(64))).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// The first of the holes that an unfinished download leaves. This reads every page of the weights.
    pub(crate) fn holes(&self, goes_on: &dyn Fn(usize) -> bool) -> Option<Problem> {
        let in_adapter = |adapter: &Adapter| Some(holes(&adapter.tensors, goes_on)?.in_file(&adapter.name));
        holes(&self.tensors, goes_on)
            .or_else(|| holes(self.encoder_tensors()?, goes_on))
            .or_else(|| self.adapters.iter().find_map(in_adapter))
    }

    pub(crate) fn is_gguf(&self) -> bool {
        matches!(self.metadata, Metadata::Gguf(_))
    }

    /// The setting's name as this checkpoint's own files spell it.
    pub(crate) fn name_of(&self, key: Key) -> String {
        match &self.metadata {
            Metadata::Gguf(_) => format!("{}.{}", self.architecture.escape_debug(), key.gguf),
            Metadata::HuggingFace(folder) => {
                let found = key.config.iter().find(|path| !configured(folder, path).is_null());
                format!("{} in config.json", found.or(key.config.first()).unwrap_or(&key.gguf))
            }
        }
    }

    /// A whole number up to 2^24, which keeps every product of two of them from overflowing. Files
    /// write zero for a setting that does not apply, so that counts as absent.
    pub(crate) fn count(&self, key: Key) -> Result<Option<usize>, Problem> {
        Ok(self
            .typed(key, "a whole number up to 16777216", whole)?
            .map(|count| count as usize)
            .filter(|count| *count > 0))
    }

    /// Zero counts as absent here too.
    pub(crate) fn positive(&self, key: Key) -> Result<Option<f64>, Problem> {
        let in_range =
            |value: &Json| value.as_f64().filter(|number| (0.0..=f32::MAX.into()).contains(number));
        Ok(self.typed(key, "a positive number", in_range)?.filter(|number| *number as f32 > 0.0))
    }

    pub(crate) fn list<T>(&self, key: Key, item: fn(&Json) -> Option<T>) -> Result<Option<Vec<T>>, Problem> {
        self.typed(key, "a list of like items", |value| value.as_array()?.iter().map(item).collect())
    }

    /// None if the setting is anything but a list, as where one number may stand for every layer.
    pub(crate) fn by_layer(&self, key: Key) -> Result<Option<Vec<usize>>, Problem> {
        if !self.setting(key).is_some_and(|value| value.is_array()) {
            return Ok(None);
        }
        self.list(key, |item| whole(item).map(|count| count as usize).or(item.as_bool().map(usize::from)))
    }

    pub(crate) fn text(&self, key: Key) -> Result<Option<String>, Problem> {
        self.typed(key, "text", |value| value.as_str().map(String::from))
    }

    pub(crate) fn flag(&self, key: Key) -> Result<Option<bool>, Problem> {
        self.typed(key, "true or false", Json::as_bool)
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
                let list = || Some(value.as_numbers()?.map(Json::from).collect());
                Some(scalar.or_else(|| value.as_text().map(Json::from)).or_else(list).unwrap_or_default())
            }
            Metadata::HuggingFace(folder) => {
                key.config.iter().map(|path| configured(folder, path)).find(|value| !value.is_null()).cloned()
            }
        }
    }
}

/// What a GGUF is, if it only serves a model.
fn accessory(keys: &Keys, architecture: &str, tensors: &BTreeMap<String, Tensor>) -> Option<&'static str> {
    let kind = keys.get("general.type").and_then(|value| value.as_text()).unwrap_or_default();
    let has = |part: &str| tensors.keys().any(|name| name.contains(part));
    let drafts =
        ["eagle", "dflash", "dspark", "assistant", "mtp"].iter().any(|word| architecture.contains(word));
    match () {
        () if kind == "imatrix" => Some("an importance matrix"),
        () if kind == "mmproj" || architecture == PROJECTOR => Some("a projector"),
        () if drafts || (has(".nextn.") && !has("blk.0.")) => Some("a draft head"),
        () => None,
    }
}

/// Its tensors would otherwise each be blamed, as missing or as having no place.
fn foreign_quantization(folder: &Folder, tensors: &BTreeMap<String, Tensor>) -> Option<Problem> {
    let method =
        folder.config["quantization_config"]["quant_method"].as_str().filter(|method| *method != "mxfp4")?;
    let is_packed = tensors.iter().any(|(name, tensor)| tensor.format.is_err() && !name.ends_with("_ids"));
    let what = format!("the quantization_config {}", quoted(method));
    is_packed.then(|| Problem::unsupported(what, "unquantised and MXFP4 safetensors, and GGUF"))
}

fn configured<'a>(folder: &'a Folder, path: &str) -> &'a Json {
    // A model that also sees images keeps its text settings a level down.
    let root = folder.config.get("text_config").unwrap_or(&folder.config);
    path.split('.').fold(root, |value, step| &value[step])
}

fn whole(value: &Json) -> Option<f64> {
    value.as_f64().filter(|size| size.fract() == 0.0 && (0.0..=16_777_216.0).contains(size))
}

fn malformed_template(keys: &Keys) -> Option<Problem> {
    const KEY: &str = "tokenizer.chat_template";
    let at = str::from_utf8(keys.get(KEY)?.as_string()?).err()?.valid_up_to();
    let remedy = "download the model again, or set the template anew with gguf-new-metadata";
    Some(Problem::new(ProblemKind::Damaged, format!("{KEY} is not UTF-8 at byte {at}"), remedy))
}
