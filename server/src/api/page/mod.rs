//! The chat page: its files, and the routes that only it uses, which may change in any release.

mod escapes;
pub(super) mod files;
mod highlight;
mod markdown;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use keel_engine::doctor::Report;
use serde::Deserialize;

use super::body::Body;
use super::error::ApiError;
use super::lanes::Pace;
use super::{Shared, scope};

/// The page shows a longer text as it is.
const MAX_TEXT_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Source {
    text: String,
    #[serde(default)]
    language: String,
}

pub(super) async fn checkup(State(server): Shared) -> Json<Option<Report>> {
    Json(server.checkup.report().clone())
}

pub(super) async fn start_checkup(server: Shared) -> Result<Json<Option<Report>>, ApiError> {
    server.checkup.start(server.pool.defaults.device.clone()).map_err(ApiError::internal)?;
    Ok(checkup(server).await)
}

pub(super) async fn markdown(server: Shared, body: Body) -> Result<Json<String>, ApiError> {
    render(server, body, |source| markdown::html(&source.text)).await
}

pub(super) async fn highlight(server: Shared, body: Body) -> Result<Json<Option<String>>, ApiError> {
    render(server, body, |source| highlight::html(&source.text, &source.language)).await
}

async fn render<T: Send + 'static>(
    State(server): Shared,
    body: Body,
    write: fn(&Source) -> T,
) -> Result<Json<T>, ApiError> {
    let source: Source = body.into_fields()?;
    if source.text.len() > MAX_TEXT_BYTES {
        let message = format!("a text to render can have at most {MAX_TEXT_BYTES} bytes");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    server.lanes.run_for(&scope::account(), Pace::Unknown, move |_| Ok(Json(write(&source)))).await
}
