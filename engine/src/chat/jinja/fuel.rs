//! Charges work on bytes to MiniJinja's fuel.

use minijinja::{Error, State};

/// MiniJinja charges one step for this many bytes.
pub(super) const BYTES_A_STEP: usize = 64;

/// Pays for making or reading so many bytes.
pub(super) fn spend(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel((bytes / BYTES_A_STEP) as u64)
}
