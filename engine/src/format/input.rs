//! One of a model's files, on a disk or in memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::Bytes;
use crate::error::Problem;

#[derive(Clone)]
pub(crate) enum Input {
    File(PathBuf),
    Memory(Bytes),
}

/// By the names that they would have in a folder.
pub(crate) type Inputs = BTreeMap<String, Input>;

impl Input {
    pub(super) fn bytes(&self) -> Result<Bytes, Problem> {
        match self {
            Self::File(path) => Bytes::map(path),
            Self::Memory(bytes) => Ok(bytes.clone()),
        }
    }

    pub(super) fn into_path(self) -> Option<PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    pub(super) fn all<P: Into<PathBuf>>(files: impl IntoIterator<Item = (String, P)>) -> Inputs {
        files.into_iter().map(|(name, path)| (name, Self::File(path.into()))).collect()
    }
}

/// The files of a model that is in memory. Two are equal if one is a clone of the other.
#[derive(Clone)]
pub(super) struct Held(pub Arc<Inputs>);

impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Held {}

impl std::fmt::Debug for Held {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.0.keys()).finish()
    }
}
