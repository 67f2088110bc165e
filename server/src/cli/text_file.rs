//! Reads a text file that a flag names, however its editor saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{Failure, cannot};

const MAX_BYTES: u64 = 32 << 20;

/// Its line endings become `\n`.
pub(super) fn read(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(cannot(format!("read {}", path.display())))? as u64 > MAX_BYTES {
        return Err(Failure::Other(format!(
            "{} has over {MAX_BYTES} bytes; give a shorter file",
            path.display()
        )));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(Failure::Other(format!("{} is not UTF-8 text; save it as that", path.display())));
    }
    Ok(text.replace("\r\n", "\n"))
}
