//! Pulls a model from a registry that speaks Ollama's protocol.

use std::cell::RefCell;
use std::io::Read;
use std::num::NonZeroU64;

use reqwest::blocking::Response;
use reqwest::header::{ACCEPT, HeaderMap, WWW_AUTHENTICATE};
use reqwest::{StatusCode, Url};
use serde_json::Value;

use super::download::{Download, Origin};
use super::manifest::{Kind, Layer, MANIFEST_TYPE, Manifest};
use super::remote::Remote;
use super::retry::{self, Failure};
use super::{Digest, Name, Progress, Report, Store, StoreError};
use crate::http::causes;

const MAX_REPLY_BYTES: u64 = 4 << 20;

struct Registry {
    remote: Remote,
    /// The namespace and the model.
    repository: [String; 2],
    /// The same remote with a token, once it has asked for one.
    admitted: RefCell<Option<Remote>>,
}

pub(super) fn pull(
    store: &Store,
    name: &Name,
    insecure: bool,
    rate: Option<NonZeroU64>,
    report: Report<'_>,
) -> Result<(), StoreError> {
    let failed = |cause: String| StoreError::Download { what: name.to_string(), cause };
    let registry = Registry::of(name, insecure).map_err(failed)?;
    let accept = HeaderMap::from_iter([(ACCEPT, reqwest::header::HeaderValue::from_static(MANIFEST_TYPE))]);
    let bytes = retry::with_backoff(&name.to_string(), report, |_| {
        let response = registry.get(&format!("manifests/{}", name.parts()[3]), accept.clone());
        let response = response.map_err(|cause| Failure::transient(format!("{cause}; check the network")))?;
        match response.status() {
            StatusCode::NOT_FOUND => Err(StoreError::NotInRegistry(name.to_string()).into()),
            status if status.is_success() => body(response).map_err(Failure::transient),
            _ => Err(Failure::of(&response)),
        }
    })?;
    let manifest: Manifest = serde_json::from_slice(&bytes)
        .map_err(|error| failed(format!("its manifest is not valid: {error}")))?;
    if !manifest.layers.iter().any(|layer| layer.is(Kind::Model)) {
        return Err(failed("it has no GGUF weights; Keel runs neither cloud models nor MLX ones".into()));
    }

    let download = |layer: &Layer| {
        let digest = String::from(layer.digest.clone());
        Download {
            origin: &registry,
            path: format!("blobs/{digest}"),
            label: layer.digest.hex()[..12].into(),
            size: layer.size,
            digest: Some(layer.digest.clone()),
            git_oid: None,
            identity: Digest::of(digest.as_bytes()),
            copies: Vec::new(),
            rate,
        }
    };
    // With other files beside them, the GGUF's own headers do not tell whether the model runs.
    let has_only_ggufs = !manifest.layers.iter().any(|layer| layer.is(Kind::File));
    let (weights, others): (Vec<_>, Vec<_>) =
        manifest.blobs().partition(|layer| has_only_ggufs && layer.is(Kind::Model));
    if has_only_ggufs {
        let files: Vec<_> = weights.into_iter().map(|layer| (layer.file_name(), download(layer))).collect();
        store.download_if_it_runs(name, &files, report)?;
    }
    others.into_iter().try_for_each(|layer| download(layer).run(store, report).map(drop))?;
    report(Progress::status("verifying sha256 digest"))?;
    let config = store.own.layer(name, &manifest.config).json()?;
    store.diagnose(name, &manifest.layers, &config, report)?;
    report(Progress::status("writing manifest"))?;
    store.put_manifest(name, &manifest, &bytes)?.map_or(Ok(()), report)
}

impl Registry {
    fn of(name: &Name, insecure: bool) -> Result<Self, String> {
        let [host, namespace, model, _] = name.parts();
        let own = format!("{}://{host}", if insecure { "http" } else { "https" });
        let remote = match name.is_in_default_registry() {
            true => Remote::named_by("KEEL_REGISTRY", &own)?,
            false => Remote::at(Url::parse(&own).map_err(|error| format!("{host} is not a host: {error}"))?)?,
        };
        Ok(Self { remote, repository: [namespace, model].map(String::from), admitted: RefCell::default() })
    }

    /// An anonymous token, which is all that public models need.
    fn fetch_token(&self, challenge: &str) -> Result<Option<String>, String> {
        let field = |name: &str| challenge.split_once(&format!("{name}=\""))?.1.split('"').next();
        let Some(mut realm) = field("realm").and_then(|realm| Url::parse(realm).ok()) else {
            return Ok(None);
        };
        if !self.remote.owns(&realm) {
            return Err(format!(
                "the registry asks for a token from another host, {}",
                realm.origin().ascii_serialization()
            ));
        }
        let scopes =
            field("scope").into_iter().flat_map(|scopes| scopes.split(' ')).map(|scope| ("scope", scope));
        realm
            .query_pairs_mut()
            .extend_pairs(field("service").map(|service| ("service", service)))
            .extend_pairs(scopes);
        let reply = body(self.remote.get(realm, &HeaderMap::new())?)?;
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        Ok(reply["token"].as_str().or(reply["access_token"].as_str()).map(String::from))
    }
}

impl Origin for Registry {
    /// Answers a challenge once.
    fn get(&self, path: &str, headers: HeaderMap) -> Result<Response, String> {
        let url = self
            .remote
            .url(["v2", &self.repository[0], &self.repository[1]].into_iter().chain(path.split('/')));
        let send = || self.remote().get(url.clone(), &headers);
        let response = send()?;
        let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        match challenge
            .filter(|_| response.status() == StatusCode::UNAUTHORIZED)
            .map(|it| self.fetch_token(it))
        {
            Some(Ok(Some(token))) => drop(self.admitted.replace(Some(self.remote.with("Bearer", &token)?))),
            Some(Err(cause)) => return Err(cause),
            _ => return Ok(response),
        }
        send()
    }

    fn remote(&self) -> Remote {
        self.admitted.borrow().as_ref().unwrap_or(&self.remote).clone()
    }
}

fn body(response: Response) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    response.take(MAX_REPLY_BYTES).read_to_end(&mut bytes).map_err(|error| causes(&error))?;
    Ok(bytes)
}
