//! Where a model's files are.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::bytes::unreadable;
use super::headers::Extent;
use super::input::{Held, Input, Inputs};
use super::model_files::{
    TOKENIZER_JSON, TOKENIZER_MODEL, is_gguf, is_gguf_model, is_input, is_safetensors, list, part_names,
    projector_among,
};
use super::parts::Part;
use super::reader::{ReadAt, Reader};
use super::{Bytes, Stamp};
use crate::error::Problem;

/// A model's files: a path to a GGUF file or a safetensors folder, or a list of files by name. They may also be in memory, or behind readers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source(pub(crate) Location);

/// Paths are OS strings here, which serialise even when they are not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_family = "wasm"), derive(Serialize, Deserialize))]
pub(crate) struct Location {
    path: OsString,
    files: Option<BTreeMap<String, OsString>>,
    /// It cannot go to a worker process.
    #[cfg_attr(not(target_family = "wasm"), serde(skip))]
    held: Option<Held>,
    tokenizer: Option<OsString>,
    projector: Option<OsString>,
    pub(super) adapters: Vec<Location>,
    /// Its draft model, and whether it may load without that.
    draft: Option<(Box<Location>, bool)>,
    /// What the stamps of its [inputs](Self::inputs) must be, if only one state of them is meant.
    pub(super) stamps: Option<Vec<Stamp>>,
    pub(super) extent: Extent,
}

pub(super) enum Layout {
    Gguf(Vec<Part>),
    Folder(Inputs),
}

impl Source {
    /// A model whose files lie anywhere, as in a content-addressed store. Each comes with the name
    /// it would have in a folder, such as `config.json`. Errors call the model `name`.
    pub fn from_files(name: impl Into<PathBuf>, files: impl IntoIterator<Item = (String, PathBuf)>) -> Self {
        let files = files.into_iter().map(|(name, path)| (name, path.into())).collect();
        Self(Location { files: Some(files), ..Self::from(name.into()).0 })
    }

    /// A GGUF file that is in memory, as a `Vec<u8>`, a `&'static [u8]` or anything else that owns bytes. Errors call it
    /// `name`. The model keeps them without a copy, since it reads them again after a fault.
    pub fn from_bytes(name: &str, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::from_files_in_memory(name, [(name.into(), bytes)])
    }

    /// Like [`Source::from_bytes`], for a safetensors folder, a split GGUF or a GGUF with its projector. Each file comes
    /// with the name it would have in a folder.
    pub fn from_files_in_memory<B: AsRef<[u8]> + Send + Sync + 'static>(
        name: &str,
        files: impl IntoIterator<Item = (String, B)>,
    ) -> Self {
        let files: Inputs =
            files.into_iter().map(|(name, bytes)| (name, Input::Memory(Bytes::of(bytes)))).collect();
        Self(Location { held: Some(Held(files.into())), ..Self::from(name).0 })
    }

    /// Like [`Source::from_files_in_memory`], for files that need not fit in memory. A GGUF's weights go to a GPU a few
    /// megabytes at a time. The CPU holds those that it runs, and other formats are read whole.
    ///
    /// The model keeps the readers, for its audit and for loading again after a fault. A read that fails ends it, and
    /// this source with it.
    pub fn from_readers<R: ReadAt>(name: &str, files: impl IntoIterator<Item = (String, R)>) -> Self {
        let files: Inputs =
            files.into_iter().map(|(name, file)| (name, Input::Reader(Reader::new(file).into()))).collect();
        Self(Location { held: Some(Held(files.into())), ..Self::from(name).0 })
    }

    /// The same model with the `tokenizer.json` or SentencePiece `tokenizer.model` at `path`, or the
    /// one in the folder at `path`, for what its own files lack. Another model's is refused.
    #[must_use]
    pub fn with_tokenizer(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.tokenizer = Some(path.into().into());
        self.0.stamps = None;
        self
    }

    /// The same model with the image encoder in llama.cpp's `mmproj` file at `path`. One that lies in a folder with just
    /// one GGUF model is found when that folder is given.
    #[must_use]
    pub fn with_projector(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.projector = Some(path.into().into());
        self.0.stamps = None;
        self
    }

    /// The same model with a LoRA adapter applied: a GGUF file, or a folder as PEFT or MLX saves it.
    /// Several adapters add up.
    #[must_use]
    pub fn with_adapter(mut self, adapter: impl Into<Self>) -> Self {
        self.0.adapters.push(adapter.into().0);
        self.0.stamps = None;
        self
    }

    /// The same model with a smaller one to draft its tokens, which changes only its speed. One with another vocabulary
    /// is refused.
    #[must_use]
    pub fn with_draft(self, draft: impl Into<Self>) -> Self {
        self.drafted_by(draft.into(), false)
    }

    pub(crate) fn drafted_by(mut self, Self(draft): Self, is_optional: bool) -> Self {
        self.0.draft = Some((draft.into(), is_optional));
        self
    }

    pub(crate) fn headers_only(self) -> Self {
        Self(Location { extent: Extent::Headers, ..self.0 })
    }

    /// The files as they are now, and in no later state. Files that are gone have no state to tell apart.
    pub(crate) fn stamped(mut self) -> Self {
        let stamps = self.0.inputs().iter().map(|path| Stamp::at(path).ok()).collect::<Option<Vec<_>>>();
        self.0.stamps = stamps.filter(|stamps| !stamps.is_empty());
        self
    }

    /// Whether both are the same files in the same state, whatever their names.
    pub(crate) fn has_the_files_of(&self, Self(other): &Self) -> bool {
        let Location { path, files, held, tokenizer, projector, adapters, draft, stamps, .. } = &self.0;
        (files, tokenizer, projector, adapters, draft)
            == (&other.files, &other.tokenizer, &other.projector, &other.adapters, &other.draft)
            && *held == other.held
            && (files.is_some() || *path == other.path)
            && stamps
                .as_ref()
                .zip(other.stamps.as_ref())
                .is_none_or(|(own, other)| Stamp::all_resemble(own, other))
    }
}

impl Location {
    pub(crate) fn path(&self) -> &Path {
        self.path.as_ref()
    }

    /// Whether it, or one of its adapters, has no files to open or to watch.
    pub(crate) fn is_in_memory(&self) -> bool {
        self.held.is_some() || self.adapters.iter().any(Self::is_in_memory)
    }

    /// Of the files that have no paths, adapters' too. None unless each of those has one.
    pub(crate) fn identities(&self) -> Option<Vec<String>> {
        let own = self
            .held
            .iter()
            .flat_map(|Held(files)| files.values())
            .map(|input| Some(vec![input.identity()?]));
        Some(own.chain(self.adapters.iter().map(Self::identities)).collect::<Option<Vec<_>>>()?.concat())
    }

    pub(super) fn read_failure(&self) -> Option<Problem> {
        let own = self.held.iter().flat_map(|Held(files)| files.values()).find_map(Input::read_failure);
        own.or_else(|| self.adapters.iter().find_map(Self::read_failure))
    }

    /// Its files, if they were given by name.
    fn given(&self) -> Option<Inputs> {
        self.held
            .as_ref()
            .map(|Held(files)| Inputs::clone(files))
            .or_else(|| self.files.clone().map(Input::all))
    }

    pub(super) fn layout(&self) -> Result<Layout, Problem> {
        let path = self.path();
        let mut files = match self.given() {
            // An asset's name need not say what it is.
            Some(files)
                if self.held.is_some()
                    && files.len() == 1
                    && !files.keys().any(|name| is_safetensors(name)) =>
            {
                return Ok(Layout::Gguf(
                    files.into_iter().map(|(name, input)| (name, Some(input))).collect(),
                ));
            }
            Some(files) => files,
            None if path.is_dir() => folder(path)?,
            // People point at the weights as often as at their folder.
            None if path.extension().is_some_and(|extension| extension == "safetensors") => {
                path.metadata().map_err(unreadable)?;
                folder(std::path::absolute(path).map_err(unreadable)?.parent().unwrap_or(path))?
            }
            None => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let beside = |name: &str| {
                    Some(path.with_file_name(name)).filter(|path| path.exists()).map(Input::File)
                };
                let split = part_names(&name).filter(|_| beside(&name).is_some());
                return Ok(Layout::Gguf(
                    split.map_or(vec![(name.into(), Some(Input::File(path.into())))], |names| {
                        found(names, beside)
                    }),
                ));
            }
        };
        let ggufs = files.keys().filter(|name| is_gguf_model(name));
        let mut models: Vec<_> = ggufs.map(|name| part_names(name).unwrap_or(vec![name.clone()])).collect();
        models.dedup();
        if models.len() == 1 && !files.keys().any(|name| is_safetensors(name)) {
            return Ok(Layout::Gguf(found(models.remove(0), |name| files.get(name).cloned())));
        }
        if let Some(mut supplied) = self.supplied_tokenizer()? {
            files.retain(|name, _| name != TOKENIZER_JSON && name != TOKENIZER_MODEL);
            supplied.retain(|name, _| name.starts_with("tokenizer") || name == "added_tokens.json");
            files = supplied.into_iter().chain(files).collect();
        }
        Ok(Layout::Folder(files))
    }

    /// With whether the model may load without it.
    pub(crate) fn draft(&self) -> Option<(&Self, bool)> {
        self.draft.as_ref().map(|(draft, is_optional)| (&**draft, *is_optional))
    }

    pub(crate) fn names_a_projector(&self) -> bool {
        self.projector.is_some()
    }

    /// With its name. Beside a single file there may be any model's, so none is looked for there.
    pub(super) fn projector(&self) -> Option<(String, Input)> {
        if let Some(path) = &self.projector {
            return Some((path.to_string_lossy().into(), Input::File(path.into())));
        }
        let mut files = self.given().or_else(|| folder(self.path()).ok())?;
        let name = projector_among(files.keys().map(String::as_str))?.to_string();
        files.remove_entry(&name).filter(|_| matches!(self.layout(), Ok(Layout::Gguf(_))))
    }

    /// The files of the tokenizer that is to stand in for the model's own.
    pub(super) fn supplied_tokenizer(&self) -> Result<Option<Inputs>, Problem> {
        let named =
            |path: &Path| tokenizer_files(path).map_err(|problem| problem.in_file(&path.to_string_lossy()));
        self.tokenizer.as_ref().map(|path| named(path.as_ref())).transpose()
    }

    /// The files that answers depend on, adapters' too, as far as they can be listed.
    pub(crate) fn inputs(&self) -> Vec<PathBuf> {
        let among = |files: Inputs| {
            let read = files.into_iter().filter(|(name, _)| is_input(name));
            read.filter_map(|(_, input)| input.into_path()).filter(|path| path.is_file())
        };
        let mut inputs: Vec<PathBuf> = match self.layout() {
            Ok(Layout::Gguf(parts)) => {
                let tokenizer = self.supplied_tokenizer().ok().flatten().unwrap_or_default();
                parts
                    .into_iter()
                    .filter_map(|(_, input)| input?.into_path())
                    .chain(among(tokenizer))
                    .collect()
            }
            Ok(Layout::Folder(files)) => among(files).collect(),
            Err(_) => Vec::new(),
        };
        inputs.extend(self.projector().and_then(|(_, input)| input.into_path()));
        inputs.extend(self.adapters.iter().flat_map(Self::inputs));
        inputs
    }

    /// Every file that the model may be read from.
    pub(crate) fn paths(&self) -> Result<Vec<PathBuf>, Problem> {
        let mut paths: Vec<PathBuf> = match self.layout()? {
            Layout::Gguf(parts) => parts.into_iter().filter_map(|(_, input)| input?.into_path()).collect(),
            Layout::Folder(files) => files
                .into_iter()
                .filter(|(name, _)| !is_gguf(name))
                .filter_map(|(_, input)| input.into_path())
                .collect(),
        };
        paths.extend(self.tokenizer.iter().map(PathBuf::from));
        paths.extend(self.projector().and_then(|(_, input)| input.into_path()));
        Ok(paths)
    }
}

fn found(names: Vec<String>, find: impl Fn(&str) -> Option<Input>) -> Vec<Part> {
    names.into_iter().map(|name| (name.clone(), find(&name))).collect()
}

fn folder(path: &Path) -> Result<Inputs, Problem> {
    list(path).map(Input::all).map_err(unreadable)
}

fn tokenizer_files(path: &Path) -> Result<Inputs, Problem> {
    if path.metadata().map_err(unreadable)?.is_dir() {
        return folder(path);
    }
    Ok(Input::all([(tokenizer_name(&path.file_name().unwrap_or_default().to_string_lossy()), path)]))
}

/// What a folder would call a tokenizer's file. Mistral's are named like `tokenizer.model.v3`.
pub(super) fn tokenizer_name(name: &str) -> String {
    if name.contains(".model") && !name.ends_with(".json") { TOKENIZER_MODEL } else { TOKENIZER_JSON }.into()
}

impl<P: AsRef<Path>> From<P> for Source {
    fn from(path: P) -> Self {
        Self(Location {
            path: path.as_ref().into(),
            files: None,
            held: None,
            tokenizer: None,
            projector: None,
            adapters: Vec::new(),
            draft: None,
            stamps: None,
            extent: Extent::Whole,
        })
    }
}
