//! The files that are embedded in the program: the home page, and the description of the API.

use axum::extract::Path;
use axum::http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, VARY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

/// The page loads nothing from elsewhere, whatever a model writes.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! assets {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../../web/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets! {
    "access.js" "answer.js" "archive.js" "attachments.js" "catalog.js" "chat.js" "clipboard.js" "composer.js"
    "connection.js" "devices.js" "dialogs.js" "doctor.js" "dom.js" "editor.js" "figures.js" "images.js"
    "main.js" "manager.js" "memory.js" "message.js" "notices.js" "options.js" "panes.js" "patch.js" "pictures.js"
    "prompt.js" "records.js" "rich-text.js" "selection.js" "settings.js" "sidebar.js" "signal.js" "transcript.js"
    "tree.js" "base.css" "layout.css" "messages.css" "panels.css" "icon.svg"
};

fn file(content_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
        (VARY, "Accept"),
    ];
    (headers, text).into_response()
}

pub(in crate::api) async fn home(headers: HeaderMap) -> Response {
    let accepted = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    // Java's own HTTP client asks for HTML and GIFs by default, and is no browser.
    if accepted.contains("text/html") && !accepted.contains("image/gif") {
        return file("text/html; charset=utf-8", include_str!("../../../web/index.html"));
    }
    // Clients look for these very words.
    file("text/plain; charset=utf-8", "Ollama is running")
}

pub(in crate::api) async fn asset(Path(name): Path<String>) -> Response {
    let Some((_, text)) = ASSETS.iter().find(|asset| asset.0 == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    file(content_type, text)
}

pub(in crate::api) async fn description() -> Response {
    file("application/json", include_str!("../../../web/openapi.json"))
}
