//! The file that a download is written to until it is verified.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

/// Opens the file, waiting for any other process that is writing it.
pub(super) fn lock(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.lock()?;
        // If that process finished, what is open here has become a blob.
        if same_file::Handle::from_path(path).ok() == Some(same_file::Handle::from_file(file.try_clone()?)?) {
            return Ok(file);
        }
    }
}

pub(super) fn clear(file: &mut File) -> io::Result<()> {
    file.set_len(0).and_then(|()| file.rewind())
}
