//! Checks the name of the model that a request asks for.

use super::error::ApiError;
use crate::store::{Name, StoreError};

pub(super) fn name(model: &str) -> Result<Name, ApiError> {
    if model.is_empty() {
        return Err(ApiError::bad_request("model is required"));
    }
    ApiError::refuse_if(
        model.ends_with(":cloud") || model.ends_with("-cloud") && model.contains(':'),
        "cloud models",
    )?;
    Name::parse(model).ok_or_else(|| ApiError::bad_request("invalid model name"))
}

/// On some routes, Ollama takes an empty name for that of an absent model.
pub(super) fn require_name(model: &str) -> Result<(), ApiError> {
    if model.is_empty() { Err(StoreError::Absent(String::new()).into()) } else { Ok(()) }
}
