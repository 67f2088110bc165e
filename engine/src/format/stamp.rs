//! Tells that a file has changed, without reading it.

use std::fs::Metadata;
use std::io;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// A file's size, times and identity. Writing to the file or replacing it gives another stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    size: u64,
    /// Nanoseconds since 1970.
    modified: i128,
    /// Unix's `ctime`, which `cp -p` cannot set back. Zero elsewhere.
    changed: i128,
    /// The inode on Unix, and the time of creation elsewhere.
    identity: i128,
}

impl Stamp {
    /// The stamp of the file that `path` leads to.
    pub fn at(path: &Path) -> io::Result<Self> {
        path.metadata().map(|metadata| Self::of(&metadata))
    }

    /// The stamp of the file that `metadata` describes.
    pub fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let (changed, identity) = {
            use std::os::unix::fs::MetadataExt;
            let changed = i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec());
            (changed, metadata.ino().into())
        };
        #[cfg(not(unix))]
        let (changed, identity) = (0, metadata.created().map_or(0, nanoseconds));
        Self { size: metadata.len(), modified: metadata.modified().map_or(0, nanoseconds), changed, identity }
    }

    /// Whether they differ at most as a new link, name, owner or mode would make them.
    pub(super) fn resembles(self, other: Self) -> bool {
        Self { changed: other.changed, ..self } == other
    }

    pub(super) fn all_resemble(some: &[Self], others: &[Self]) -> bool {
        some.len() == others.len() && some.iter().zip(others).all(|(one, other)| one.resembles(*other))
    }
}

fn nanoseconds(time: SystemTime) -> i128 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(since) => since.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    }
}
