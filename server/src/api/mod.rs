//! The HTTP routes. Each protocol is an adapter from its JSON to an [`ask::Ask`], and from the events back.

mod ask;
mod body;
mod error;
mod health;
mod ollama;
mod openai;
mod options;
mod wire;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};

use crate::catalog::Catalog;
use crate::pool::Pool;

pub struct Server {
    pub catalog: Catalog,
    pub pool: Arc<Pool>,
}

pub fn router(server: Arc<Server>) -> Router {
    Router::new()
        // Clients look for these very words.
        .route("/", get(async || "Ollama is running"))
        .route("/health", get(health::health))
        .route("/api/version", get(ollama::models::version))
        .route("/api/tags", get(ollama::models::tags))
        .route("/api/ps", get(ollama::models::running))
        .route("/api/generate", post(ollama::generate))
        .route("/api/chat", post(ollama::chat))
        .route("/v1/models", get(openai::models))
        .route("/v1/chat/completions", post(openai::chat::completions))
        .fallback(async || (StatusCode::NOT_FOUND, "404 page not found"))
        .method_not_allowed_fallback(async || (StatusCode::METHOD_NOT_ALLOWED, "405 method not allowed"))
        .with_state(server)
}
