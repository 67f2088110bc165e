//! The routes that list models.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::api::Server;
use crate::pool::Loaded;
use crate::store::Entry;

/// Clients compare `version` with Ollama's releases to see what they may ask for.
const OLLAMA_VERSION: &str = "0.24.0";

pub(in crate::api) async fn version() -> Json<Value> {
    Json(json!({ "version": OLLAMA_VERSION, "keel_version": env!("CARGO_PKG_VERSION") }))
}

pub(in crate::api) async fn tags(State(server): State<Arc<Server>>) -> Json<Value> {
    let listed = |entry: &Entry| {
        let mut model = describe(entry);
        model["modified_at"] = timestamp(entry.modified);
        model
    };
    Json(json!({ "models": server.catalog.list().iter().map(listed).collect::<Value>() }))
}

pub(in crate::api) async fn running(State(server): State<Arc<Server>>) -> Json<Value> {
    let listed = |Loaded { entry, model, expires, .. }: &Loaded| {
        let (mut listed, device) = (describe(entry), model.device());
        listed["expires_at"] = timestamp(*expires);
        listed["size_vram"] = if device.is_gpu && device.is_working { entry.size } else { 0 }.into();
        listed["context_length"] = model.context().into();
        listed["device"] = json!(device);
        listed
    };
    Json(json!({ "models": server.pool.loaded().iter().map(listed).collect::<Value>() }))
}

fn describe(Entry { name, config, digest, size, .. }: &Entry) -> Value {
    json!({
        "name": name.to_string(),
        "model": name.to_string(),
        "size": size,
        "digest": digest.hex(),
        "details": {
            "parent_model": "",
            "format": config.model_format,
            "family": config.model_family,
            "families": [config.model_family],
            "parameter_size": config.model_type,
            "quantization_level": config.file_type,
        },
    })
}

fn timestamp(time: SystemTime) -> Value {
    jiff::Timestamp::try_from(time).unwrap_or_default().to_string().into()
}
