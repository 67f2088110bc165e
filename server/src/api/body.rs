//! Reads a request's JSON as Ollama does: whatever its content type, with field names in any case,
//! and with null standing for absent.

use axum::body::Body;
use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::ApiError;

const LARGEST_BODY: usize = 32 << 20;
const LONGEST_MESSAGE: usize = 300;

pub(super) async fn read<T: DeserializeOwned>(body: Body) -> Result<T, ApiError> {
    let bytes = axum::body::to_bytes(body, LARGEST_BODY).await.map_err(|error| {
        let message =
            format!("cannot read the request body, which may have up to {LARGEST_BODY} bytes: {error}");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    })?;
    // A body sent from a file may have a byte-order mark.
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.trim().is_empty() {
        return Err(ApiError::bad_request("missing request body"));
    }
    let mut value: Value = serde_json::from_str(&text)
        .map_err(|error| ApiError::bad_request(format!("the request body is not valid JSON: {error}")))?;
    if !value.is_object() {
        return Err(ApiError::bad_request("the request body must be a JSON object"));
    }
    normalise(&mut value);
    value.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten().for_each(normalise);
    typed(value)
}

/// An error names the field that is wrong.
fn typed<T: DeserializeOwned>(value: Value) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        // It quotes the value, which may be as long as the body.
        let mut message = error.to_string();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        ApiError::bad_request(message)
    })
}

fn normalise(value: &mut Value) {
    if let Value::Object(fields) = value {
        let present = std::mem::take(fields).into_iter().filter(|(_, value)| !value.is_null());
        *fields = present.map(|(name, value)| (name.to_lowercase(), value)).collect();
    }
}
