//! Models on disk, in Ollama's layout: `manifests/HOST/NAMESPACE/MODEL/TAG` and `blobs/sha256-HEX`.
//!
//! A file is written under another name and then renamed, and a manifest after all its blobs. So a
//! reader sees a model whole or not at all, whenever a writer is stopped. Ollama's own store is read
//! beside Keel's, and never written. A manifest whose weights or conversation would be lost with it moves to `replaced/`.

mod create;
mod download;
mod folder;
mod hub;
mod manifest;
mod name;
mod privacy;
mod progress;
mod recipe;
mod registry;
mod remote;
mod remove;
mod shelf;
mod write;

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use create::Creation;
pub use download::Pull;
use keel_engine::Source;
pub use manifest::{Config, Digest};
pub use name::Name;
pub use progress::{Progress, Report};
pub use recipe::{Recipe, Turn};
pub use remove::{Unused, UnusedKind};
use shelf::Shelf;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}; check its permissions and the free space, or set KEEL_HOME", path.display())]
    Disk { path: PathBuf, cause: io::Error },
    #[error("cannot list the models in {}: {cause}; check its permissions (a service's store needs the group `ollama`)", path.display())]
    Unlisted { path: PathBuf, cause: io::Error },
    #[error("{} is damaged ({cause}); delete it and get the model again", path.display())]
    Damaged { path: PathBuf, cause: serde_json::Error },
    #[error("cannot download {what}: {cause}")]
    Download { what: String, cause: String },
    /// Clients look for the first words.
    #[error("pull model manifest: file does not exist; {0} is not found in its registry, so check the name")]
    NotInRegistry(String),
    #[error("model '{0}' not found")]
    Absent(String),
    #[error("{name} is in Ollama's store, {}, which Keel never alters; remove it with Ollama", root.display())]
    ReadOnly { name: String, root: PathBuf },
    #[error("{0}")]
    Invalid(String),
    #[error("a pull or a create is at work in the store; try again when it has ended")]
    Busy,
    #[error("it was interrupted")]
    Interrupted,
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

pub struct Store {
    own: Shelf,
    /// Found by name, but not listed. It shares the blobs of `own`.
    replaced: Shelf,
    ollamas: Option<Shelf>,
}

impl Store {
    pub fn new(home: &Path, ollamas: Option<PathBuf>) -> Self {
        let root = home.join("models");
        let ollamas = ollamas.filter(|other| !same_file::is_same_file(other, &root).unwrap_or(false));
        Self {
            own: Shelf::new(&root, "manifests"),
            replaced: Shelf::new(&root, "replaced"),
            ollamas: ollamas.map(|root| Shelf::new(&root, "manifests")),
        }
    }

    pub fn find(&self, name: &Name) -> Result<Option<Entry>, StoreError> {
        self.locate(name).map(|(shelf, stored)| shelf.entry(stored)).transpose()
    }

    /// A damaged model is logged and left out, so that it hides no other.
    pub fn list(&self) -> Vec<Entry> {
        let mut entries: Vec<Entry> = Vec::new();
        for shelf in self.shelves() {
            let (mut names, failure) = shelf.names();
            failure.inspect(|failure| log::warn!("{failure}"));
            names.retain(|name| entries.iter().all(|entry| entry.name != *name));
            let read = |name| shelf.entry(name).inspect_err(|error| log::warn!("{error}")).ok();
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

    /// This reads the whole blob. A damaged one counts as absent, so that it is replaced.
    pub fn has_blob(&self, digest: &Digest) -> bool {
        let file = self.shelves().find_map(|shelf| std::fs::File::open(shelf.blob(digest)).ok());
        file.is_some_and(|file| Digest::of_stream(file, |_| Ok(())).is_ok_and(|found| found == *digest))
    }

    fn shelves(&self) -> impl Iterator<Item = &Shelf> {
        [&self.own].into_iter().chain(&self.ollamas)
    }

    /// Where a model is, and its name as it is spelled there.
    fn locate(&self, name: &Name) -> Option<(&Shelf, Name)> {
        self.shelves().chain([&self.replaced]).find_map(|shelf| Some((shelf, shelf.spelling(name)?)))
    }
}
