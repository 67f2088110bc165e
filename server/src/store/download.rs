//! Fetches one file into the store: resumed if it was begun, and verified before it gets its name.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::num::NonZeroU64;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use keel_engine::tools::has_header;
use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::{HeaderMap, RANGE};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};

use super::ranges::{self, Piece, Ranges};
use super::remote::Remote;
use super::retry::{self, Failure};
use super::room::Room;
use super::throttle::Throttle;
use super::write::create_parent;
use super::{Digest, Progress, Report, Store, StoreError, disk, partial};

const REPORT_INTERVAL: Duration = Duration::from_millis(60);
/// A file's first bytes are fetched up to each of these in turn, until they hold its header.
const HEADER_BYTES: [u64; 6] = [1 << 20, 4 << 20, 8 << 20, 16 << 20, 64 << 20, 256 << 20];
/// After this many failures on several connections, a file goes on with one.
const MAX_PARALLEL_FAILURES: u32 = 2;

/// A hub or a registry.
pub(super) trait Origin {
    fn get(&self, path: &str, headers: HeaderMap) -> Result<Response, String>;

    /// With any token that it has asked for so far.
    fn remote(&self) -> Remote;
}

pub(super) struct Download<'a> {
    pub origin: &'a dyn Origin,
    pub path: String,
    pub label: String,
    pub size: u64,
    pub digest: Option<Digest>,
    /// Git's hash of the file, which Hugging Face lists in place of a digest for files outside LFS.
    pub git_oid: Option<[u8; 20]>,
    /// Names these exact contents, so that only their own partial file is resumed.
    pub identity: Digest,
    /// Files that may hold these contents already.
    pub copies: Vec<PathBuf>,
    pub rate: Option<NonZeroU64>,
}

/// How far a download has come.
pub(super) enum Fetched {
    Whole(Digest),
    /// Its partial file holds at least its header.
    Header,
}

impl Download<'_> {
    pub(super) fn partial(&self, store: &Store) -> PathBuf {
        store.own.blob(&self.identity).with_extension("partial")
    }

    /// Stops after the header of a large file of weights. The rest is later added to that.
    pub(super) fn begin(&self, store: &Store, report: Report<'_>) -> Result<Fetched, StoreError> {
        self.fetch(store, &HEADER_BYTES, report)
    }

    pub(super) fn run(&self, store: &Store, report: Report<'_>) -> Result<Digest, StoreError> {
        match self.fetch(store, &[], report)? {
            Fetched::Whole(digest) => Ok(digest),
            Fetched::Header => Err(StoreError::Interrupted),
        }
    }

    /// It may end at any of `stops`.
    fn fetch(&self, store: &Store, stops: &[u64], report: Report<'_>) -> Result<Fetched, StoreError> {
        let path = self.partial(store);
        let mut room = Room::new(create_parent(&path)?);
        let mut file = partial::lock(&path).map_err(disk(&path))?;
        if let Some(digest) = self.already_had(store, report)? {
            let _ = std::fs::remove_file(&path);
            return report(self.progress(self.size)).map(|()| Fetched::Whole(digest));
        }
        let parallel_failures = Cell::new(0);
        let fetched = retry::with_backoff(&format!("{:?}", self.label), report, |report| {
            let mut transfer = Transfer {
                file: &mut file,
                path: &path,
                room: &mut room,
                parallel_failures: &parallel_failures,
            };
            let mut attempt = || {
                for &stop in stops.iter().filter(|stop| **stop < self.size) {
                    self.transfer(&mut transfer, stop, report)?;
                    if has_header(&path) {
                        return Ok(Fetched::Header);
                    }
                }
                self.transfer(&mut transfer, self.size, report)?;
                self.verify(transfer.file, &path).map(Fetched::Whole)
            };
            attempt().map_err(|failure| match failure {
                Failure::Transient { cause, wait, .. } => Failure::Transient {
                    cause: format!("{cause}; run the command again to resume"),
                    wait,
                    offset: file.stream_position().unwrap_or(0),
                },
                other => other,
            })
        })?;
        if let Fetched::Whole(digest) = &fetched {
            file.sync_all()
                .and_then(|()| std::fs::rename(&path, store.own.blob(digest)))
                .map_err(disk(&path))?;
            store.own.unnamed(digest).vouch(&file);
        }
        Ok(fetched)
    }

    fn progress(&self, completed: u64) -> Progress {
        let digest = self.digest.as_ref().unwrap_or(&self.identity);
        Progress::bytes(format!("pulling {}", self.label), digest, completed, self.size)
    }

    /// Takes the file from a store, or from one of its copies that has the right hash.
    fn already_had(&self, store: &Store, report: Report<'_>) -> Result<Option<Digest>, StoreError> {
        let is_stored = |digest: &&Digest| {
            store.has_blob(digest) && store.adopt(digest).is_ok_and(|size| size == self.size)
        };
        if let Some(digest) = self.digest.as_ref().filter(is_stored) {
            return Ok(Some(digest.clone()));
        }
        let can_be_checked = self.digest.is_some() || self.git_oid.is_some();
        let is_likely = |path: &PathBuf| {
            can_be_checked && path.metadata().is_ok_and(|it| it.is_file() && it.len() == self.size)
        };
        for path in self.copies.iter().filter_map(|path| path.canonicalize().ok()).filter(is_likely) {
            report(Progress::status(format!("checking the copy of {} in Hugging Face's cache", self.label)))?;
            let Ok(mut file) = File::open(&path) else { continue };
            if let Ok(Ok(digest)) = self.hash(&mut file) {
                let _ = std::fs::remove_file(store.own.blob(&digest));
                return store.link_or_copy(&path, &digest).map(|_| Some(digest));
            }
        }
        Ok(None)
    }

    /// Adds to the partial file until it has `goal` bytes.
    fn transfer(
        &self,
        transfer: &mut Transfer<'_, '_>,
        goal: u64,
        report: Report<'_>,
    ) -> Result<(), Failure> {
        let Transfer { file, path, room, parallel_failures } = transfer;
        let mut completed = file.seek(io::SeekFrom::End(0)).map_err(disk(path))?;
        if completed < goal {
            room.check(self.size - completed)?;
            let response = self.request(completed..goal)?;
            if response.status() == StatusCode::OK {
                partial::clear(file).map_err(disk(path))?;
                completed = 0;
            }
            let mut throttle = Throttle::start(self.rate);
            let is_parallel = self.rate.is_none()
                && parallel_failures.get() < MAX_PARALLEL_FAILURES
                && ranges::are_worthwhile(&response, &(completed..goal));
            let pieces: Box<dyn Iterator<Item = Piece>> = match is_parallel {
                true => Box::new(Ranges::start(self.origin.remote(), response, completed..goal)),
                false => Box::new(ranges::pieces_of(response, goal - completed, throttle.read_size())),
            };
            report(self.progress(completed))?;
            let mut reported = Instant::now();
            for piece in pieces {
                let piece = piece
                    .inspect_err(|_| parallel_failures.update(|count| count + u32::from(is_parallel)))?;
                room.take(piece.len())?;
                file.write_all(&piece).map_err(disk(path))?;
                completed += piece.len() as u64;
                throttle.pace(piece.len() as u64);
                if reported.elapsed() >= REPORT_INTERVAL {
                    report(self.progress(completed))?;
                    reported = Instant::now();
                }
            }
        }
        Ok(report(self.progress(completed))?)
    }

    /// The response begins with those bytes, or else with the file's first.
    fn request(&self, wanted: Range<u64>) -> Result<Response, Failure> {
        let headers = match wanted {
            Range { start: 0, end } if end == self.size => HeaderMap::new(),
            Range { start, end } if end == self.size => {
                format!("bytes={start}-").parse().map(|value| (RANGE, value)).into_iter().collect()
            }
            _ => ranges::header(&wanted),
        };
        let response = self.origin.get(&self.path, headers).map_err(Failure::transient)?;
        match response.status() {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => Ok(response),
            _ => Err(Failure::of(&response)),
        }
    }

    /// Empties a file that is not the one that was listed.
    fn verify(&self, file: &mut File, path: &Path) -> Result<Digest, Failure> {
        self.hash(file).map_err(disk(path))?.or_else(|unmatched| {
            partial::clear(file).map_err(disk(path))?;
            Err(Failure::transient(format!("what arrived does not match its {unmatched}")))
        })
    }

    /// Its digest, or else the name of the hash that it does not match.
    fn hash(&self, file: &mut File) -> io::Result<Result<Digest, &'static str>> {
        let size = file.metadata()?.len();
        let mut git = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        git.update(format!("blob {size}\0").as_bytes());
        let each = |bytes: &[u8]| {
            self.git_oid.inspect(|_| git.update(bytes));
            Ok(())
        };
        let digest = file.rewind().and_then(|()| Digest::of_stream(&*file, each))?;
        Ok(if size != self.size || self.digest.as_ref().is_some_and(|expected| *expected != digest) {
            Err("SHA-256")
        } else if self.git_oid.is_some_and(|expected| expected != git.finish().as_ref()) {
            Err("Git hash")
        } else {
            Ok(digest)
        })
    }
}

/// Where one download's bytes go.
struct Transfer<'a, 'folder> {
    file: &'a mut File,
    path: &'a Path,
    room: &'a mut Room<'folder>,
    parallel_failures: &'a Cell<u32>,
}
