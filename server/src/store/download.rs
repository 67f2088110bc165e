//! Fetches one file into the store: resumed if it was begun, and verified before it gets its name.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::{HeaderMap, RANGE};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};

use super::remote::refusal;
use super::retry::{self, Attempt};
use super::room::Room;
use super::throttle::Throttle;
use super::write::create_parent;
use super::{Digest, Progress, Report, Store, StoreError, disk, partial};
use crate::http::causes;

const REPORT_INTERVAL: Duration = Duration::from_millis(60);

pub(super) struct Download<'a> {
    pub label: &'a str,
    pub size: u64,
    pub digest: Option<&'a Digest>,
    /// Git's hash of the file, which Hugging Face lists in place of a digest for files outside LFS.
    pub git_oid: Option<[u8; 20]>,
    /// Names these exact contents, so that only their own partial file is resumed.
    pub identity: &'a str,
    pub rate: Option<NonZeroU64>,
    pub request: &'a dyn Fn(HeaderMap) -> Result<Response, String>,
}

enum Failure {
    Transient(String),
    Permanent(String),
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
        let mut room = Room::new(create_parent(&path)?);
        let mut file = partial::lock(&path).map_err(disk(&path))?;
        if let Some(digest) = self.digest.filter(|digest| {
            store.has_blob(digest) && store.adopt(digest).is_ok_and(|size| size == self.size)
        }) {
            let _ = std::fs::remove_file(&path);
            return progress(self.size).map(|()| digest.clone());
        }

        let digest = retry::with_backoff(|| {
            Attempt::Final(match self.attempt(&mut file, &mut room, progress) {
                Ok(digest) => Ok(digest),
                Err(Failure::Disk(cause)) => Err(disk(&path)(cause)),
                Err(Failure::Stopped(error)) => Err(error),
                Err(Failure::Permanent(cause)) => Err(self.failed(cause)),
                Err(Failure::Transient(cause)) => match file.stream_position() {
                    Ok(offset) => {
                        let error = self.failed(format!("{cause}; run the command again to resume"));
                        return Attempt::Transient { outcome: Err(error), offset };
                    }
                    Err(cause) => Err(disk(&path)(cause)),
                },
            })
        })?;
        file.sync_all()
            .and_then(|()| std::fs::rename(&path, store.own.blob(&digest)))
            .map_err(disk(&path))?;
        store.own.unnamed(&digest).vouch(&file);
        Ok(digest)
    }

    fn failed(&self, cause: String) -> StoreError {
        StoreError::Download { what: format!("{:?}", self.label), cause }
    }

    fn attempt(
        &self,
        file: &mut File,
        room: &mut Room<'_>,
        progress: &mut dyn FnMut(u64) -> Result<(), StoreError>,
    ) -> Result<Digest, Failure> {
        let mut completed = file.seek(io::SeekFrom::End(0)).map_err(Failure::Disk)?;
        if completed < self.size {
            room.check(self.size - completed).map_err(Failure::Stopped)?;
            let range = format!("bytes={completed}-").parse().ok().filter(|_| completed > 0);
            let response = (self.request)(range.map(|range| (RANGE, range)).into_iter().collect());
            let response = response.map_err(Failure::Transient)?;
            match response.status() {
                StatusCode::PARTIAL_CONTENT => {}
                StatusCode::OK => {
                    partial::clear(file).map_err(Failure::Disk)?;
                    completed = 0;
                }
                status if retry::is_transient(status) => return Err(Failure::Transient(refusal(status))),
                status => return Err(Failure::Permanent(refusal(status))),
            }
            let mut body = response.take(self.size - completed);
            let mut throttle = Throttle::start(self.rate);
            let mut buffer = vec![0; throttle.read_size()];
            let mut reported = None::<Instant>;
            while completed < self.size {
                if reported.is_none_or(|time| time.elapsed() >= REPORT_INTERVAL) {
                    progress(completed).map_err(Failure::Stopped)?;
                    reported = Some(Instant::now());
                }
                let count = body.read(&mut buffer).map_err(|error| Failure::Transient(causes(&error)))?;
                if count == 0 {
                    return Err(Failure::Transient(format!(
                        "the server sent {completed} of {} bytes",
                        self.size
                    )));
                }
                room.take(count).map_err(Failure::Stopped)?;
                file.write_all(&buffer[..count]).map_err(Failure::Disk)?;
                completed += count as u64;
                throttle.pace(count as u64);
            }
        }
        progress(completed).map_err(Failure::Stopped)?;

        self.verify(file, completed)
    }

    /// Empties a file that is not the one that was listed.
    fn verify(&self, file: &mut File, size: u64) -> Result<Digest, Failure> {
        let mut git = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        git.update(format!("blob {size}\0").as_bytes());
        let each = |bytes: &[u8]| {
            self.git_oid.inspect(|_| git.update(bytes));
            Ok(())
        };
        let digest = file.rewind().and_then(|()| Digest::of_stream(&*file, each)).map_err(Failure::Disk)?;
        let unmatched = if size != self.size || self.digest.is_some_and(|expected| *expected != digest) {
            "SHA-256"
        } else if self.git_oid.is_some_and(|expected| expected != git.finish().as_ref()) {
            "Git hash"
        } else {
            return Ok(digest);
        };
        partial::clear(file).map_err(Failure::Disk)?;
        Err(Failure::Transient(format!("what arrived does not match its {unmatched}")))
    }
}
