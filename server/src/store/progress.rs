//! How far a pull or a creation has come, in the form that Ollama's clients read.

use serde::{Deserialize, Serialize};

use super::{Digest, StoreError};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed: Option<u64>,
}

/// Takes each step's progress, and stops the work by failing.
pub type Report<'a> = &'a mut dyn FnMut(Progress) -> Result<(), StoreError>;

impl Progress {
    pub fn status(status: impl Into<String>) -> Self {
        Self { status: status.into(), ..Self::default() }
    }

    pub fn bytes(status: impl Into<String>, digest: &Digest, completed: u64, total: u64) -> Self {
        Self {
            status: status.into(),
            digest: Some(digest.clone()),
            total: Some(total),
            completed: Some(completed),
        }
    }
}
