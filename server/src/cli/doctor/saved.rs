//! Reads the text files that users keep for `keel doctor`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::cli::{Failure, cannot};

const MAX_BYTES: u64 = 32 << 20;

/// PowerShell's `>` saves UTF-16, which a byte-order mark tells.
pub(super) fn text(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(cannot(format!("read {}", path.display())))? as u64 > MAX_BYTES {
        return Err(Failure::Other(format!(
            "{} has over {MAX_BYTES} bytes, so it is not for `keel doctor`",
            path.display()
        )));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}
