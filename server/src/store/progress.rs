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
    /// The name that a replaced model now has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
}

/// Takes each step's progress, and stops the work by failing.
pub type Report<'a> = &'a mut dyn FnMut(Progress) -> Result<(), StoreError>;

impl Progress {
    pub fn status(status: impl Into<String>) -> Self {
        Self { status: status.into(), ..Self::default() }
    }

    pub fn kept(name: &str) -> Self {
        let status =
            format!("kept the earlier model as {name}; `keel cp` restores it, and `keel prune` frees it");
        Self { kept: Some(name.into()), ..Self::status(status) }
    }

    pub fn bytes(status: impl Into<String>, digest: &Digest, completed: u64, total: u64) -> Self {
        Self {
            digest: Some(digest.clone()),
            total: Some(total),
            completed: Some(completed),
            ..Self::status(status)
        }
    }
}
