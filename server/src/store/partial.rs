//! The file that a download or an upload is written to until it is verified. Its writer holds its lock.

use std::fs::{File, Metadata};
use std::io::{self, Seek};
use std::path::Path;

pub(super) const UPLOAD_PREFIX: &str = ".tmp-upload-";

/// Opens the file, waiting for any other process that is writing it.
pub(super) fn lock(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.lock()?;
        // If that process finished, what is open here has become a blob.
        if is_at(&file, path)? {
            return Ok(file);
        }
    }
}

/// Removes the file if nobody is writing it, and it `is_unwanted`.
pub(super) fn remove_if_abandoned(path: &Path, is_unwanted: impl FnOnce(&Metadata) -> bool) {
    let Ok(file) = File::options().read(true).write(true).open(path) else { return };
    let is_abandoned = file.try_lock().is_ok() && is_at(&file, path).unwrap_or(false);
    if is_abandoned && file.metadata().is_ok_and(|metadata| is_unwanted(&metadata)) {
        let _ = std::fs::remove_file(path);
    }
}

pub(super) fn clear(file: &mut File) -> io::Result<()> {
    file.set_len(0).and_then(|()| file.rewind())
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    Ok(same_file::Handle::from_path(path).ok() == Some(same_file::Handle::from_file(file.try_clone()?)?))
}
