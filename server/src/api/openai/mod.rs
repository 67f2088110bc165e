//! OpenAI's routes.

pub(super) mod chat;
mod choices;
mod content;
pub(super) mod responses;
pub(super) mod text;

use axum::Json;
use axum::extract::{Path, State};
use serde_json::{Value, json};

use super::error::ApiError;
use super::{Shared, wire};
use crate::store::Entry;

/// OpenAI's defaults, for a model that has no settings of its own.
const DEFAULTS: &[(&str, f64)] = &[("temperature", 1.0), ("top_p", 1.0)];

pub(super) async fn models(State(server): Shared) -> Result<Json<Value>, ApiError> {
    let entries = server.blocking(|server| Ok(server.catalog.list())).await?;
    let listed = entries.iter().map(|entry| {
        let Some(alias) = &server.catalog.only else { return describe(&entry.name.to_string(), entry) };
        let mut described = describe(alias, entry);
        wire::set(&mut described, "meta", server.pool.peek(entry).as_ref().map(meta));
        described
    });
    Ok(Json(json!({ "object": "list", "data": listed.collect::<Value>() })))
}

pub(super) async fn model(State(server): Shared, Path(name): Path<String>) -> Result<Json<Value>, ApiError> {
    Ok(Json(describe(&name, &server.entry(&name).await?)))
}

fn describe(id: &str, Entry { name, modified, .. }: &Entry) -> Value {
    json!({ "id": id, "object": "model", "created": wire::unix_time(*modified), "owned_by": name.namespace() })
}

/// What llama-server adds, and its clients size their prompts by.
fn meta(model: &keel_engine::Model) -> Value {
    let info = model.info();
    json!({
        "n_vocab": info.vocabulary, "n_ctx": model.context(), "n_ctx_train": info.trained_context,
        "n_embd": info.width, "n_params": info.parameters, "size": info.weight_bytes,
    })
}
