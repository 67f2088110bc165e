//! Liveness and readiness: whether the models work, and where they run.

use std::sync::atomic::Ordering;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::Shared;

/// A restart mends no device, so this says only that requests are being served.
pub(super) async fn live() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

/// Answers 503 while the server drains, and from when a model has no working device until a request finds one.
pub(super) async fn health(State(server): Shared, headers: HeaderMap) -> (StatusCode, Json<Value>) {
    let loaded =
        server.pool.loaded().into_iter().map(|loaded| (loaded.entry.name.to_string(), loaded.model.device()));
    let loaded: Vec<_> = loaded.collect();
    let failures = server.pool.failures();
    let works = failures.is_empty() && loaded.iter().all(|(_, device)| device.is_working);
    let (code, status) = match (server.is_draining.load(Ordering::Relaxed), works) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
        (false, false) => (StatusCode::SERVICE_UNAVAILABLE, "failing"),
        (false, true) => (StatusCode::OK, "ok"),
    };
    let mut reply = json!({ "status": status });
    if server.guard.has_key(&headers) {
        let loaded = loaded.into_iter().map(|(name, device)| json!({ "name": name, "device": device }));
        let failed = failures.into_iter().map(|(name, error)| json!({ "name": name, "error": error }));
        reply["models"] = loaded.chain(failed).collect();
        reply["faults"] = json!(server.pool.faults.recent());
    }
    (code, Json(reply))
}
