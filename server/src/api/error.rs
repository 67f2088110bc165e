//! A request's failure, with its HTTP status, in each protocol's form.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use keel_engine::Error;
use serde_json::{Value, json};

use super::memory::NoRoom;
use super::scope::{self, Protocol};
use crate::store::StoreError;

const TOO_LONG: &str = "context_length_exceeded";
/// The model was not made for the request.
const UNABLE: &str = "not_supported";
const MAX_KIND_BYTES: usize = 64;

pub(super) type Reply = Result<Response, ApiError>;

#[derive(Clone, Debug)]
pub(super) struct ApiError {
    pub status: StatusCode,
    pub message: String,
    /// OpenAI's name for the cause, where clients act on it.
    code: Option<&'static str>,
    /// The tokens of a prompt that is too long, and of the context.
    lengths: Option<[usize; 2]>,
    /// Whether a prompt that is too long has any, and so cannot be cut.
    has_images: bool,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), code: None, lengths: None, has_images: false }
    }

    pub(super) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn unsupported(what: &str) -> Self {
        Self::bad_request(format!("not supported: Keel does not support {what}"))
    }

    /// For what this model cannot do, and another could.
    pub(super) fn unable(message: String) -> Self {
        Self::bad_request(message).with_code(UNABLE)
    }

    /// `kind` is the client's word for one of `things`.
    pub(super) fn unsupported_kind(things: &str, kind: &str) -> Self {
        Self::unsupported(&format!(
            "{things} of the type {:?}",
            &kind[..kind.floor_char_boundary(MAX_KIND_BYTES)]
        ))
    }

    pub(super) fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Refuses a field that would change the answer, rather than answer without it.
    pub(super) fn refuse_if(used: bool, what: &str) -> Result<(), Self> {
        if used { Err(Self::unsupported(what)) } else { Ok(()) }
    }

    pub(super) fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }

    pub(super) fn body(&self, protocol: Protocol) -> Value {
        let kind = match (self.status.as_u16(), protocol) {
            (401, _) => "authentication_error",
            (403, _) => "permission_error",
            (404, _) => "not_found_error",
            (400..500, _) => "invalid_request_error",
            (503, Protocol::Anthropic) => "overloaded_error",
            _ => "api_error",
        };
        let message = &self.message;
        match protocol {
            Protocol::Ollama if self.code == Some(TOO_LONG) => {
                let cut = if self.has_images {
                    ""
                } else {
                    ", or set truncate, and leave shift on, to have it cut"
                };
                let mut reply = json!({ "error": format!("{message}{cut}") });
                if let Some([tokens, context]) = self.lengths {
                    (reply["prompt_tokens"], reply["context_length"]) = (tokens.into(), context.into());
                }
                reply
            }
            Protocol::Ollama => json!({ "error": message }),
            Protocol::OpenAi => {
                json!({ "error": { "message": message, "type": kind, "param": null, "code": self.code } })
            }
            Protocol::Cohere => json!({ "id": scope::request_id(), "message": message }),
            Protocol::Llama => {
                let kind = match self.status.as_u16() {
                    _ if self.lengths.is_some() => "exceed_context_size_error",
                    501 => "not_supported_error",
                    503 => "unavailable_error",
                    500.. => "server_error",
                    _ => kind,
                };
                let mut error = json!({ "code": self.status.as_u16(), "message": message, "type": kind });
                if let Some([tokens, context]) = self.lengths {
                    (error["n_prompt_tokens"], error["n_ctx"]) = (tokens.into(), context.into());
                }
                json!({ "error": error })
            }
            Protocol::Anthropic => {
                // Claude Code looks for these words, and then compacts its conversation.
                let message = if self.code == Some(TOO_LONG) {
                    &format!("prompt is too long: {message}")
                } else {
                    message
                };
                json!({ "type": "error", "error": { "type": kind, "message": message }, "request_id": scope::request_id() })
            }
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::PromptTooLong { tokens, image_tokens, context, .. } => Self {
                has_images: image_tokens > 0,
                lengths: Some([tokens, context]),
                ..Self::bad_request(error.to_string()).with_code(TOO_LONG)
            },
            Error::Invalid(_) | Error::Image { .. } | Error::Template(_) => {
                Self::bad_request(error.to_string())
            }
            Error::Violation(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
            Error::OutOfMemory { .. } => Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
            _ => Self::internal(error),
        }
    }
}

impl From<NoRoom> for ApiError {
    fn from(error: NoRoom) -> Self {
        let status = match error {
            NoRoom::Now => StatusCode::SERVICE_UNAVAILABLE,
            NoRoom::Ever(_) => StatusCode::PAYLOAD_TOO_LARGE,
        };
        Self::new(status, error.to_string())
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        let status = match error {
            StoreError::Absent(_) => StatusCode::NOT_FOUND,
            StoreError::ReadOnly { .. } => StatusCode::FORBIDDEN,
            StoreError::Busy => StatusCode::CONFLICT,
            StoreError::Invalid(_)
            | StoreError::Model(Error::Model { .. } | Error::Template(_) | Error::Invalid(_)) => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(mut self) -> Response {
        if self.code == Some(UNABLE) && scope::protocol() == Protocol::Llama {
            self.status = StatusCode::NOT_IMPLEMENTED;
        }
        let advice = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        let body = self.body(scope::protocol());
        let mut response = (self.status, advice, Json(body)).into_response();
        // The log of requests reads the error from here.
        response.extensions_mut().insert(self);
        response
    }
}
