//! Fetches one file into the store: resumed if it was begun, and verified before it gets its name.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::num::NonZeroU64;
use std::path::Path;
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::{HeaderMap, RANGE};

use super::write::create_parent;
use super::{Digest, Name, Progress, Report, Store, StoreError, disk, hub, registry};
use crate::http::causes;

/// Attempts in a row that may fail to get further than the one before.
const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_millis(60);

pub struct Pull {
    pub name: Name,
    /// Plain HTTP.
    pub insecure: bool,
    /// The most bytes a second.
    pub rate: Option<NonZeroU64>,
}

impl Store {
    pub fn pull(&self, pull: &Pull, report: Report<'_>) -> Result<(), StoreError> {
        report(Progress::status("pulling manifest"))?;
        self.changing(|| match pull.name.hub_repository() {
            Some((repository, quantization)) => hub::pull(self, pull, &repository, quantization, report),
            None => registry::pull(self, pull, report),
        })
    }
}

pub(super) struct Download<'a> {
    pub label: &'a str,
    pub size: u64,
    /// Small files on Hugging Face are listed without one.
    pub digest: Option<&'a Digest>,
    /// Names these exact contents, so that only their own partial file is resumed.
    pub identity: &'a str,
    pub rate: Option<NonZeroU64>,
    pub request: &'a dyn Fn(HeaderMap) -> Result<Response, String>,
}

enum Failure {
    Passing(String),
    Lasting(String),
    Disk(io::Error),
    Stopped(StoreError),
}

impl Download<'_> {
    pub(super) fn run(&self, store: &Store, report: Report<'_>) -> Result<Digest, StoreError> {
        let identity = Digest::of(self.identity.as_bytes());
        let status = format!("pulling {}", self.label);
        let progress = &mut |completed| {
            report(Progress::bytes(&status, self.digest.unwrap_or(&identity), completed, self.size))
        };
        let path = store.own.blob(&identity).with_extension("partial");
        create_parent(&path)?;
        let mut partial = lock(&path).map_err(disk(&path))?;
        if let Some(digest) = self.digest.filter(|digest| {
            store.has_blob(digest) && store.adopt(digest).is_ok_and(|size| size == self.size)
        }) {
            let _ = std::fs::remove_file(&path);
            return progress(self.size).map(|()| digest.clone());
        }

        let (mut failures, mut furthest) = (0, 0);
        let digest = loop {
            let cause = match self.attempt(&mut partial, progress) {
                Ok(digest) => break digest,
                Err(Failure::Disk(cause)) => return Err(disk(&path)(cause)),
                Err(Failure::Stopped(error)) => return Err(error),
                Err(Failure::Lasting(cause)) => return Err(self.failed(cause)),
                Err(Failure::Passing(cause)) => cause,
            };
            let reached = partial.stream_position().map_err(disk(&path))?;
            failures = if reached > furthest { 1 } else { failures + 1 };
            furthest = furthest.max(reached);
            if failures == ATTEMPTS {
                return Err(self.failed(format!("{cause}; run the command again to resume")));
            }
            pause(failures);
        };
        partial
            .sync_all()
            .and_then(|()| std::fs::rename(&path, store.own.blob(&digest)))
            .map_err(disk(&path))?;
        Ok(digest)
    }

    fn failed(&self, cause: String) -> StoreError {
        StoreError::Download { what: format!("{:?}", self.label), cause }
    }

    fn attempt(
        &self,
        partial: &mut File,
        progress: &mut dyn FnMut(u64) -> Result<(), StoreError>,
    ) -> Result<Digest, Failure> {
        let mut completed = partial.seek(io::SeekFrom::End(0)).map_err(Failure::Disk)?;
        if completed < self.size {
            let range = format!("bytes={completed}-").parse().ok().filter(|_| completed > 0);
            let response = (self.request)(range.map(|range| (RANGE, range)).into_iter().collect());
            let response = response.map_err(Failure::Passing)?;
            match response.status() {
                StatusCode::PARTIAL_CONTENT => {}
                StatusCode::OK => completed = restart(partial)?,
                status if may_pass(status) => return Err(Failure::Passing(refusal(status))),
                status => return Err(Failure::Lasting(refusal(status))),
            }
            // A tenth of a second's worth at most, so that a slow pull still shows progress and can be stopped.
            let piece = self.rate.map_or(u64::MAX, |rate| rate.get().div_ceil(10)).min(1 << 18);
            let (mut body, mut buffer) = (response.take(self.size - completed), vec![0; piece as usize]);
            let (began, first, mut reported) = (Instant::now(), completed, None::<Instant>);
            while completed < self.size {
                if reported.is_none_or(|time| time.elapsed() >= REPORT_INTERVAL) {
                    progress(completed).map_err(Failure::Stopped)?;
                    reported = Some(Instant::now());
                }
                let count = body.read(&mut buffer).map_err(|error| Failure::Passing(causes(&error)))?;
                if count == 0 {
                    return Err(Failure::Passing(format!(
                        "the server sent {completed} of {} bytes",
                        self.size
                    )));
                }
                partial.write_all(&buffer[..count]).map_err(Failure::Disk)?;
                completed += count as u64;
                if let Some(rate) = self.rate {
                    let due = Duration::from_secs_f64((completed - first) as f64 / rate.get() as f64);
                    std::thread::sleep(due.saturating_sub(began.elapsed()));
                }
            }
        }
        progress(completed).map_err(Failure::Stopped)?;

        let digest = partial
            .rewind()
            .and_then(|()| Digest::of_stream(&*partial, |_| Ok(())))
            .map_err(Failure::Disk)?;
        if completed != self.size || self.digest.is_some_and(|expected| *expected != digest) {
            restart(partial)?;
            return Err(Failure::Passing("what arrived does not match its SHA-256".into()));
        }
        Ok(digest)
    }
}

/// Opens the partial file, waiting for any other process that is writing it.
fn lock(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.lock()?;
        // If that process finished, what is open here has become a blob.
        if same_file::Handle::from_path(path).ok() == Some(same_file::Handle::from_file(file.try_clone()?)?) {
            return Ok(file);
        }
    }
}

fn restart(partial: &mut File) -> Result<u64, Failure> {
    partial.set_len(0).and_then(|()| partial.rewind()).map(|()| 0).map_err(Failure::Disk)
}

fn pause(failures: u32) {
    std::thread::sleep(FIRST_PAUSE * (1 << failures) / 2);
}

fn may_pass(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// Sends a small request again while its failure may pass.
pub(super) fn patiently(send: impl Fn() -> Result<Response, String>) -> Result<Response, String> {
    for failures in 1..ATTEMPTS {
        match send() {
            Ok(response) if !may_pass(response.status()) => return Ok(response),
            _ => pause(failures),
        }
    }
    send()
}

pub(super) fn refusal(status: StatusCode) -> String {
    let advice = match status.as_u16() {
        401 | 403 => "; check the name, and for a private or gated Hugging Face repository set HF_TOKEN",
        404 => "; check the name",
        412 => "; the model needs a newer Ollama than Keel stands in for",
        _ => "",
    };
    format!("the server answered {status}{advice}")
}
