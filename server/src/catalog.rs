//! The models that can be asked for by name: those in the store, and those given on the command line.

use std::cmp::Reverse;
use std::path::Path;
use std::time::SystemTime;

use keel_engine::{ModelInfo, tools};

use crate::store::{Config, Digest, Entry, Integrity, Name, Recipe, Store, StoreError};

pub struct Catalog {
    pub store: Store,
    pub given: Vec<Entry>,
    /// The alias of the one model that is given, if the server is to show no other.
    pub only: Option<String>,
}

impl Catalog {
    /// The entry means its files as they are now, so nothing that was loaded from earlier ones serves it.
    pub fn find(&self, name: &Name) -> Result<Option<Entry>, StoreError> {
        let found = match self.given.iter().find(|entry| entry.name == *name) {
            Some(entry) => Some(entry.clone()),
            None if self.only.is_some() => None,
            None => self.store.find(name)?,
        };
        Ok(found.map(|entry| Entry { source: tools::stamped(entry.source), ..entry }))
    }

    /// The store, for a change to `name`, unless that is not a stored model.
    pub fn stored(&self, name: &Name) -> Result<&Store, StoreError> {
        if self.given.iter().any(|entry| entry.name == *name) {
            let remedy = "use `keel create` to store it";
            return Err(StoreError::Invalid(format!(
                "{name} is served from the command line, not from the store; {remedy}"
            )));
        }
        Ok(&self.store)
    }

    /// Newest first.
    pub fn list(&self) -> Vec<Entry> {
        let mut entries = if self.only.is_some() { Vec::new() } else { self.store.list() };
        entries.retain(|stored| self.given.iter().all(|given| given.name != stored.name));
        entries.extend(self.given.iter().cloned());
        entries.sort_by_key(|entry| Reverse(entry.modified));
        entries
    }
}

/// Checks the model at `path`, and describes it.
pub fn checked_entry(path: &Path) -> Result<Entry, keel_engine::Error> {
    let info = ModelInfo::read(path)?;
    Ok(Entry { config: Config::default().describing(&info), size: info.weight_bytes, ..entry(path) })
}

/// The model at `path`, named after its file or folder.
pub fn entry(path: &Path) -> Entry {
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let stem = match whole.extension().and_then(|extension| extension.to_str()) {
        _ if whole.is_dir() => whole.file_name(),
        Some("safetensors") => whole.parent().and_then(Path::file_name),
        _ => whole.file_stem(),
    };
    let modified = path.metadata().and_then(|metadata| metadata.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
    Entry {
        name: Name::from_stem(&stem.unwrap_or_default().to_string_lossy()),
        source: path.into(),
        integrity: Integrity::default(),
        adapter: None,
        draft: None,
        recipe: Recipe::default(),
        config: Config::default(),
        parent: String::new(),
        // Clients need only that it tells models apart, and hashing the weights would slow the start.
        digest: Digest::of(format!("{whole:?} {modified:?}").as_bytes()),
        weights: Some(whole),
        size: 0,
        modified,
    }
}
