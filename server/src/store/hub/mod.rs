//! Downloads `hf.co/OWNER/REPO[:QUANT]` from Hugging Face, or from the mirror that `HF_ENDPOINT` names.

mod choose;
mod home;
mod listing;

use std::num::NonZeroU64;

use choose::Wish;
use keel_engine::tools::model_files;
use keel_engine::{Error, ProblemKind};
use listing::{Listed, Listing};
use reqwest::blocking::Response;
use reqwest::header::HeaderMap;

use super::download::{Download, Origin};
use super::manifest::{Kind, Layer};
use super::remote::{GATED, Remote};
use super::{Config, Digest, Name, Progress, Report, Store, StoreError};
use crate::environment::variable;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

/// What llama-server's flags add to a name.
#[derive(Default)]
pub struct HubOptions {
    /// In place of the environment's.
    pub token: Option<String>,
    /// The path of the GGUF to take, whatever the tag.
    pub file: Option<String>,
    /// Whether a name with no tag means a GGUF, even beside safetensors.
    pub prefers_gguf: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub name: &'a Name,
    /// `OWNER/REPO`
    pub repository: &'a str,
    pub tag: Option<&'a str>,
    pub rate: Option<NonZeroU64>,
    pub options: &'a HubOptions,
}

impl Origin for Remote {
    fn get(&self, path: &str, headers: HeaderMap) -> Result<Response, String> {
        self.get(self.url(path.split('/')), &headers)
    }

    fn remote(&self) -> Remote {
        self.clone()
    }
}

/// The token that `hf auth login` saved was not given to Keel, so it is sent only once a pull has been denied.
pub(super) fn pull(store: &Store, wanted: Wanted<'_>, report: Report<'_>) -> Result<(), StoreError> {
    let remote = Remote::named_by("HF_ENDPOINT", DEFAULT_ENDPOINT).map_err(|cause| wanted.failed(cause))?;
    let with = |token: String| remote.with("Bearer", &token).map_err(|cause| wanted.failed(cause));
    let hub =
        wanted.options.token.clone().or_else(|| variable("HF_TOKEN")).map_or(Ok(remote.clone()), with)?;
    match wanted.pull_from(&hub, store, report) {
        Err(StoreError::Denied { .. })
            if let Some(saved) = home::saved_token().filter(|_| !hub.has_secret()) =>
        {
            wanted.pull_from(&with(saved)?, store, report)
        }
        outcome => outcome,
    }
}

impl Wanted<'_> {
    fn failed(&self, cause: String) -> StoreError {
        StoreError::Download { what: self.name.to_string(), cause }
    }

    fn pull_from(&self, hub: &Remote, store: &Store, report: Report<'_>) -> Result<(), StoreError> {
        let mut listing = Listing::new(hub, self.name, self.repository, report)?;
        let wish = match (&self.options.file, self.tag) {
            (Some(path), _) => Wish::File(path),
            (None, Some(tag)) => Wish::Tag(tag),
            (None, None) if self.options.prefers_gguf => Wish::Gguf,
            (None, None) => Wish::Any,
        };
        listing.open(|folder| wish.is_promising(folder), report)?;
        if !wish.is_met(&listing.files) {
            listing.open(|_| true, report)?;
        }
        let mut outcome = Ok(());
        for mut files in wish.models(&listing.files).map_err(|cause| self.failed(cause))? {
            files.extend(choose::projector(&listing.files, &files[0].path));
            outcome = self.store_files(&files, hub, store, report);
            // Only its header tells a file that serves a model, if its name does not.
            let is_no_model = matches!(&outcome, Err(StoreError::Model(Error::Model { problems, .. }))
                if problems.iter().all(|problem| problem.kind == ProblemKind::NotAModel));
            if !is_no_model {
                break;
            }
        }
        outcome
    }

    fn store_files(
        &self,
        files: &[&Listed],
        hub: &Remote,
        store: &Store,
        report: Report<'_>,
    ) -> Result<(), StoreError> {
        let cache = home::Cache::of(self.repository);
        let mut downloads = Vec::new();
        for file in files {
            // A gated repository shows its listing to anyone, with stars in place of its hashes.
            let gated = |_| StoreError::Denied { what: self.name.to_string(), cause: GATED.into() };
            let digest = file
                .lfs
                .as_ref()
                .map(|large| Digest::try_from(large.oid.clone()))
                .transpose()
                .map_err(gated)?;
            let path = format!("{}/resolve/main/{}", self.repository, file.path);
            let download = Download {
                origin: hub,
                label: file.path.clone(),
                size: file.size,
                git_oid: file.git_oid(),
                identity: Digest::of(format!("{path} {} {}", file.oid, file.size).as_bytes()),
                copies: cache.copies(
                    &file.path,
                    digest.as_ref().map(|it| it.hex().into()).or(file.git_oid().map(hex::encode)),
                ),
                digest,
                path,
                rate: self.rate,
            };
            downloads.push((file.path.clone(), download));
        }
        let digests = store.download_if_it_runs(self.name, &downloads, report)?;
        let layers = files.iter().zip(digests).map(|(file, digest)| {
            let kind = match model_files::is_gguf(&file.path) {
                true if model_files::is_projector(&file.path) => Kind::Projector,
                true => Kind::Model,
                false => Kind::File,
            };
            Layer { name: Some(file.path.clone()), ..Layer::new(kind, digest, file.size) }
        });
        report(Progress::status("verifying sha256 digest"))?;
        store.publish(self.name, layers.collect(), Config::default(), report)
    }
}
