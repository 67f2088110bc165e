//! How far a load has come, and whether anyone still waits for it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use keel_core::{Fault, FaultKind};

/// How far a load has come. A draft model, or a fall back to another device, goes through the last stages again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadProgress {
    /// What is being done.
    pub stage: LoadStage,
    /// How much of that is done, in the stage's own unit.
    pub done: u64,
    /// How much there is, if that is known. `done` never passes it.
    pub total: Option<u64>,
}

/// The stages of a load, in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadStage {
    /// Bytes are taken from a reader.
    Reading,
    /// The files are checked, and the devices are listed. Bytes are counted if the weights have yet to be searched for damage.
    #[default]
    Opening,
    /// Kernels are chosen. They are tested and timed on the first load with each driver.
    Probing,
    /// Bytes of weights go to the GPUs.
    Uploading,
}

#[derive(Default)]
pub(crate) struct Meter {
    progress: Mutex<LoadProgress>,
    is_cancelled: AtomicBool,
}

impl Meter {
    pub(crate) fn progress(&self) -> MutexGuard<'_, LoadProgress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn begin(&self, stage: LoadStage, total: Option<u64>) {
        *self.progress() = LoadProgress { stage, done: 0, total };
    }

    /// An error ends the stage. In another stage it does nothing, since a probe that fails would be held against its kernel.
    pub(crate) fn add(&self, stage: LoadStage, amount: usize) -> Result<(), Fault> {
        let mut progress = self.progress();
        if progress.stage != stage {
            return Ok(());
        }
        progress.done = (progress.done + amount as u64).min(progress.total.unwrap_or(u64::MAX));
        if self.is_cancelled() {
            Err(Fault::new(FaultKind::Permanent, "the load was cancelled"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }
}
