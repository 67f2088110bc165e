//! The models that can be asked for by name: those in the store, and those given on the command line.

use std::cmp::Reverse;
use std::path::Path;
use std::time::SystemTime;

use keel_engine::ModelInfo;

use crate::store::{Config, Digest, Entry, Name, Store, StoreError};

pub struct Catalog {
    pub store: Store,
    pub given: Vec<Entry>,
}

impl Catalog {
    pub fn find(&self, name: &Name) -> Result<Option<Entry>, StoreError> {
        match self.given.iter().find(|entry| entry.name == *name) {
            Some(entry) => Ok(Some(entry.clone())),
            None => self.store.find(name),
        }
    }

    /// Newest first.
    pub fn list(&self) -> Vec<Entry> {
        let mut entries = self.store.list();
        entries.retain(|stored| self.given.iter().all(|given| given.name != stored.name));
        entries.extend(self.given.iter().cloned());
        entries.sort_by_key(|entry| Reverse(entry.modified));
        entries
    }
}

/// Checks the model at `path`, and names it after its file or folder.
pub fn entry_for(path: &Path) -> Result<Entry, keel_engine::Error> {
    let info = ModelInfo::read(path)?;
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let stem = match whole.extension().and_then(|extension| extension.to_str()) {
        _ if whole.is_dir() => whole.file_name(),
        Some("safetensors") => whole.parent().and_then(Path::file_name),
        _ => whole.file_stem(),
    };
    let modified = path.metadata().and_then(|metadata| metadata.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
    Ok(Entry {
        name: Name::from_stem(&stem.unwrap_or_default().to_string_lossy()),
        source: path.into(),
        config: Config::of(&info),
        // Clients need only that it tells models apart, and hashing the weights would slow the start.
        digest: Digest::of(format!("{whole:?} {modified:?}").as_bytes()),
        size: info.weight_bytes,
        modified,
    })
}
