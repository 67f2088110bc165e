//! A stored model, as its manifest describes it.

use std::path::PathBuf;
use std::time::SystemTime;

use keel_engine::Source;

use super::json::read_json;
use super::manifest::Kind;
use super::shelf::Shelf;
use super::{Config, Digest, Name, Recipe, StoreError, disk};

/// A model that can be loaded.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: Name,
    pub source: Source,
    /// The files that a Modelfile's `FROM` and `ADAPTER` would name, where one file does.
    pub weights: Option<PathBuf>,
    pub adapter: Option<PathBuf>,
    pub recipe: Recipe,
    pub config: Config,
    pub parent: String,
    pub digest: Digest,
    pub size: u64,
    pub modified: SystemTime,
}

impl Entry {
    pub(super) fn read(shelf: &Shelf, name: Name) -> Result<Self, StoreError> {
        let path = shelf.manifest_path(&name);
        let (manifest, bytes) = shelf.manifest(&name)?;
        let only = |kind| match manifest.layers.iter().filter(|layer| layer.is(kind)).collect::<Vec<_>>()[..]
        {
            [layer] => Some(shelf.blob(&layer.digest)),
            _ => None,
        };
        let weights = manifest.layers.iter().find(|layer| layer.holds_weights());
        Ok(Self {
            source: shelf.source(&name, &manifest.layers),
            weights: only(Kind::Model),
            adapter: only(Kind::Adapter),
            recipe: Recipe::read(shelf, &manifest.layers)?,
            config: read_json(&shelf.blob(&manifest.config.digest))?.0,
            parent: weights.and_then(|layer| layer.parent()).unwrap_or_default().into(),
            digest: Digest::of(&bytes),
            size: manifest.blobs().fold(0, |sum, layer| layer.size.saturating_add(sum)),
            modified: path.metadata().and_then(|metadata| metadata.modified()).map_err(disk(&path))?,
            name,
        })
    }
}
