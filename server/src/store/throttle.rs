//! Holds a transfer to a number of bytes a second.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

const MAX_READ_BYTES: u64 = 1 << 18;

pub(super) struct Throttle {
    rate: Option<NonZeroU64>,
    started: Instant,
    transferred: u64,
}

impl Throttle {
    pub(super) fn start(rate: Option<NonZeroU64>) -> Self {
        Self { rate, started: Instant::now(), transferred: 0 }
    }

    /// A read takes at most a tenth of a second's bytes, so that a slow pull still shows progress and can be stopped.
    pub(super) fn read_size(&self) -> usize {
        self.rate.map_or(u64::MAX, |rate| rate.get().div_ceil(10)).min(MAX_READ_BYTES) as usize
    }

    /// Counts `bytes`, and sleeps until the rate allows them.
    pub(super) fn pace(&mut self, bytes: u64) {
        self.transferred += bytes;
        if let Some(rate) = self.rate {
            let due = Duration::from_secs_f64(self.transferred as f64 / rate.get() as f64);
            std::thread::sleep(due.saturating_sub(self.started.elapsed()));
        }
    }
}
