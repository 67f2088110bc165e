//! A template's output, which may not grow without bound.

use std::{fmt, io};

use crate::error::Error;

const LONGEST: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Capped {
    pub text: String,
    is_full: bool,
}

impl Capped {
    /// Templates report a refused write as a failure of their own, without its cause.
    pub(super) fn explain(&self, failure: Error) -> Error {
        if self.is_full { Error::Template(format!("it wrote over {LONGEST} bytes")) } else { failure }
    }
}

impl fmt::Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.is_full = self.text.len() + text.len() > LONGEST;
        if self.is_full { Err(fmt::Error) } else { self.text.write_str(text) }
    }
}

impl io::Write for Capped {
    /// Each write is a whole string.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        fmt::Write::write_str(self, &String::from_utf8_lossy(bytes))
            .map(|()| bytes.len())
            .map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
