//! Models on disk, in Ollama's layout: `manifests/HOST/NAMESPACE/MODEL/TAG` and `blobs/sha256-HEX`.
//!
//! A file is written under another name and then renamed, and a manifest after all its blobs. So a
//! reader sees a model whole or not at all, whenever a writer is stopped.

mod download;
mod hub;
mod manifest;
mod name;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use download::Progress;
pub use hub::Hub;
use keel_engine::{Inspection, Source};
use manifest::{CONFIG_TYPE, FILE_TYPE, Layer, MODEL_TYPE, Manifest};
pub use manifest::{Config, Digest};
pub use name::Name;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}; check its permissions and the free space, or set KEEL_HOME", path.display())]
    Disk { path: PathBuf, cause: io::Error },
    #[error("{} is damaged ({cause}); delete it and get the model again", path.display())]
    Damaged { path: PathBuf, cause: serde_json::Error },
    #[error("cannot download {what}: {cause}")]
    Download { what: String, cause: String },
    #[error(transparent)]
    Model(#[from] keel_engine::Error),
}

fn disk(path: &Path) -> impl Fn(io::Error) -> StoreError {
    |cause| StoreError::Disk { path: path.into(), cause }
}

/// A model that can be loaded.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: Name,
    pub source: Source,
    pub config: Config,
    pub digest: Digest,
    pub size: u64,
    pub modified: SystemTime,
}

pub struct Store {
    root: PathBuf,
}

impl Store {
    pub fn new(home: &Path) -> Self {
        Self { root: home.join("models") }
    }

    pub fn find(&self, name: &Name) -> Result<Option<Entry>, StoreError> {
        self.names().into_iter().find(|stored| stored == name).map(|stored| self.read(stored)).transpose()
    }

    /// A damaged model is logged and left out, so that it hides no other.
    pub fn list(&self) -> Vec<Entry> {
        let read = |name| self.read(name).inspect_err(|error| log::warn!("{error}")).ok();
        self.names().into_iter().filter_map(read).collect()
    }

    fn names(&self) -> Vec<Name> {
        let manifests = self.root.join("manifests");
        let children =
            |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = children(manifests.clone()).flat_map(children).flat_map(children).flat_map(children);
        let name = |path: PathBuf| {
            let parts: Option<Vec<&str>> =
                path.strip_prefix(&manifests).ok()?.iter().map(|part| part.to_str()).collect();
            Name::from_parts(parts?.try_into().ok()?)
        };
        paths.filter_map(name).collect()
    }

    fn read(&self, name: Name) -> Result<Entry, StoreError> {
        let path = self.manifest_path(&name);
        let (manifest, bytes): (Manifest, _) = read_json(&path)?;
        Ok(Entry {
            source: self.source(&name, &manifest.layers),
            config: read_json(&self.blob_path(&manifest.config.digest))?.0,
            digest: Digest::of(&bytes),
            size: manifest
                .layers
                .iter()
                .fold(manifest.config.size, |sum, layer| sum.saturating_add(layer.size)),
            modified: path.metadata().and_then(|metadata| metadata.modified()).map_err(disk(&path))?,
            name,
        })
    }

    fn source(&self, name: &Name, layers: &[Layer]) -> Source {
        let weights = layers.iter().filter(|layer| [MODEL_TYPE, FILE_TYPE].contains(&&*layer.media_type));
        let file = |layer: &Layer| {
            (layer.name.clone().unwrap_or("model.gguf".into()), self.blob_path(&layer.digest))
        };
        Source::from_files(name.to_string(), weights.map(file))
    }

    /// Names blobs that are already stored, if they make a model that runs.
    fn publish(&self, name: &Name, layers: Vec<Layer>) -> Result<Entry, StoreError> {
        let config = Config::of(&Inspection::of(self.source(name, &layers)).accept()?);
        let config = self.put(CONFIG_TYPE, &to_json(&config))?;
        replace(&self.manifest_path(name), &to_json(&Manifest::new(config, layers)))?;
        self.read(name.clone())
    }

    fn put(&self, media_type: &str, bytes: &[u8]) -> Result<Layer, StoreError> {
        let digest = Digest::of(bytes);
        replace(&self.blob_path(&digest), bytes)?;
        Ok(Layer { media_type: media_type.into(), digest, size: bytes.len() as u64, name: None })
    }

    fn manifest_path(&self, name: &Name) -> PathBuf {
        name.parts().iter().fold(self.root.join("manifests"), |path, part| path.join(part))
    }

    fn blob_path(&self, digest: &Digest) -> PathBuf {
        self.root.join("blobs").join(format!("sha256-{}", digest.hex()))
    }
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<(T, Vec<u8>), StoreError> {
    let bytes = std::fs::read(path).map_err(disk(path))?;
    let value =
        serde_json::from_slice(&bytes).map_err(|cause| StoreError::Damaged { path: path.into(), cause })?;
    Ok((value, bytes))
}

fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a struct of strings and numbers serialises")
}

fn create_parent(path: &Path) -> Result<&Path, StoreError> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder).map_err(disk(folder)).map(|()| folder)
}

fn replace(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    // Made by `File::create_new`, so that other users can read it as far as the umask allows.
    let created =
        tempfile::Builder::new().make_in(create_parent(path)?, |path| std::fs::File::create_new(path));
    let mut file = created.map_err(disk(path))?;
    file.write_all(bytes).and_then(|()| file.as_file().sync_all()).map_err(disk(path))?;
    file.persist(path).map(drop).map_err(|error| disk(path)(error.error))
}
