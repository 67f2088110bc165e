//! A cheaply cloned view of a mapped file, of a buffer, or of a reader's file.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use super::reader::Reader;
use super::truncation;
use crate::error::{Problem, ProblemKind};

#[derive(Clone)]
pub(crate) struct Bytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
    /// Where a reader has them. Each view then reads only its own bytes, and holds them only while it lives.
    origin: Option<(Arc<Reader>, u64)>,
}

impl Bytes {
    pub(crate) fn map(path: &Path) -> Result<Self, Problem> {
        // Checked first, because opening a named pipe would block.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(unreadable(io::Error::other("it is not a regular file")));
        }
        let file = File::open(path).map_err(unreadable)?;
        // SAFETY: the map is only read. No program can portably keep others from rewriting the file, so
        // a `Watch` throws away whatever was made of one that changed.
        let map = unsafe { memmap2::Mmap::map(&file) }.map_err(unreadable)?;
        truncation::cover(&map);
        Ok(Self::of(map))
    }

    pub(super) fn of(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..owner.as_ref().len(), owner: Arc::new(owner), origin: None }
    }

    /// They are made when they are first read, which only the device that runs them does.
    pub(super) fn deferred(length: usize, make: impl FnOnce() -> Vec<u8> + Send + 'static) -> Self {
        struct Deferred<F>(LazyLock<Vec<u8>, F>);
        impl<F: FnOnce() -> Vec<u8>> AsRef<[u8]> for Deferred<F> {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        Self { range: 0..length, owner: Arc::new(Deferred(LazyLock::new(make))), origin: None }
    }

    pub(super) fn in_reader(reader: &Arc<Reader>, offset: u64, length: usize) -> Self {
        let own = Arc::clone(reader);
        Self {
            origin: Some((Arc::clone(reader), offset)),
            ..Self::deferred(length, move || own.read(offset, length))
        }
    }

    /// Orders the views of one file as they lie in it.
    pub(super) fn place(&self) -> (usize, u64) {
        match &self.origin {
            Some((reader, offset)) => (Arc::as_ptr(reader).addr(), *offset),
            None => (self.as_ptr().addr(), 0),
        }
    }

    /// Views of this many bytes each, for going through more than may be held at once.
    pub(super) fn pieces(&self, bytes: usize) -> impl Iterator<Item = Self> {
        (0..self.len())
            .step_by(bytes)
            .map(move |start| self.slice(start..start + bytes.min(self.len() - start)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// It reads nothing.
    pub(crate) fn len(&self) -> usize {
        self.range.len()
    }

    /// The part at `range`, which must lie inside this view.
    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len());
        if let Some((reader, offset)) = &self.origin {
            return Self::in_reader(reader, offset + range.start as u64, range.len());
        }
        let start = self.range.start;
        Self { owner: Arc::clone(&self.owner), range: start + range.start..start + range.end, origin: None }
    }
}

pub(crate) fn unreadable(error: io::Error) -> Problem {
    match error.kind() {
        io::ErrorKind::NotFound => {
            Problem::new(ProblemKind::Unreadable, "no such file or folder", "check the path")
        }
        _ => Problem::new(ProblemKind::Unreadable, error.to_string(), "check the path and its permissions"),
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(buffer: Vec<u8>) -> Self {
        Self::of(buffer)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}
