//! A file that is neither mapped nor held, and is read a piece at a time.

use std::io;
use std::sync::OnceLock;

use crate::error::{Problem, ProblemKind};

/// A file that can be read anywhere, such as an entry of an archive or a browser's `Blob`. Its bytes must not change.
pub trait ReadAt: Send + Sync + 'static {
    /// In bytes.
    fn length(&self) -> u64;

    /// Fills `buffer` from `offset` on. Nothing past the end is asked for.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// A text that no file with other bytes has, such as a digest. Without one, every load reads the file once more,
    /// to search it for the zeros of an unfinished download.
    fn identity(&self) -> Option<String> {
        None
    }
}

pub(crate) struct Reader {
    file: Box<dyn ReadAt>,
    pub length: u64,
    failure: OnceLock<String>,
}

impl Reader {
    pub(super) fn new(file: impl ReadAt) -> Self {
        Self { length: file.length(), file: Box::new(file), failure: OnceLock::new() }
    }

    /// Zeros once a read has failed. A `Watch` throws away whatever was made of those.
    pub(super) fn read(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        if length > 0
            && self.failure.get().is_none()
            && let Err(error) = self.file.read_at(offset, &mut bytes)
        {
            self.failure.get_or_init(|| error.to_string());
            bytes.fill(0);
        }
        bytes
    }

    /// For a file whose format is not read in pieces.
    pub(super) fn whole(&self) -> Result<Vec<u8>, Problem> {
        let length = usize::try_from(self.length)
            .ok()
            .filter(|length| Vec::<u8>::new().try_reserve_exact(*length).is_ok());
        let cause = || format!("there is no memory for a file of {}", bytesize::ByteSize(self.length));
        let remedy = "convert the model to GGUF, which is read in pieces";
        Ok(self.read(0, length.ok_or_else(|| Problem::new(ProblemKind::Unreadable, cause(), remedy))?))
    }

    pub(super) fn identity(&self) -> Option<String> {
        self.file.identity()
    }

    pub(super) fn failure(&self) -> Option<Problem> {
        let cause = format!("reading it failed: {}", self.failure.get()?);
        Some(Problem::new(
            ProblemKind::Unreadable,
            cause,
            "check that it is still there, and open and load it again",
        ))
    }
}
