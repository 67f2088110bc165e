//! Reads one folder of manifests and blobs.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keel_engine::Source;
use keel_engine::tools::model_files::{TOKENIZER_JSON, is_gguf, is_safetensors};

use super::blob::Blob;
use super::folder::{self, Rules};
use super::json::read_json;
use super::listings::Listings;
use super::manifest::{Kind, Layer, Manifest};
use super::records::Records;
use super::{Digest, Integrity, Name, StoreError};

/// A larger file is checked as weights are, whatever its name.
const MAX_SETTING_BYTES: u64 = 64 << 20;

pub(super) struct Shelf {
    pub root: PathBuf,
    pub manifests: PathBuf,
    pub records: Arc<Records>,
    listings: Listings,
    is_ollamas: bool,
}

impl Shelf {
    pub(super) fn new(root: &Path, manifests: &str, records: Arc<Records>) -> Self {
        let manifests = root.join(manifests);
        Self { root: root.into(), manifests, records, listings: Listings::default(), is_ollamas: false }
    }

    pub(super) fn ollamas(root: &Path, records: Arc<Records>) -> Self {
        Self { is_ollamas: true, ..Self::new(root, "manifests", records) }
    }

    pub(super) fn blobs(&self) -> PathBuf {
        self.root.join("blobs")
    }

    /// Where the manifest is, or else where it belongs. A store that came from Windows keeps its spellings elsewhere too.
    pub(super) fn manifest_path(&self, name: &Name) -> PathBuf {
        let spelled = |rules| {
            name.parts()
                .iter()
                .fold(self.manifests.clone(), |path, part| path.join(folder::spell(part, rules)))
        };
        Some(spelled(Rules::Windows)).filter(|path| path.exists()).unwrap_or_else(|| spelled(folder::HERE))
    }

    pub(super) fn blob(&self, digest: &Digest) -> PathBuf {
        self.blobs().join(format!("sha256-{}", digest.hex()))
    }

    /// A blob that is known only by its digest.
    pub(super) fn unnamed(&self, digest: &Digest) -> Blob {
        Blob {
            path: self.blob(digest),
            digest: digest.clone(),
            role: "a file of the model".into(),
            remedy: "upload it again".into(),
            records: Arc::clone(&self.records),
        }
    }

    /// The blob of one of the layers of the model `name`.
    pub(super) fn layer(&self, name: &Name, layer: &Layer) -> Blob {
        let part = match (&layer.name, layer.kind()) {
            (Some(file), _) => &format!("the file {file:?}"),
            (None, Some(Kind::Model | Kind::File)) => "the weights",
            (None, Some(Kind::Projector)) => "the projector",
            (None, Some(Kind::Adapter)) => "the adapter",
            (None, Some(Kind::Draft | Kind::DraftFile)) => "the draft model",
            (None, Some(Kind::Config)) => "the description",
            (None, Some(Kind::Template)) => "the template",
            (None, Some(Kind::System)) => "the system message",
            (None, Some(Kind::License)) => "the licence",
            (None, Some(Kind::Parameters)) => "the parameters",
            (None, Some(Kind::Messages)) => "the messages",
            (None, None) => "a layer",
        };
        let origin = layer.parent().map_or_else(|| name.to_string(), String::from);
        let remedy = match self.is_ollamas {
            true => {
                format!("delete it and pull or create {origin} again with Ollama, or get {name} with Keel")
            }
            false => {
                format!("to replace it, pull or create {origin} again, or the model that that came from")
            }
        };
        Blob { role: format!("{part} of {name}"), remedy, ..self.unnamed(&layer.digest) }
    }

    /// A draft model has no part in it, since no damage there can change an answer.
    pub(super) fn integrity(&self, name: &Name, layers: &[Layer]) -> Integrity {
        let is_setting = |layer: &&Layer| {
            let has_other_name =
                layer.name.as_ref().is_some_and(|file| !is_gguf(file) && !is_safetensors(file));
            has_other_name
                && !layer.is(Kind::Model)
                && !layer.is(Kind::Projector)
                && layer.size <= MAX_SETTING_BYTES
        };
        let files = layers.iter().filter(|layer| layer.holds_weights() || layer.is(Kind::Adapter));
        let (settings, weights): (Vec<_>, Vec<_>) = files.partition(is_setting);
        let blobs = |layers: Vec<&Layer>| layers.into_iter().map(|layer| self.layer(name, layer)).collect();
        Integrity { model: name.to_string(), settings: blobs(settings), weights: blobs(weights) }
    }

    /// The names that can be seen, and an error if there may be others.
    pub(super) fn names(&self) -> (Vec<Name>, Option<StoreError>) {
        let manifests = self.manifests.clone();
        let mut failure = None;
        let mut paths = vec![manifests.clone()];
        for _ in ["host", "namespace", "model", "tag"] {
            let mut list = |folder: PathBuf| match children(&folder) {
                Ok(paths) => paths,
                Err(cause) if cause.kind() == ErrorKind::NotFound && !folder.is_symlink() => Vec::new(),
                // A stray file, as a file manager leaves.
                Err(_) if folder.is_file() => Vec::new(),
                Err(cause) => {
                    failure = Some(StoreError::Unlisted { path: folder, cause });
                    Vec::new()
                }
            };
            paths = paths.into_iter().flat_map(&mut list).collect();
        }
        let name = |path: PathBuf| {
            let parts: Option<Vec<String>> =
                path.strip_prefix(&manifests).ok()?.iter().map(|part| folder::read(part.to_str()?)).collect();
            name_of(parts?)
        };
        (paths.into_iter().filter_map(name).collect(), failure)
    }

    /// The stored name that differs from `name` at most in case.
    pub(super) fn spelling(&self, name: &Name) -> Option<Name> {
        let as_given = || self.manifest_path(name).is_file().then(|| name.clone());
        // Elsewhere a path is found in any case, and so does not show the stored one.
        if cfg!(target_os = "linux")
            && let Some(name) = as_given()
        {
            return Some(name);
        }
        let mut found = vec![(self.manifests.clone(), Vec::new())];
        for part in name.parts() {
            let below = |(folder, parts): (PathBuf, Vec<String>)| {
                let children = self.listings.matching(&folder, part).into_iter();
                children.map(move |(path, spelled)| (path, [&parts[..], &[spelled]].concat()))
            };
            found = found.into_iter().flat_map(below).collect();
        }
        // Some network file systems give a folder no new time when it changes, so a listing may be out of date.
        let mut present = found.into_iter().filter(|(path, _)| path.symlink_metadata().is_ok());
        present.find_map(|(_, parts)| name_of(parts)).or_else(as_given)
    }

    pub(super) fn manifest(&self, name: &Name) -> Result<(Manifest, Vec<u8>), StoreError> {
        read_json(&self.manifest_path(name))
    }

    pub(super) fn source(&self, name: &Name, layers: &[Layer]) -> Source {
        let model = self.weights(name.to_string(), layers.iter().filter(|layer| layer.holds_weights()));
        let model = self.adapters(layers).into_iter().fold(model, Source::with_adapter);
        let mut draft = layers.iter().filter(|layer| layer.is_of_draft()).peekable();
        match draft.peek() {
            Some(_) => {
                keel_engine::tools::with_optional_draft(model, self.weights("the draft model".into(), draft))
            }
            None => model,
        }
    }

    fn weights<'a>(&self, name: String, layers: impl Iterator<Item = &'a Layer> + Clone) -> Source {
        let files: Vec<_> =
            layers.clone().map(|layer| (layer.file_name(), self.blob(&layer.digest))).collect();
        let is_gguf = layers.into_iter().any(|layer| layer.is(Kind::Model) || layer.is(Kind::Draft));
        let tokenizer =
            files.iter().find(|(name, _)| is_gguf && name == TOKENIZER_JSON).map(|(_, path)| path.clone());
        tokenizer.into_iter().fold(Source::from_files(name, files), Source::with_tokenizer)
    }

    /// The files of one folder as PEFT saves it, or else a GGUF for each layer.
    fn adapters(&self, layers: &[Layer]) -> Vec<Source> {
        let layers = layers.iter().filter(|layer| layer.is(Kind::Adapter));
        let files: Vec<_> =
            layers.map(|layer| (layer.name.clone().unwrap_or_default(), self.blob(&layer.digest))).collect();
        if files.iter().any(|(name, _)| is_safetensors(name)) {
            return vec![Source::from_files("the adapter", files)];
        }
        files
            .into_iter()
            .map(|(_, path)| Source::from_files("the adapter", [("adapter.gguf".into(), path)]))
            .collect()
    }
}

fn name_of(parts: Vec<String>) -> Option<Name> {
    Name::from_parts(<[String; 4]>::try_from(parts).ok()?.each_ref().map(String::as_str))
}

pub(super) fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    folder.read_dir()?.map(|entry| Ok(entry?.path())).collect()
}
