//! A stored model, as its manifest describes it.

use std::path::PathBuf;
use std::time::SystemTime;

use keel_engine::Source;

use super::manifest::Kind;
use super::shelf::Shelf;
use super::{Config, Digest, Integrity, Name, Recipe, StoreError, disk};

/// A model that can be loaded.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: Name,
    pub source: Source,
    pub integrity: Integrity,
    /// The files that a Modelfile's `FROM`, `ADAPTER` and `DRAFT` would name, if those can name them all.
    pub weights: Option<PathBuf>,
    pub adapter: Option<PathBuf>,
    pub draft: Option<PathBuf>,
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
        let of = |kind| manifest.layers.iter().filter(move |layer| layer.is(kind));
        let fits_its_lines = of(Kind::Model).count() == 1
            && of(Kind::Adapter).count() <= 1
            && of(Kind::Draft).count() <= 1
            && of(Kind::File).chain(of(Kind::Projector)).chain(of(Kind::DraftFile)).count() == 0;
        let only = |kind| of(kind).next().filter(|_| fits_its_lines).map(|layer| shelf.blob(&layer.digest));
        let weights = manifest.layers.iter().find(|layer| layer.holds_weights());
        Ok(Self {
            source: shelf.source(&name, &manifest.layers),
            integrity: shelf.integrity(&name, &manifest.layers),
            weights: only(Kind::Model),
            adapter: only(Kind::Adapter),
            draft: only(Kind::Draft),
            recipe: Recipe::read(shelf, &name, &manifest.layers)?,
            config: shelf.layer(&name, &manifest.config).json()?,
            parent: weights.and_then(|layer| layer.parent()).unwrap_or_default().into(),
            digest: Digest::of(&bytes),
            size: manifest.blobs().fold(0, |sum, layer| layer.size.saturating_add(sum)),
            modified: path.metadata().and_then(|metadata| metadata.modified()).map_err(disk(&path))?,
            name,
        })
    }
}
