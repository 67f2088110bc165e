//! A folder for random weights. Not in the system's folder for temporary files, which is often in memory.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

use super::{Failure, cannot};

const PREFIX: &str = "weights-";
/// Locked for as long as its folder is in use.
const LOCK: &str = "lock";

pub(super) struct Scratch {
    /// Closed first, since Windows removes no open file.
    _lock: File,
    folder: TempDir,
}

impl Scratch {
    /// First removes the gigabytes that any killed run left behind.
    pub(super) fn new() -> Result<Self, Failure> {
        let cache = crate::settings::home()?.join("cache");
        for entry in cache.read_dir().into_iter().flatten().flatten() {
            let is_free = || File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok());
            if entry.file_name().to_string_lossy().starts_with(PREFIX) && is_free() {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Self::inside(&cache).map_err(cannot(format!("make a folder in {}", cache.display())))
    }

    fn inside(cache: &Path) -> io::Result<Self> {
        fs::create_dir_all(cache)?;
        let folder = TempDir::with_prefix_in(PREFIX, cache)?;
        let lock = File::create(folder.path().join(LOCK))?;
        lock.lock().map(|()| Self { _lock: lock, folder })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}
