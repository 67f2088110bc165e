//! Writes GGUF version 3, a tensor at a time, and gives the file its name only once it is whole.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::constants::{DEFAULT_ALIGNMENT, MAGIC, TYPE_NAMES};
use super::value::{Keys, put_string};
use crate::format::Format;

const VERSION: u32 = 3;

/// What the header says of a tensor.
#[derive(Clone, Debug)]
pub(crate) struct Planned {
    pub name: String,
    /// Outermost dimension first.
    pub shape: Vec<usize>,
    pub format: Format,
}

impl Planned {
    pub(crate) fn bytes(&self) -> u64 {
        self.format.bytes_for(self.shape.iter().product()) as u64
    }
}

/// Takes the tensors' bytes in the order they were planned, in pieces of any size. Dropped before
/// [`Writer::finish`], it leaves nothing behind.
pub(crate) struct Writer {
    file: BufWriter<NamedTempFile>,
    path: PathBuf,
    may_replace: bool,
    /// The bytes that each tensor still lacks, last first.
    lacking: Vec<u64>,
}

impl Writer {
    pub(crate) fn create(
        path: &Path,
        may_replace: bool,
        keys: &Keys,
        tensors: &[Planned],
    ) -> io::Result<Self> {
        if !may_replace && path.symlink_metadata().is_ok() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        // Renaming over a device or a pipe would replace it rather than write to it.
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it exists and is not a regular file"));
        }
        let whole = std::path::absolute(path)?;
        let mut builder = tempfile::Builder::new();
        // `File::create_new` makes it, so that other users can read it as far as the umask allows.
        let file = builder
            .prefix(".keel-")
            .suffix(".partial")
            .make_in(whole.parent().unwrap_or(&whole), |path| File::create_new(path))?;
        let lacking = tensors.iter().rev().map(Planned::bytes).filter(|bytes| *bytes > 0).collect();
        let mut writer = Self { file: BufWriter::new(file), path: whole, may_replace, lacking };
        writer.file.write_all(&header(keys, tensors))?;
        writer.align()?;
        Ok(writer)
    }

    pub(crate) fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let lacking =
                self.lacking.pop().ok_or_else(|| io::Error::other("more was written than planned"))?;
            let (part, rest) = bytes.split_at(lacking.min(bytes.len() as u64) as usize);
            self.file.write_all(part)?;
            match lacking - part.len() as u64 {
                0 => self.align()?,
                left => self.lacking.push(left),
            }
            bytes = rest;
        }
        Ok(())
    }

    /// Gives the file's size.
    pub(crate) fn finish(mut self) -> io::Result<u64> {
        if !self.lacking.is_empty() {
            return Err(io::Error::other("less was written than planned"));
        }
        let size = self.file.stream_position()?;
        let file = self.file.into_inner()?;
        file.as_file().sync_all()?;
        if self.may_replace { file.persist(&self.path) } else { file.persist_noclobber(&self.path) }?;
        Ok(size)
    }

    fn align(&mut self) -> io::Result<()> {
        let position = self.file.stream_position()?;
        let padding = position.next_multiple_of(DEFAULT_ALIGNMENT) - position;
        self.file.write_all(&[0; DEFAULT_ALIGNMENT as usize][..padding as usize])
    }
}

fn header(keys: &Keys, tensors: &[Planned]) -> Vec<u8> {
    // These describe the file that the keys came from.
    let is_layout = |key: &str| key == "general.alignment" || key.starts_with("split.");
    let mut keys: Vec<_> = keys.iter().filter(|(key, _)| !is_layout(key)).collect();
    // Some readers need the architecture before any key that is named after it.
    keys.sort_by_key(|(key, _)| (*key != "general.architecture", key.starts_with("tokenizer.")));

    let mut header = [MAGIC, &VERSION.to_le_bytes()].concat();
    header.extend((tensors.len() as u64).to_le_bytes());
    header.extend((keys.len() as u64).to_le_bytes());
    for (key, value) in keys {
        put_string(&mut header, key.as_bytes());
        value.put(&mut header);
    }
    let mut offset = 0u64;
    for tensor in tensors {
        put_string(&mut header, tensor.name.as_bytes());
        header.extend((tensor.shape.len() as u32).to_le_bytes());
        header.extend(tensor.shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
        let number = TYPE_NAMES.iter().position(|name| *name == tensor.format.spec().name);
        header.extend((number.expect("every format is one of GGML's") as u32).to_le_bytes());
        header.extend(offset.to_le_bytes());
        offset += tensor.bytes().next_multiple_of(DEFAULT_ALIGNMENT);
    }
    header
}
