//! What Hugging Face's own tools keep on this machine. Keel only reads it.

use std::path::{Component, Path, PathBuf};

use crate::environment::variable;
use crate::store::shelf::children;

fn path_in(name: &str) -> Option<PathBuf> {
    variable(name).map(PathBuf::from)
}

fn home() -> Option<PathBuf> {
    let caches = || path_in("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path_in("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

pub(super) fn saved_token() -> Option<String> {
    let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_on) {
        return None;
    }
    let bytes = std::fs::read(path_in("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok()?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.trim().to_string()).filter(|token| !token.is_empty())
}

/// One repository's folders in the cache, whatever case they were asked for in.
pub(super) struct Cache(Vec<PathBuf>);

impl Cache {
    pub(super) fn of(repository: &str) -> Self {
        let root = path_in("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub")));
        let mut folders = root.and_then(|root| children(&root).ok()).unwrap_or_default();
        let name = format!("models--{}", repository.replace('/', "--"));
        folders.retain(|folder| folder.file_name().is_some_and(|own| own.eq_ignore_ascii_case(&name)));
        Self(folders)
    }

    /// Where a file may be: under its hash, or under its own name where the system has no links.
    pub(super) fn copies(&self, path: &str, hash: Option<String>) -> Vec<PathBuf> {
        let stays_inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        let blobs = self.0.iter().flat_map(|folder| hash.iter().map(|hash| folder.join("blobs").join(hash)));
        let snapshots =
            self.0.iter().flat_map(|folder| children(&folder.join("snapshots")).unwrap_or_default());
        let plain =
            snapshots.map(|snapshot| snapshot.join(path)).filter(|path| stays_inside && !path.is_symlink());
        blobs.chain(plain).collect()
    }
}
