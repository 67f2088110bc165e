//! Where a model's files are.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::bytes::unreadable;
use crate::error::Problem;

/// A model's files: a path to a GGUF file or a safetensors folder, or a list of files by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source(pub(crate) Location);

/// Paths are OS strings here, which serialise even when they are not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Location {
    path: OsString,
    files: Option<BTreeMap<String, OsString>>,
}

pub(super) enum Layout {
    Gguf(PathBuf),
    Folder(BTreeMap<String, PathBuf>),
}

impl Source {
    /// A model whose files lie anywhere, as in a content-addressed store. Each comes with the name
    /// it would have in a folder, such as `config.json`. Errors call the model `name`.
    pub fn from_files(name: impl Into<PathBuf>, files: impl IntoIterator<Item = (String, PathBuf)>) -> Self {
        let files = files.into_iter().map(|(name, path)| (name, path.into())).collect();
        Self(Location { path: name.into().into(), files: Some(files) })
    }
}

impl Location {
    pub(crate) fn path(&self) -> &Path {
        self.path.as_ref()
    }

    pub(super) fn layout(&self) -> Result<Layout, Problem> {
        let path = self.path();
        let files = match &self.files {
            Some(files) => files.iter().map(|(name, path)| (name.clone(), path.into())).collect(),
            None if path.is_dir() => list(path)?,
            // People point at the weights as often as at their folder.
            None if path.extension().is_some_and(|extension| extension == "safetensors") => {
                path.metadata().map_err(unreadable)?;
                list(std::path::absolute(path).map_err(unreadable)?.parent().unwrap_or(path))?
            }
            None => return Ok(Layout::Gguf(path.into())),
        };
        let mut ggufs = files.iter().filter(|(name, _)| name.ends_with(".gguf"));
        Ok(match (ggufs.next(), ggufs.next()) {
            (Some((_, only)), None) if !files.keys().any(|name| name.ends_with(".safetensors")) => {
                Layout::Gguf(only.clone())
            }
            _ => Layout::Folder(files),
        })
    }
}

fn list(folder: &Path) -> Result<BTreeMap<String, PathBuf>, Problem> {
    let mut files = BTreeMap::new();
    for entry in folder.read_dir().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // macOS leaves a `._name` beside each file that it copies to another file system.
        if !name.starts_with('.') {
            files.insert(name, entry.path());
        }
    }
    Ok(files)
}

impl<P: AsRef<Path>> From<P> for Source {
    fn from(path: P) -> Self {
        Self(Location { path: path.as_ref().into(), files: None })
    }
}
