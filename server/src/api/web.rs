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
const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 4] = [
    ("chat.js", SCRIPT, include_str!("../../web/chat.js")),
    ("markdown.js", SCRIPT, include_str!("../../web/markdown.js")),
    ("style.css", "text/css; charset=utf-8", include_str!("../../web/style.css")),
    ("icon.svg", "image/svg+xml", include_str!("../../web/icon.svg")),
];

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

pub(super) async fn home(headers: HeaderMap) -> Response {
    let accepted = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    // Java's own HTTP client asks for HTML and GIFs by default, and is no browser.
    if accepted.contains("text/html") && !accepted.contains("image/gif") {
        return file("text/html; charset=utf-8", include_str!("../../web/index.html"));
    }
    // Clients look for these very words.
    file("text/plain; charset=utf-8", "Ollama is running")
}

pub(super) async fn asset(Path(name): Path<String>) -> Response {
    let found = ASSETS.iter().find(|asset| asset.0 == name);
    found.map_or(StatusCode::NOT_FOUND.into_response(), |&(_, content_type, text)| file(content_type, text))
}

pub(super) async fn description() -> Response {
    file("application/json", include_str!("../../web/openapi.json"))
}
