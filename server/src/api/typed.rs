//! Reads a JSON value as a type. An error names the field that is wrong.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::ApiError;

const MAX_MESSAGE_BYTES: usize = 300;

/// `within` is the path to `value`, for errors.
pub(super) fn typed<T: DeserializeOwned>(value: &Value, within: &str) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        // The error quotes the value, which may be as long as the body.
        let mut message = format!("{within}{error}");
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        ApiError::bad_request(message)
    })
}
