//! Request ids, the log of requests, and `/metrics`.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderName, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use log::Level;
use serde_json::json;

use super::error::ApiError;
use super::scope::{self, Protocol};
use super::{Reply, Shared, wire};
use crate::logging;

const ID_HEADER: &str = "x-request-id";
const LEFT_OUT_HEADER: &str = "keel-left-out";

pub(super) async fn metrics(State(server): Shared) -> Reply {
    let text = server.metrics.encode(&server.pool, &server.memory).map_err(ApiError::internal)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}

pub(super) async fn observe(State(server): Shared, request: Request, next: Next) -> Response {
    let is_plain = |id: &&str| {
        (1..=128).contains(&id.len())
            && id.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.:".contains(letter))
    };
    let given = request.headers().get(ID_HEADER).and_then(|id| id.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| wire::id("req_"), String::from);
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_string();
    let method = request.method().clone();
    let protocol = Protocol::of(request.uri().path());
    let started = Instant::now();

    let (mut response, left_out) = scope::within(id.clone(), protocol, next.run(request)).await;
    let status = response.status();
    let left_out = Some(left_out.join(", ")).filter(|names| status.is_success() && !names.is_empty());
    // A refusal may quote the request, so only the server's own failures are logged in words.
    let error = response.extensions().get::<ApiError>().filter(|_| status == 500).map(|error| &error.message);
    let level = match method {
        _ if error.is_some() => Level::Error,
        Method::GET | Method::HEAD if status.is_success() => Level::Debug,
        // The page renders an answer many times a second.
        _ if status.is_success() && route.starts_with("/page/") => Level::Debug,
        _ => Level::Info,
    };
    let fields = json!({
        "message": "request", "id": id, "method": method.as_str(), "route": route, "status": status.as_u16(),
        "ms": started.elapsed().as_millis() as u64, "error": error, "left_out": left_out,
    });
    logging::event(level, &fields);
    server.metrics.requests.get_or_create(&vec![("route", route), ("status", status.as_str().into())]).inc();
    for (name, value) in [(ID_HEADER, Some(id)), (LEFT_OUT_HEADER, left_out)] {
        response
            .headers_mut()
            .extend(value.and_then(|value| Some((HeaderName::from_static(name), value.parse().ok()?))));
    }
    response
}
