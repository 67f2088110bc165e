//! Ends a model whose files can no longer be trusted.

use std::sync::{Arc, OnceLock};

use crate::error::Error;

/// Stops a model for good, without keeping it loaded. Clones stop the same one.
#[derive(Clone, Debug, Default)]
pub struct Halt(Arc<OnceLock<Error>>);

impl Halt {
    /// Every request of the model ends with `cause`, those in flight within a step. The first cause stands.
    pub fn trigger(&self, cause: Error) {
        let line = cause.to_string();
        if self.0.set(cause).is_ok() {
            log::warn!("the model is stopped: {line}");
        }
    }

    /// Why the model was stopped, if it was.
    pub fn cause(&self) -> Option<&Error> {
        self.0.get()
    }
}
