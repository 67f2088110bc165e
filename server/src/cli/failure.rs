//! Why a command failed.

use std::io;

use crate::settings::SettingError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Engine(#[from] keel_engine::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("{message}")]
    Refused { status: axum::http::StatusCode, message: String },
    #[error("{0}")]
    Other(String),
}

pub(super) fn cannot(action: impl Into<String>) -> impl FnOnce(io::Error) -> Failure {
    |cause| Failure::Io { action: action.into(), cause }
}
