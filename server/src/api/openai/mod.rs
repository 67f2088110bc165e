//! OpenAI's routes.

pub(super) mod chat;

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Server;
use super::error::ApiError;
use crate::store::Entry;

/// An error in OpenAI's form.
pub(super) struct OpenAiError(ApiError);

impl OpenAiError {
    fn body(&self) -> Value {
        let kind = match self.0.status.as_u16() {
            404 => "not_found_error",
            400..500 => "invalid_request_error",
            _ => "api_error",
        };
        json!({ "error": { "message": self.0.message, "type": kind, "param": null, "code": null } })
    }
}

impl From<ApiError> for OpenAiError {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for OpenAiError {
    fn into_response(self) -> Response {
        (self.0.status, Json(self.body())).into_response()
    }
}

pub(super) async fn models(State(server): State<Arc<Server>>) -> Json<Value> {
    let listed = |Entry { name, modified, .. }: &Entry| json!({ "id": name.to_string(), "object": "model", "created": unix_time(*modified), "owned_by": name.namespace() });
    Json(json!({ "object": "list", "data": server.catalog.list().iter().map(listed).collect::<Value>() }))
}

fn unix_time(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}
