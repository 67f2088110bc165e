//! What a worker can tell its supervisor in the middle of a call.

use crate::graph::{Announce, Heartbeat};

pub(super) struct Signals {
    pub heartbeat: Heartbeat,
    pub announce: Announce,
}
