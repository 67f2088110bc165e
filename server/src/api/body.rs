//! Reads a request's JSON as Ollama does: whatever its content type, with field names in any case,
//! and with null standing for absent.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Server;
use super::error::ApiError;

const MAX_BODY_BYTES: usize = 32 << 20;
/// A value takes some fifty times the memory of its shortest text.
const MAX_VALUES: usize = 2_000_000;
/// Other servers' ways to constrain an answer, and OpenAI's old way to offer tools.
const FOREIGN_CONSTRAINTS: &str =
    "grammar json_schema guided_json guided_regex guided_choice guided_grammar structured_outputs functions";
const MAX_MESSAGE_BYTES: usize = 300;
pub(super) const BODY_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Body(Value);

impl FromRequest<Arc<Server>> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, ApiError> {
        let (parts, body) = request.into_parts();
        let header = |name| parts.headers.get(name).and_then(|value| value.to_str().ok());
        let is_packed =
            header(CONTENT_ENCODING).is_some_and(|encoding| encoding.eq_ignore_ascii_case("zstd"));
        // A client that is waiting for leave to send is told at once. Another would not see the answer until it had sent all.
        let waits = parts.headers.contains_key("expect");
        if waits && header(CONTENT_LENGTH).and_then(|length| length.parse().ok()) > Some(MAX_BODY_BYTES) {
            return Err(too_large());
        }
        let bytes = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
        let late = |_| {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, format!("the request body took over {BODY_TIMEOUT:?}"))
        };
        let bytes = bytes.map_err(late)?.map_err(|_| too_large())?;
        server
            .briefly(move |_| if is_packed { parse(&unpack(&bytes)?) } else { parse(&bytes) })
            .await
            .map(Self)
    }
}

impl Body {
    /// To answer without one would pass off free text as what was asked for.
    pub(super) fn refuse_foreign_constraints(&self) -> Result<(), ApiError> {
        let is_given =
            |value: &Value| !(value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty));
        FOREIGN_CONSTRAINTS.split(' ').try_for_each(|name| {
            let is_used = is_given(&self.0[name]) || is_given(&self.0["options"][name]);
            ApiError::refuse_if(is_used, &format!("{name}; use a JSON Schema as the format, or tools"))
        })
    }

    /// An error names the field that is wrong.
    pub(super) fn fields<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        typed(&self.0, "")
    }
}

/// `within` is the path to `value`, for errors.
pub(super) fn typed<T: DeserializeOwned>(value: &Value, within: &str) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        // The error quotes the value, which may be as long as the body.
        let mut message = format!("{within}{error}");
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        ApiError::bad_request(message)
    })
}

fn too_large() -> ApiError {
    let message = format!(
        "the request body must be whole, and have at most {MAX_BODY_BYTES} bytes and {MAX_VALUES} values"
    );
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

fn unpack(bytes: &[u8]) -> Result<Vec<u8>, ApiError> {
    let invalid =
        |cause: String| ApiError::bad_request(format!("the request body is not valid zstd: {cause}"));
    let decoder =
        ruzstd::decoding::StreamingDecoder::new(bytes).map_err(|error| invalid(error.to_string()))?;
    let mut plain = Vec::new();
    decoder
        .take(MAX_BODY_BYTES as u64 + 1)
        .read_to_end(&mut plain)
        .map_err(|error| invalid(error.to_string()))?;
    if plain.len() > MAX_BODY_BYTES { Err(too_large()) } else { Ok(plain) }
}

fn parse(bytes: &[u8]) -> Result<Value, ApiError> {
    // A body sent from a file may have a byte-order mark.
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if text.trim().is_empty() {
        return Err(ApiError::bad_request("missing request body"));
    }
    let mut text = text.into_owned().into_bytes();
    if survey(&mut text) > MAX_VALUES {
        return Err(too_large());
    }
    let mut value: Value = serde_json::from_slice(&text)
        .map_err(|error| ApiError::bad_request(format!("the request body is not valid JSON: {error}")))?;
    if !value.is_object() {
        return Err(ApiError::bad_request("the request body must be a JSON object"));
    }
    normalise(&mut value);
    Ok(value)
}

/// Counts the values, roughly. On the way it replaces each half of a surrogate pair that stands alone, as
/// JavaScript leaves one when it cuts text through an emoji.
fn survey(text: &mut [u8]) -> usize {
    let unit_at = |text: &[u8], at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    let mut values = 0;
    let mut is_quoted = false;
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b',' | b'[' | b'{' if !is_quoted => values += 1,
            b'\\' => {
                match (unit_at(text, at), unit_at(text, at + 6)) {
                    (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 6,
                    (Some(0xd800..0xe000), _) => text[at + 2..at + 6].copy_from_slice(b"fffd"),
                    _ => {}
                }
                at += 1;
            }
            _ => {}
        }
        at += 1;
    }
    values
}

/// The walk goes only into the protocols' own objects, never into a schema, arguments or options.
fn normalise(value: &mut Value) {
    const OWN: [&str; 7] = ["messages", "input", "content", "tools", "tool_calls", "function", "system"];
    match value {
        Value::Object(fields) => {
            let present = std::mem::take(fields).into_iter().filter(|(_, value)| !value.is_null());
            *fields = present.map(|(name, value)| (name.to_lowercase(), value)).collect();
            // Anthropic's blocks keep a call's arguments under `input`.
            let is_own =
                |name: &str, value: &Value| OWN.contains(&name) && (name != "input" || value.is_array());
            fields
                .iter_mut()
                .filter(|(name, value)| is_own(name, value))
                .for_each(|(_, value)| normalise(value));
        }
        Value::Array(items) => items.iter_mut().for_each(normalise),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_of_emoji_are_replaced_and_only_real_values_count() {
        let text = br#"{"a": "\ud83d\ude00 \ud83d \ude00\ud83d\ud83d\ude00 \\ud83d \",[{\ud83d"}"#;
        assert_eq!(parse(text).unwrap()["a"], "😀 \u{fffd} \u{fffd}\u{fffd}😀 \\ud83d \",[{\u{fffd}");
        assert_eq!(survey(&mut text.to_vec()), 1);
        for end in 0..text.len() {
            assert!(parse(&text[..end]).is_err());
        }
    }
}
