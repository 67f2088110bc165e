//! Reads one folder of manifests and blobs.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use keel_engine::Source;
use keel_engine::tools::model_files::{TOKENIZER_JSON, is_safetensors};

use super::folder::{self, Rules};
use super::json::read_json;
use super::manifest::{Kind, Layer, Manifest};
use super::{Digest, Name, StoreError};

pub(super) struct Shelf {
    pub root: PathBuf,
    pub manifests: PathBuf,
}

impl Shelf {
    pub(super) fn new(root: &Path, manifests: &str) -> Self {
        Self { root: root.into(), manifests: root.join(manifests) }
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
            Name::from_parts(<[String; 4]>::try_from(parts?).ok()?.each_ref().map(String::as_str))
        };
        (paths.into_iter().filter_map(name).collect(), failure)
    }

    /// The stored name that differs from `name` at most in case.
    pub(super) fn spelling(&self, name: &Name) -> Option<Name> {
        self.names().0.into_iter().find(|stored| stored == name)
    }

    pub(super) fn manifest(&self, name: &Name) -> Result<(Manifest, Vec<u8>), StoreError> {
        read_json(&self.manifest_path(name))
    }

    pub(super) fn source(&self, name: &Name, layers: &[Layer]) -> Source {
        let file =
            |layer: &Layer| (layer.name.clone().unwrap_or("model.gguf".into()), self.blob(&layer.digest));
        let files: Vec<_> = layers.iter().filter(|layer| layer.holds_weights()).map(file).collect();
        let is_gguf = layers.iter().any(|layer| layer.is(Kind::Model));
        let tokenizer =
            files.iter().find(|(name, _)| is_gguf && name == TOKENIZER_JSON).map(|(_, path)| path.clone());
        let model =
            tokenizer.into_iter().fold(Source::from_files(name.to_string(), files), Source::with_tokenizer);
        self.adapters(layers).into_iter().fold(model, Source::with_adapter)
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

pub(super) fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    folder.read_dir()?.map(|entry| Ok(entry?.path())).collect()
}
