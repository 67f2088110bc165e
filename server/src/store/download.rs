//! Fetches one file into the store: resumed if it was begun, and verified before it gets its name.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::RequestBuilder;
use reqwest::header::RANGE;
use sha2::{Digest as _, Sha256};

use super::{Digest, Store, StoreError, create_parent, disk};

/// Attempts in a row that may fail to get further than the one before.
const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// How far one file has come.
pub struct Progress<'a> {
    pub file: &'a str,
    pub completed: u64,
    pub total: u64,
}

pub(super) struct Download<'a> {
    pub file: &'a str,
    pub size: u64,
    /// Small files on Hugging Face are listed without one.
    pub digest: Option<&'a Digest>,
    /// Names these exact contents, so that only their own partial file is resumed.
    pub identity: &'a str,
    pub request: &'a dyn Fn() -> RequestBuilder,
}

enum Failure {
    Passing(String),
    Lasting(String),
    Disk(io::Error),
}

impl Download<'_> {
    pub(super) fn run(
        &self,
        store: &Store,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Digest, StoreError> {
        let path = store.blob_path(&Digest::of(self.identity.as_bytes())).with_extension("partial");
        create_parent(&path)?;
        let mut partial = lock(&path).map_err(disk(&path))?;
        let is_stored =
            |digest: &&Digest| store.blob_path(digest).metadata().is_ok_and(|blob| blob.len() == self.size);
        if let Some(digest) = self.digest.filter(is_stored) {
            let _ = std::fs::remove_file(&path);
            return Ok(digest.clone());
        }

        let (mut failures, mut furthest) = (0, 0);
        let digest = loop {
            let cause = match self.attempt(&mut partial, progress) {
                Ok(digest) => break digest,
                Err(Failure::Disk(cause)) => return Err(disk(&path)(cause)),
                Err(Failure::Lasting(cause)) => return Err(self.failed(cause)),
                Err(Failure::Passing(cause)) => cause,
            };
            let reached = partial.stream_position().map_err(disk(&path))?;
            failures = if reached > furthest { 1 } else { failures + 1 };
            furthest = furthest.max(reached);
            if failures == ATTEMPTS {
                return Err(self.failed(format!("{cause}; run the command again to resume")));
            }
            std::thread::sleep(FIRST_PAUSE * (1 << failures) / 2);
        };
        partial
            .sync_all()
            .and_then(|()| std::fs::rename(&path, store.blob_path(&digest)))
            .map_err(disk(&path))?;
        Ok(digest)
    }

    fn failed(&self, cause: String) -> StoreError {
        StoreError::Download { what: format!("{:?}", self.file), cause }
    }

    fn attempt(&self, partial: &mut File, progress: &mut dyn FnMut(Progress<'_>)) -> Result<Digest, Failure> {
        let mut completed = partial.seek(io::SeekFrom::End(0)).map_err(Failure::Disk)?;
        if completed < self.size {
            let request = (self.request)();
            let request =
                if completed > 0 { request.header(RANGE, format!("bytes={completed}-")) } else { request };
            let response = request.send().map_err(|error| Failure::Passing(causes(&error)))?;
            match response.status() {
                StatusCode::PARTIAL_CONTENT => {}
                StatusCode::OK => completed = restart(partial)?,
                status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                    return Err(Failure::Passing(refusal(status)));
                }
                status => return Err(Failure::Lasting(refusal(status))),
            }
            let (mut body, mut buffer) = (response.take(self.size - completed), vec![0; 1 << 18]);
            while completed < self.size {
                progress(Progress { file: self.file, completed, total: self.size });
                let count = body.read(&mut buffer).map_err(|error| Failure::Passing(causes(&error)))?;
                if count == 0 {
                    return Err(Failure::Passing(format!(
                        "the server sent {completed} of {} bytes",
                        self.size
                    )));
                }
                partial.write_all(&buffer[..count]).map_err(Failure::Disk)?;
                completed += count as u64;
            }
        }
        progress(Progress { file: self.file, completed, total: self.size });

        let digest = hash(partial).map_err(Failure::Disk)?;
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

fn hash(file: &mut File) -> io::Result<Digest> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 18]);
    file.rewind()?;
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(Digest::finish(hasher)),
            count => hasher.update(&buffer[..count]),
        }
    }
}

pub(super) fn refusal(status: StatusCode) -> String {
    let advice = match status.as_u16() {
        401 | 403 => "; check the name, and set HF_TOKEN if the repository is private or gated",
        404 => "; check the name",
        _ => "",
    };
    format!("the server answered {status}{advice}")
}

/// reqwest keeps the reason, such as a refused connection, at the end of a chain of errors.
pub(super) fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
