//! `/health`: whether the models work, and where they run.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::Server;

/// Answers 503 from when a model has no working device until a request finds one again.
pub(super) async fn health(State(server): State<Arc<Server>>) -> (StatusCode, Json<Value>) {
    let loaded =
        server.pool.loaded().into_iter().map(|loaded| (loaded.entry.name.to_string(), loaded.model.device()));
    let (loaded, failures): (Vec<_>, _) = (loaded.collect(), server.pool.failures());
    let works = failures.is_empty() && loaded.iter().all(|(_, device)| device.is_working);
    let loaded = loaded.into_iter().map(|(name, device)| json!({ "name": name, "device": device }));
    let failed = failures.into_iter().map(|(name, error)| json!({ "name": name, "error": error }));
    let (code, status) =
        if works { (StatusCode::OK, "ok") } else { (StatusCode::SERVICE_UNAVAILABLE, "failing") };
    (code, Json(json!({ "status": status, "models": loaded.chain(failed).collect::<Vec<_>>() })))
}
