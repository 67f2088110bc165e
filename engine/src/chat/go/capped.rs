//! A template's output, which may not grow without bound.

use std::fmt;

use crate::error::Error;

const MAX_LENGTH: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Capped {
    pub text: String,
    is_full: bool,
}

impl Capped {
    /// Templates report a refused write as a failure of their own, without its cause.
    pub(super) fn explain(&self, failure: Error) -> Error {
        if self.is_full { Error::Template(format!("it wrote over {MAX_LENGTH} bytes")) } else { failure }
    }
}

impl fmt::Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.is_full = self.text.len() + text.len() > MAX_LENGTH;
        if self.is_full { Err(fmt::Error) } else { self.text.write_str(text) }
    }
}
