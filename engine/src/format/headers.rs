//! Files of which only the header has come, so that a model can be refused before it is downloaded.

use super::Bytes;

/// What there is of a model's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Extent {
    Whole,
    /// No model that is opened so may run.
    Headers,
}

/// Stands in for weights that have not come. They read as ones in F32, which suits the few that an architecture looks at.
pub(super) fn placeholder(length: usize) -> Bytes {
    Bytes::deferred(length, move || 1f32.to_le_bytes().into_iter().cycle().take(length).collect())
}
