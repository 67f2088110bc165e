//! A request's failure, with its HTTP status.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use keel_engine::Error;
use serde_json::{Value, json};

use crate::store::StoreError;

#[derive(Debug)]
pub(super) struct ApiError {
    pub status: StatusCode,
    pub message: String,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(super) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Refuses a field that would change the answer, rather than answer without it.
    pub(super) fn refuse_if(used: bool, what: &str) -> Result<(), Self> {
        if used { Err(Self::bad_request(format!("Keel does not support {what}"))) } else { Ok(()) }
    }

    fn internal(error: impl ToString) -> Self {
        let error = Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
        log::error!("{}", error.message);
        error
    }

    /// In the form of Ollama's own routes.
    pub(super) fn body(&self) -> Value {
        json!({ "error": self.message })
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(_) | Error::PromptTooLong { .. } | Error::Template(_) => {
                Self::bad_request(error.to_string())
            }
            _ => Self::internal(error),
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self.body())).into_response()
    }
}
