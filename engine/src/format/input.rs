//! One of a model's files, on a disk, in memory or behind a reader.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::Bytes;
use super::gguf::Gguf;
use super::headers::Extent;
use super::reader::Reader;
use crate::error::Problem;

#[derive(Clone)]
pub(crate) enum Input {
    File(PathBuf),
    Memory(Bytes),
    Reader(Arc<Reader>),
}

/// By the names that they would have in a folder.
pub(crate) type Inputs = BTreeMap<String, Input>;

impl Input {
    pub(super) fn bytes(&self) -> Result<Bytes, Problem> {
        match self {
            Self::File(path) => Bytes::map(path),
            Self::Memory(bytes) => Ok(bytes.clone()),
            Self::Reader(reader) => reader.whole().map(Bytes::from),
        }
    }

    /// As [`Gguf::survey`] gives it.
    pub(super) fn gguf(&self, extent: Extent) -> Result<(Gguf, Option<Problem>), Problem> {
        match self {
            Self::Reader(reader) => Gguf::survey_in_pieces(reader, extent),
            _ => Gguf::survey(&self.bytes()?, extent),
        }
    }

    pub(super) fn identity(&self) -> Option<String> {
        if let Self::Reader(reader) = self { reader.identity() } else { None }
    }

    pub(super) fn read_failure(&self) -> Option<Problem> {
        if let Self::Reader(reader) = self { reader.failure() } else { None }
    }

    pub(super) fn into_path(self) -> Option<PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    pub(super) fn all<P: Into<PathBuf>>(files: impl IntoIterator<Item = (String, P)>) -> Inputs {
        files.into_iter().map(|(name, path)| (name, Self::File(path.into()))).collect()
    }
}

/// The files of a model that has no paths. Two are equal if one is a clone of the other.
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
