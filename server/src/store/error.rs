//! What can go wrong in the store.

use std::io;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}; check its permissions and the free space, or set KEEL_HOME", path.display())]
    Disk { path: PathBuf, cause: io::Error },
    #[error("cannot list the models in {}: {cause}; check its permissions (a service's store needs the group `ollama`)", path.display())]
    Unlisted { path: PathBuf, cause: io::Error },
    #[error("{} is damaged ({cause}); delete it and get the model again", path.display())]
    Damaged { path: PathBuf, cause: serde_json::Error },
    #[error("{}, {role}, {flaw}; {remedy}", path.display())]
    Blob { path: PathBuf, role: String, flaw: Flaw, remedy: String },
    #[error("{}, {role}, is not UTF-8 at byte {offset}; create the model from a Modelfile that is", path.display())]
    NotText { path: PathBuf, role: String, offset: usize },
    #[error(
        "{} has no room for {} more: {} are free, and {} must stay so; make free space, as `keel prune` does, or set KEEL_HOME",
        folder.display(), HumanBytes(*needed), HumanBytes(*free), HumanBytes(*reserve)
    )]
    Full { folder: PathBuf, needed: u64, free: u64, reserve: u64 },
    #[error("cannot download {what}: {cause}")]
    Download { what: String, cause: String },
    /// A token might help.
    #[error("cannot download {what}: {cause}")]
    Denied { what: String, cause: String },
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

/// What is wrong with a blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("is missing")]
    Missing,
    #[error("is damaged: it does not match its SHA-256")]
    Mismatch,
}

pub(super) fn disk(path: &Path) -> impl Fn(io::Error) -> StoreError {
    |cause| StoreError::Disk { path: path.into(), cause }
}
