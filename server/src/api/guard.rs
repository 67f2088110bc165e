//! Who may ask: Ollama's checks of Origin and Host, which keep web pages out, and the optional key.
//! Without a key, only this machine may change the store.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{self, AsHeaderName};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::error::ApiError;
use crate::settings::{self, Access};
use crate::store::Digest;

const APP_SCHEMES: [&str; 5] = ["app", "file", "tauri", "vscode-webview", "vscode-file"];
const LOCAL_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"];
const METHODS: &str = "GET,POST,PUT,PATCH,DELETE,HEAD,OPTIONS";

/// A proxy on this machine adds one of these for its client.
const PROXY_HEADERS: [&str; 4] = ["forwarded", "x-forwarded-for", "x-real-ip", "via"];

#[derive(Default)]
pub struct Guard {
    origins: Vec<String>,
    own_name: String,
    /// On loopback, a foreign Host means that a page has rebound its name.
    is_on_loopback: bool,
    allows_remote_changes: bool,
    /// Digests are compared, so that the time taken says nothing of the key.
    keys: Vec<Digest>,
}

impl Guard {
    pub fn new(address: IpAddr, Access { keys, allows_remote_changes }: Access) -> Self {
        Self {
            origins: settings::origins(),
            own_name: gethostname::gethostname().to_string_lossy().to_lowercase(),
            is_on_loopback: address.is_loopback(),
            allows_remote_changes,
            keys: keys.iter().map(|key| Digest::of(key.as_bytes())).collect(),
        }
    }

    pub(super) fn has_key(&self, headers: &HeaderMap) -> bool {
        let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer =
            bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key.trim());
        let mut given = bearer.into_iter().chain(text(headers, "x-api-key"));
        self.keys.is_empty() || given.any(|given| self.keys.contains(&Digest::of(given.as_bytes())))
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

    /// A request with no peer comes from inside the process.
    fn allows_change(&self, peer: Option<IpAddr>, headers: &HeaderMap) -> bool {
        let is_local = peer.is_none_or(is_this_machine)
            && !PROXY_HEADERS.iter().any(|name| headers.contains_key(*name))
            && self.is_local_name(&text(headers, header::HOST).unwrap_or_default().to_lowercase());
        is_local || !self.keys.is_empty() || self.allows_remote_changes
    }

    fn is_local_name(&self, host: &str) -> bool {
        let host = without_port(host);
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(IpAddr::V4(address)) if address.is_private() => true,
            Ok(IpAddr::V6(address)) if address.is_unique_local() => true,
            Ok(address) => address.is_unspecified() || is_this_machine(address),
            Err(_) => {
                ["", "localhost", &self.own_name].contains(&host)
                    || [".localhost", ".local", ".internal"].iter().any(|end| host.ends_with(end))
            }
        }
    }
}

/// The route to one of this machine's addresses starts at that address. Connecting a UDP socket sends nothing.
fn is_this_machine(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source =
        || UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((address, 1)).and(socket.local_addr()));
    address.is_loopback() || source().is_ok_and(|source| source.ip() == address)
}

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name)
}

pub(super) async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let lowered = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).to_lowercase();
    let (host, origin) =
        (headers.get(header::HOST).map(lowered).unwrap_or_default(), headers.get(header::ORIGIN).cloned());
    if (guard.is_on_loopback && !guard.is_local_name(&host))
        || origin.as_ref().is_some_and(|origin| !guard.allows_origin(&lowered(origin), &host))
    {
        return StatusCode::FORBIDDEN.into_response();
    }
    let path = request.uri().path();
    let is_public =
        ["/", "/v1/health"].contains(&path) || path.starts_with("/assets/") || path.starts_with("/health");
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

/// Guards the routes that change the store or start the doctor.
pub(super) async fn admit_change(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0.ip());
    if guard.allows_change(peer, request.headers()) {
        return next.run(request).await;
    }
    let message = "another host cannot change this server's models or test its GPU, because it has no key; \
        start it with KEEL_API_KEY and send that, or with KEEL_ALLOW_REMOTE_CHANGES=1";
    ApiError::new(StatusCode::FORBIDDEN, message).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_key_only_this_machine_changes_the_store() {
        let allows = |access, peer: &str| {
            Guard::new([0; 4].into(), access).allows_change(peer.parse().ok(), &HeaderMap::new())
        };
        assert!(["127.0.0.9", "::1", "::ffff:127.0.0.1"].iter().all(|peer| allows(Access::default(), peer)));
        // This range is for documentation, so no machine has it.
        assert!(!allows(Access::default(), "203.0.113.7"));
        assert!(allows(Access { keys: vec!["k".into()], ..Access::default() }, "203.0.113.7"));
        assert!(allows(Access { allows_remote_changes: true, keys: Vec::new() }, "203.0.113.7"));
    }
}
