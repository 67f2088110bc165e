//! The store, and finding models in it: first among Keel's own, then among Ollama's.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::records::Records;
use super::shelf::Shelf;
use super::{Digest, Entry, Name, StoreError};

pub struct Store {
    pub(super) own: Shelf,
    /// Replaced models are found by name, but not listed. They share the blobs of `own`.
    pub(super) replaced: Shelf,
    ollamas: Option<Shelf>,
}

impl Store {
    pub fn new(home: &Path, ollamas: Option<PathBuf>) -> Self {
        let root = home.join("models");
        let ollamas = ollamas.filter(|other| !same_file::is_same_file(other, &root).unwrap_or(false));
        let records = |of: &str| Records::in_folder(root.join("verified").join(of));
        let own = Shelf::new(&root, "manifests", records("keel"));
        Self {
            replaced: Shelf::new(&root, "replaced", Arc::clone(&own.records)),
            own,
            ollamas: ollamas.map(|root| Shelf::ollamas(&root, records("ollama"))),
        }
    }

    pub fn find(&self, name: &Name) -> Result<Option<Entry>, StoreError> {
        self.locate(name).map(|(shelf, stored)| Entry::read(shelf, stored)).transpose()
    }

    /// A damaged model is logged and left out, so that it hides no other.
    pub fn list(&self) -> Vec<Entry> {
        let mut entries: Vec<Entry> = Vec::new();
        for shelf in self.shelves() {
            let (mut names, failure) = shelf.names();
            failure.inspect(|failure| log::warn!("{failure}"));
            names.retain(|name| entries.iter().all(|entry| entry.name != *name));
            let read = |name| Entry::read(shelf, name).inspect_err(|error| log::warn!("{error}")).ok();
            entries.extend(names.into_iter().filter_map(read));
        }
        entries
    }

    /// Logs where the models are, so that a wrong or unreadable store shows at the start.
    pub fn announce(&self) {
        for shelf in self.shelves() {
            match shelf.names() {
                (_, Some(failure)) => log::warn!("{failure}"),
                (names, None) => log::info!("models in {}: {}", shelf.root.display(), names.len()),
            }
        }
        self.announce_unused();
    }

    /// Reads the whole blob. A damaged one counts as absent, so that it is replaced.
    pub fn has_blob(&self, digest: &Digest) -> bool {
        let blob = self.shelves().map(|shelf| shelf.unnamed(digest)).find(|blob| blob.path.is_file());
        blob.is_some_and(|blob| blob.verify().is_ok())
    }

    pub(super) fn shelves(&self) -> impl Iterator<Item = &Shelf> {
        [&self.own].into_iter().chain(&self.ollamas)
    }

    /// Where a model is, and its name as it is spelled there.
    pub(super) fn locate(&self, name: &Name) -> Option<(&Shelf, Name)> {
        self.shelves().chain([&self.replaced]).find_map(|shelf| Some((shelf, shelf.spelling(name)?)))
    }
}
