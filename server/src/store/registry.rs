//! Pulls a model from a registry that speaks Ollama's protocol.

use std::cell::RefCell;
use std::io::Read;
use std::num::NonZeroU64;

use reqwest::blocking::Response;
use reqwest::header::{ACCEPT, HeaderMap, WWW_AUTHENTICATE};
use reqwest::{StatusCode, Url};
use serde_json::Value;

use super::download::Download;
use super::manifest::{Kind, MANIFEST_TYPE, Manifest};
use super::remote::{Remote, refusal};
use super::{Name, Progress, Report, Store, StoreError, retry};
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
    let response = retry::request(|| registry.get(["manifests", name.parts()[3]], accept.clone()));
    let response = response.map_err(|cause| failed(format!("{cause}; check the network")))?;
    let bytes = match response.status() {
        StatusCode::NOT_FOUND => return Err(StoreError::NotInRegistry(name.to_string())),
        status if !status.is_success() => return Err(failed(refusal(status))),
        _ => body(response).map_err(failed)?,
    };
    let manifest: Manifest = serde_json::from_slice(&bytes)
        .map_err(|error| failed(format!("its manifest is not valid: {error}")))?;
    if !manifest.layers.iter().any(|layer| layer.is(Kind::Model)) {
        return Err(failed("it has no GGUF weights; Keel runs neither cloud models nor MLX ones".into()));
    }

    for layer in manifest.blobs() {
        let path = String::from(layer.digest.clone());
        let download = Download {
            label: &layer.digest.hex()[..12],
            size: layer.size,
            digest: Some(&layer.digest),
            git_oid: None,
            identity: &path,
            rate,
            request: &|headers| registry.get(["blobs", &path], headers),
        };
        download.run(store, report)?;
    }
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

    /// Answers a challenge once.
    fn get(&self, path: [&str; 2], headers: HeaderMap) -> Result<Response, String> {
        let url = self.remote.url(["v2", &self.repository[0], &self.repository[1]].into_iter().chain(path));
        let send = || self.admitted.borrow().as_ref().unwrap_or(&self.remote).get(url.clone(), &headers);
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

fn body(response: Response) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    response.take(MAX_REPLY_BYTES).read_to_end(&mut bytes).map_err(|error| causes(&error))?;
    Ok(bytes)
}
