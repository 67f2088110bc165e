//! OpenAI's routes.

pub(super) mod chat;
mod choices;
pub(super) mod responses;
pub(super) mod text;

use axum::Json;
use axum::extract::{Path, State};
use keel_engine::{Message, Think};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiError;
use super::{Shared, wire};
use crate::store::Entry;

/// OpenAI's defaults, for a model that has no settings of its own.
const DEFAULTS: &[(&str, f64)] = &[("temperature", 1.0), ("top_p", 1.0)];

pub(super) async fn models(State(server): Shared) -> Result<Json<Value>, ApiError> {
    let entries = server.blocking(|server| Ok(server.catalog.list())).await?;
    let listed = entries.iter().map(|entry| describe(&entry.name.to_string(), entry));
    Ok(Json(json!({ "object": "list", "data": listed.collect::<Value>() })))
}

pub(super) async fn model(State(server): Shared, Path(name): Path<String>) -> Result<Json<Value>, ApiError> {
    Ok(Json(describe(&name, &server.entry(&name).await?)))
}

fn describe(id: &str, Entry { name, modified, .. }: &Entry) -> Value {
    json!({ "id": id, "object": "model", "created": wire::unix_time(*modified), "owned_by": name.namespace() })
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of parts")]
enum Content {
    Text(String),
    Parts(Vec<ContentPart>),
}

#[derive(Deserialize)]
struct ContentPart {
    #[serde(alias = "refusal")]
    text: Option<String>,
}

impl Content {
    fn into_text(self) -> Result<String, ApiError> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Parts(parts) => {
                let texts: Option<Vec<_>> = parts.into_iter().map(|part| part.text).collect();
                Ok(texts.ok_or_else(|| ApiError::unsupported("images, audio or files"))?.join("\n\n"))
            }
        }
    }
}

fn message(role: &str, content: String) -> Message {
    match role.to_lowercase() {
        role if role == "developer" => Message::system(content),
        role => Message::new(role, content),
    }
}

/// The schema of a `response_format`, or of the flat `text.format` of `/v1/responses`.
fn schema(format: &Value) -> Result<Option<Value>, ApiError> {
    let given =
        [&format["json_schema"]["schema"], &format["schema"]].into_iter().find(|schema| !schema.is_null());
    match (format["type"].as_str(), given) {
        _ if format.is_null() || *format == json!({}) => Ok(None),
        (Some("text"), _) => Ok(None),
        (Some("json_object" | "json_schema"), Some(schema)) => Ok(Some(schema.clone())),
        (Some("json_object"), None) => Ok(Some(json!({ "type": "object" }))),
        _ => Err(ApiError::bad_request(
            "the response format must be text, json_object, or json_schema with a schema",
        )),
    }
}

fn think(reasoning: &Value, effort: Option<&str>) -> Result<Option<Think>, ApiError> {
    reasoning["effort"].as_str().or(effort).map(wire::effort).transpose()
}
