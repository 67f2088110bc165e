//! What hashing found of each blob, and the stamp that the blob had then. Losing a record costs only another hash.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use keel_engine::tools::Stamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::json::to_json;
use super::manifest::Digest;

const PROGRESS: &str = "progress";

#[derive(Debug, Default)]
pub(super) struct Records {
    pub folder: PathBuf,
    /// Those that a read-only store would not take.
    unwritten: Mutex<HashMap<Digest, Verdict>>,
    turns: Mutex<HashMap<Digest, Arc<Mutex<()>>>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Verdict {
    stamp: Stamp,
    is_sound: bool,
}

/// A hash that was broken off.
#[derive(Serialize, Deserialize)]
pub(super) struct Midway {
    pub stamp: Stamp,
    pub offset: u64,
    pub state: Vec<u8>,
}

impl Records {
    pub(super) fn in_folder(folder: PathBuf) -> Arc<Self> {
        Arc::new(Self { folder, ..Self::default() })
    }

    /// None if the blob was not hashed while it had this stamp.
    pub(super) fn is_sound(&self, digest: &Digest, stamp: Stamp) -> Option<bool> {
        let is_current = |verdict: &Verdict| verdict.stamp == stamp;
        let unwritten = self.unwritten.lock().unwrap_or_else(PoisonError::into_inner).get(digest).copied();
        let verdict = unwritten.filter(is_current).or_else(|| self.read(digest, "").filter(is_current));
        verdict.map(|verdict| verdict.is_sound)
    }

    pub(super) fn note(&self, digest: &Digest, stamp: Stamp, is_sound: bool) {
        let verdict = Verdict { stamp, is_sound };
        let written = self.write(digest, "", &verdict);
        let _ = std::fs::remove_file(self.path(digest, PROGRESS));
        let mut unwritten = self.unwritten.lock().unwrap_or_else(PoisonError::into_inner);
        match written {
            Ok(()) => unwritten.remove(digest),
            Err(_) => unwritten.insert(digest.clone(), verdict),
        };
    }

    pub(super) fn midway(&self, digest: &Digest, stamp: Stamp) -> Option<Midway> {
        self.read::<Midway>(digest, PROGRESS).filter(|midway| midway.stamp == stamp)
    }

    pub(super) fn note_midway(&self, digest: &Digest, midway: &Midway) {
        let _ = self.write(digest, PROGRESS, midway);
    }

    /// The lock that lets many requests share one hash of a blob.
    pub(super) fn turn(&self, digest: &Digest) -> Arc<Mutex<()>> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(turns.entry(digest.clone()).or_default())
    }

    fn path(&self, digest: &Digest, extension: &str) -> PathBuf {
        self.folder.join(digest.hex()).with_extension(extension)
    }

    fn read<T: DeserializeOwned>(&self, digest: &Digest, extension: &str) -> Option<T> {
        serde_json::from_slice(&std::fs::read(self.path(digest, extension)).ok()?).ok()
    }

    fn write(&self, digest: &Digest, extension: &str, record: &impl Serialize) -> io::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        let mut file =
            tempfile::Builder::new().make_in(&self.folder, |path| std::fs::File::create_new(path))?;
        file.write_all(&to_json(record))?;
        std::fs::rename(&file, self.path(digest, extension))
    }
}
