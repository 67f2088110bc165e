//! Who may ask: Ollama's checks of Origin and Host, which keep web pages out, and the optional key.

use std::net::{IpAddr, UdpSocket};

use axum::extract::{Request, State};
use axum::http::header::{self, AsHeaderName};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Shared;
use super::error::ApiError;
use crate::settings;
use crate::store::Digest;

const APP_SCHEMES: [&str; 5] = ["app", "file", "tauri", "vscode-webview", "vscode-file"];
const LOCAL_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"];
const METHODS: &str = "GET,POST,PUT,PATCH,DELETE,HEAD,OPTIONS";

#[derive(Default)]
pub struct Guard {
    origins: Vec<String>,
    /// Set on a loopback listener, where a foreign Host means that a page has rebound its name.
    own_name: Option<String>,
    /// Digests are compared, so that the time taken says nothing of the key.
    key: Option<Digest>,
}

impl Guard {
    pub fn for_listener(address: IpAddr) -> Self {
        Self {
            origins: settings::origins(),
            own_name: address
                .is_loopback()
                .then(|| gethostname::gethostname().to_string_lossy().to_lowercase()),
            key: settings::api_key().map(|key| Digest::of(key.as_bytes())),
        }
    }

    pub(super) fn has_key(&self, headers: &HeaderMap) -> bool {
        let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer =
            bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key.trim());
        let mut given = bearer.into_iter().chain(text(headers, "x-api-key"));
        self.key.as_ref().is_none_or(|key| given.any(|given| Digest::of(given.as_bytes()) == *key))
    }

    fn allows_origin(&self, origin: &str, host: &str) -> bool {
        let is_listed = |pattern: &String| match pattern.split_once('*') {
            Some((start, end)) => origin.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => pattern.trim_end_matches('/') == origin,
        };
        let is_usual = match origin.split_once("://") {
            Some(("http" | "https", rest)) => rest == host || LOCAL_HOSTS.contains(&without_port(rest)),
            Some((scheme, _)) => APP_SCHEMES.contains(&scheme),
            None => false,
        };
        is_usual || self.origins.iter().any(is_listed)
    }

    fn allows_host(&self, host: &str) -> bool {
        let (Some(own_name), host) = (&self.own_name, without_port(host)) else { return true };
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(IpAddr::V4(address)) if address.is_private() => true,
            Ok(IpAddr::V6(address)) if address.is_unique_local() => true,
            // Only an address of this machine can be bound.
            Ok(address) => {
                address.is_loopback() || address.is_unspecified() || UdpSocket::bind((address, 0)).is_ok()
            }
            Err(_) => {
                ["", "localhost", own_name].contains(&host)
                    || [".localhost", ".local", ".internal"].iter().any(|end| host.ends_with(end))
            }
        }
    }
}

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name)
}

pub(super) async fn admit(State(server): Shared, request: Request, next: Next) -> Response {
    let (guard, headers) = (&server.guard, request.headers());
    let lowered = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).to_lowercase();
    let (host, origin) =
        (headers.get(header::HOST).map(lowered).unwrap_or_default(), headers.get(header::ORIGIN).cloned());
    if !guard.allows_host(&host)
        || origin.as_ref().is_some_and(|origin| !guard.allows_origin(&lowered(origin), &host))
    {
        return StatusCode::FORBIDDEN.into_response();
    }
    let path = request.uri().path();
    let is_public = path == "/" || path.starts_with("/assets/") || path.starts_with("/health");
    let mut response = if request.method() == Method::OPTIONS {
        // The origin is trusted, so it may send whichever headers its client library likes.
        let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let asked = asked.unwrap_or(HeaderValue::from_static("Authorization,Content-Type"));
        let granted =
            [(header::ACCESS_CONTROL_ALLOW_METHODS, METHODS), (header::ACCESS_CONTROL_MAX_AGE, "43200")];
        (StatusCode::NO_CONTENT, granted, [(header::ACCESS_CONTROL_ALLOW_HEADERS, asked)]).into_response()
    } else if is_public || guard.has_key(headers) {
        next.run(request).await
    } else {
        let message = "this server needs its API key; send it as Authorization: Bearer KEY";
        ApiError::new(StatusCode::UNAUTHORIZED, message).into_response()
    };
    if let Some(origin) = origin {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        response.headers_mut().append(header::VARY, HeaderValue::from_static("Origin"));
    }
    response
}
