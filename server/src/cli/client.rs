//! The commands' way to a server: the one that is running, or else one inside this process that opens no port.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Method, Request, Response, StatusCode};
use futures_util::StreamExt;
use keel_engine::LoadOptions;
use serde_json::Value;
use tokio::runtime::Runtime;
use tower::ServiceExt;

use super::{Failure, cannot};
use crate::api::{self, Guard, Server};
use crate::catalog::Catalog;
use crate::http::{causes, choose_cryptography};
use crate::settings;
use crate::store::Entry;

const TIME_TO_FIND: Duration = Duration::from_secs(3);
const INTERRUPT_CHECKS: Duration = Duration::from_millis(50);

/// Set it to abandon the stream that is being read.
pub(super) static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub(super) struct Client {
    peer: Peer,
    runtime: Runtime,
}

enum Peer {
    Running { http: reqwest::Client, url: String, key: Option<String> },
    Inside(Router),
}

impl Client {
    pub(super) fn connect() -> Result<Self, Failure> {
        Self::running()?.map_or_else(|| Self::inside(Vec::new(), settings::load_options(None, None)?), Ok)
    }

    /// None if no Keel answers on this machine. A server that is named elsewhere must answer.
    pub(super) fn running() -> Result<Option<Self>, Failure> {
        let Some(url) = settings::server_url()? else { return Ok(None) };
        let is_here = is_this_machine(&settings::listen_address()?.0);
        let client = Self::at(url.clone(), settings::api_key(), is_here)?;
        let asked = async {
            tokio::time::timeout(TIME_TO_FIND, client.whole(Method::GET, "/api/version", Body::empty())).await
        };
        match client.runtime.block_on(asked) {
            Ok(Ok(version)) if version["keel_version"].is_string() => Ok(Some(client)),
            Ok(Err(Failure::Refused { status: StatusCode::UNAUTHORIZED, .. })) => {
                Err(Failure::Other(format!("the server at {url} needs its API key; set KEEL_API_KEY")))
            }
            _ if is_here => Ok(None),
            Ok(Err(failure)) => Err(failure),
            _ => Err(Failure::Other(format!("no Keel answers at {url}; check KEEL_HOST and OLLAMA_HOST"))),
        }
    }

    pub(super) fn at(url: String, key: Option<String>, is_here: bool) -> Result<Self, Failure> {
        choose_cryptography();
        // The key is for this server alone.
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if is_here {
            http = http.no_proxy();
        }
        if url.starts_with("http:") {
            // Reading the system's certificates is slow, and fails in a container that has none.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|error| Failure::Other(causes(&error)))?;
        Ok(Self { peer: Peer::Running { http, url, key }, runtime: runtime()? })
    }

    /// Empty for a server that opens no port.
    pub(super) fn url(&self) -> &str {
        if let Peer::Running { url, .. } = &self.peer { url } else { "" }
    }

    pub(super) fn inside(given: Vec<Entry>, options: LoadOptions) -> Result<Self, Failure> {
        let runtime = runtime()?;
        let catalog = Catalog { store: settings::store()?, given, only: None };
        catalog.store.close_conversations();
        let server = runtime
            .block_on(async { Server::new(catalog, options, Guard::default(), Default::default()) })?;
        Ok(Self { peer: Peer::Inside(api::router(server)), runtime })
    }

    pub(super) fn is_inside(&self) -> bool {
        matches!(self.peer, Peer::Inside(_))
    }

    pub(super) fn get(&self, route: &str) -> Result<Value, Failure> {
        self.send(Method::GET, route, Body::empty())
    }

    pub(super) fn post(&self, route: &str, fields: &Value) -> Result<Value, Failure> {
        self.send(Method::POST, route, fields.to_string().into())
    }

    pub(super) fn send(&self, method: Method, route: &str, body: Body) -> Result<Value, Failure> {
        self.runtime.block_on(self.whole(method, route, body))
    }

    /// Passes on each line as it comes. Gives the last, or none if it was [`INTERRUPTED`].
    pub(super) fn stream(
        &self,
        route: &str,
        fields: &Value,
        mut each: impl FnMut(&Value) -> Result<(), Failure>,
    ) -> Result<Option<Value>, Failure> {
        let reading = async {
            let mut pieces =
                self.open(Method::POST, route, fields.to_string().into()).await?.into_data_stream();
            let mut pending = Vec::new();
            let mut last = Value::Null;
            while let Some(Ok(piece)) = pieces.next().await {
                pending.extend_from_slice(&piece);
                while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                    last = serde_json::from_slice(&pending.drain(..=end).collect::<Vec<_>>())
                        .unwrap_or_default();
                    if let Some(message) = last["error"].as_str() {
                        return Err(Failure::Other(message.into()));
                    }
                    each(&last)?;
                }
            }
            match last["done"] == true || last["status"] == "success" {
                true => Ok(Some(last)),
                false => Err(Failure::Other("the server stopped before it had finished".into())),
            }
        };
        let interruption = async {
            while !INTERRUPTED.swap(false, Ordering::Relaxed) {
                tokio::time::sleep(INTERRUPT_CHECKS).await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! { read = reading => read, () = interruption => Ok(None) }
        })
    }

    async fn whole(&self, method: Method, route: &str, body: Body) -> Result<Value, Failure> {
        json(self.open(method, route, body).await?).await
    }

    async fn open(&self, method: Method, route: &str, body: Body) -> Result<Body, Failure> {
        let response: Response<Body> = match &self.peer {
            Peer::Inside(router) => {
                let request = Request::builder().method(method).uri(route).body(body);
                let Ok(response) = router.clone().oneshot(request.expect("routes are valid paths")).await;
                response
            }
            Peer::Running { http, url, key } => {
                let mut request = http.request(method.clone(), format!("{url}{route}"));
                if ![Method::GET, Method::HEAD].contains(&method) {
                    request = request.body(reqwest::Body::wrap_stream(body.into_data_stream()));
                }
                let sent = key.iter().fold(request, |request, key| request.bearer_auth(key)).send().await;
                let unreachable =
                    |error| Failure::Other(format!("cannot reach the server at {url}: {}", causes(&error)));
                Response::from(sent.map_err(unreachable)?).map(Body::new)
            }
        };
        let status = response.status();
        let body = response.into_body();
        if status.is_success() {
            return Ok(body);
        }
        let message =
            json(body).await?["error"].as_str().map_or(format!("the server answered {status}"), String::from);
        Err(Failure::Refused { status, message })
    }
}

pub(super) fn is_this_machine(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host == "localhost" || address.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

fn runtime() -> Result<Runtime, Failure> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .map_err(cannot("start a thread"))
}

/// Null for a body that is empty.
async fn json(body: Body) -> Result<Value, Failure> {
    let bytes = axum::body::to_bytes(body, usize::MAX).await;
    let bytes = bytes.map_err(|error| Failure::Other(format!("cannot read the server's reply: {error}")))?;
    Ok(serde_json::from_slice(&bytes).unwrap_or_default())
}
