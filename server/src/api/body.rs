//! Reads a request's JSON as Ollama does: whatever its content type, with field names in any case,
//! and with null standing for absent.

use std::borrow::Cow;
use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::ApiError;
use super::lanes::Pace;
use super::memory::Account;
use super::presets::Presets;
use super::scope::Protocol;
use super::typed::typed;
use super::{Server, field_names, scope};

/// The largest image fits, as base64.
const MAX_BODY_BYTES: usize = 88 << 20;
/// Of all that is not an image.
const MAX_TEXT_BYTES: usize = 32 << 20;
const IMAGE_FIELDS: [&str; 4] = ["images", "image_url", "url", "data"];
/// Text is there as it came, as a value and as a field; and later as a field, a prompt and tokens.
pub(super) const TEXT_FACTOR: usize = 3;
/// A value takes `VALUE_BYTES`, however short its text is.
const MAX_VALUES: usize = 2_000_000;
const VALUE_BYTES: usize = 80;
/// An object or a list starts with room for several values.
const VALUES_IN_A_CONTAINER: usize = 5;
/// A compressed body is charged this much until its length is known, which bounds how many wait to be unpacked.
const PACKED_BYTES: usize = 1 << 20;
/// Other servers' ways to constrain an answer, and OpenAI's old way to offer tools.
const FOREIGN_CONSTRAINTS: &str =
    "guided_json guided_regex guided_choice guided_grammar structured_outputs functions";
/// Fields that change no answer, so that nothing is lost when no route reads them.
const IDLE_FIELDS: &str = "user metadata client_metadata store service_tier safety_identifier prediction cache_control \
    prompt_cache_key prompt_cache_options prompt_cache_retention stream_options id_slot n_cache_reuse priority";
/// How long an upload may pause.
pub(super) const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// When it is dropped, the fields that nothing has read are noted as left out.
pub(super) struct Body {
    value: Value,
    /// Whether its client named the model.
    pub names_model: bool,
    presets: Arc<Presets>,
    /// The fields of each type that has been read from it.
    read: Mutex<Vec<Option<&'static [&'static str]>>>,
}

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
        let account = scope::account();
        let timeout = server.client_timeout;
        let late = |_| {
            let message = format!(
                "the request body took over {timeout:?}; send it faster, or raise KEEL_CLIENT_TIMEOUT"
            );
            ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
        };
        let bytes = tokio::time::timeout(timeout, receive(body, &account)).await.map_err(late)??;
        if is_packed {
            account.charge(PACKED_BYTES)?;
        }
        let pace = if is_packed { Pace::Unknown } else { Pace::Even };
        let weigh = move |account: &Account| {
            let (text, values) = surveyed(if is_packed { unpack(&bytes)? } else { bytes })?;
            let charged = account.bytes();
            let needed = text.len() * TEXT_FACTOR + values * VALUE_BYTES;
            account.release(charged.saturating_sub(needed));
            if needed > charged {
                account.charge(needed - charged)?;
            }
            Ok(text)
        };
        let text = server.lanes.run_for(&account, pace, weigh).await?;
        let mut value = server.lanes.run_for(&account, Pace::Even, move |_| parse(&text)).await?;
        let names_model = is_given(&value["model"]);
        if scope::protocol() != Protocol::Ollama
            && let Some(model) = server.implied_model(names_model).await?
        {
            value["model"] = model.into();
        }
        server.presets.fill(&mut value);
        Ok(Self { value, names_model, presets: Arc::clone(&server.presets), read: Mutex::default() })
    }
}

/// Charges for each piece as it comes, so that a length that is only announced holds nothing.
async fn receive(body: axum::body::Body, account: &Account) -> Result<Vec<u8>, ApiError> {
    let mut pieces = body.into_data_stream();
    let mut length = 0;
    let mut kept = Ok(Vec::new());
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|_| too_large())?;
        length += piece.len();
        if length > MAX_BODY_BYTES {
            return Err(too_large());
        }
        // The rest of a refused body is still read, or its client would see a broken pipe in place of the refusal.
        kept = kept.and_then(|mut bytes| {
            account.charge(piece.len() * TEXT_FACTOR).inspect_err(|_| account.release(account.bytes()))?;
            bytes.extend_from_slice(&piece);
            Ok(bytes)
        });
    }
    kept
}

impl Body {
    /// To answer without one would pass off free text as what was asked for.
    pub(super) fn refuse_foreign_constraints(&self) -> Result<(), ApiError> {
        let foreign = || FOREIGN_CONSTRAINTS.split(' ');
        let among_options =
            foreign().chain(["grammar", "json_schema"]).find(|name| is_given(&self.value["options"][name]));
        match foreign().find(|name| is_given(&self.value[name])) {
            Some(name) => Err(ApiError::unsupported(&format!(
                "{name}; use a JSON Schema as the format, a grammar, or tools"
            ))),
            None => among_options.map_or(Ok(()), |name| {
                Err(ApiError::unsupported(&format!(
                    "{name} among the options; give a format or a grammar beside them"
                )))
            }),
        }
    }

    /// Refuses the first of these fields that is given.
    pub(super) fn refuse(&self, names: &[&str]) -> Result<(), ApiError> {
        names.iter().try_for_each(|name| {
            ApiError::refuse_if(is_given(&self.value[name]), &format!("{name}; leave it out"))
        })
    }

    /// An error names the field that is wrong.
    pub(super) fn fields<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        self.read.lock().unwrap_or_else(PoisonError::into_inner).push(field_names::of::<T>());
        typed(&self.value, "")
    }

    /// A route lets its body go before it waits, since what it has not read of that may be most of it.
    pub(super) fn into_fields<T: DeserializeOwned>(self) -> Result<T, ApiError> {
        self.fields()
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        let read = self.read.get_mut().unwrap_or_else(PoisonError::into_inner);
        for (name, value) in self.value.as_object().into_iter().flatten() {
            let is_read = read.iter().any(|names| names.is_none_or(|names| names.contains(&name.as_str())));
            let is_idle = IDLE_FIELDS.split(' ').any(|idle| idle == name)
                || self.presets.fields.get(name) == Some(value);
            if !is_read && !is_idle && is_given(value) {
                scope::leave_out(name);
            }
        }
    }
}

fn is_given(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}

fn too_large() -> ApiError {
    let message = format!(
        "the request body must be whole, and have at most {MAX_TEXT_BYTES} bytes, or {MAX_BODY_BYTES} with its images, \
         and {MAX_VALUES} values, of which a field is two and an object or a list {VALUES_IN_A_CONTAINER}"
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

/// The body as UTF-8, and its count of values.
fn surveyed(mut bytes: Vec<u8>) -> Result<(Vec<u8>, usize), ApiError> {
    // A body sent from a file may have a byte-order mark.
    let mut text = match encoding_rs::UTF_8.decode(&bytes).0 {
        text if text.trim().is_empty() => return Err(ApiError::bad_request("missing request body")),
        Cow::Owned(text) => text.into_bytes(),
        Cow::Borrowed(text) => {
            let mark = bytes.len() - text.len();
            bytes.drain(..mark);
            bytes
        }
    };
    match survey(&mut text) {
        values @ ..=MAX_VALUES => Ok((text, values)),
        _ => Err(too_large()),
    }
}

fn parse(text: &[u8]) -> Result<Value, ApiError> {
    let mut value: Value = serde_json::from_slice(text)
        .map_err(|error| ApiError::bad_request(format!("the request body is not valid JSON: {error}")))?;
    if !value.is_object() {
        return Err(ApiError::bad_request("the request body must be a JSON object"));
    }
    normalise(&mut value);
    if text.len() > MAX_TEXT_BYTES && text.len().saturating_sub(image_bytes(&value, false)) > MAX_TEXT_BYTES {
        return Err(too_large());
    }
    Ok(value)
}

fn image_bytes(value: &Value, is_image: bool) -> usize {
    match value {
        Value::String(data) if is_image => data.len(),
        Value::Array(items) => items.iter().map(|item| image_bytes(item, is_image)).sum(),
        // A document's source has data too, which is text.
        Value::Object(fields) if value["type"] != "text" => {
            fields.iter().map(|(name, field)| image_bytes(field, IMAGE_FIELDS.contains(&name.as_str()))).sum()
        }
        _ => 0,
    }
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
            b',' | b':' if !is_quoted => values += 1,
            b'[' | b'{' if !is_quoted => values += VALUES_IN_A_CONTAINER,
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
    const OWN: [&str; 8] =
        ["messages", "input", "content", "tools", "tool_calls", "function", "custom", "system"];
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
        let parse = |text: &[u8]| parse(&surveyed(text.into())?.0);
        assert_eq!(parse(text).unwrap()["a"], "😀 \u{fffd} \u{fffd}\u{fffd}😀 \\ud83d \",[{\u{fffd}");
        assert_eq!(survey(&mut text.to_vec()), VALUES_IN_A_CONTAINER + 1);
        for end in 0..text.len() {
            assert!(parse(&text[..end]).is_err());
        }
    }
}
