//! Runs the steps of one sequence, with no scheduler and no recovery.

use std::sync::{Arc, Mutex, PoisonError};

use crate::device::{Policy, Runner};
use crate::error::{Error, Result};
use crate::graph::{Batch, Prediction, Readback};
use crate::model::job_for;
use crate::{DeviceStatus, LoadOptions, Source};

pub(super) struct Stepper {
    pub runner: Runner,
    pub context: usize,
    pages: Vec<u32>,
    status: Arc<Mutex<DeviceStatus>>,
}

impl Stepper {
    pub(super) fn new(source: Source, options: &LoadOptions) -> Result<Self> {
        let (job, status) = (job_for(source, options)?, Arc::default());
        let (pages, context) = (Vec::from_iter(0..job.pages() as u32), job.context);
        let mut runner = Runner::new(job, Policy::new(&options.device)?, Arc::clone(&status));
        runner.wake()?;
        Ok(Self { runner, context, pages, status })
    }

    /// It predicts after each of its last `outputs` tokens.
    pub(super) fn batch(&self, ids: &[u32], start: usize, outputs: usize, readback: Readback) -> Batch {
        let mut batch = Batch::default();
        batch.push_run(ids, start, &self.pages);
        batch.push_outputs(outputs, readback);
        batch
    }

    pub(super) fn step(&mut self, batch: Batch) -> Result<Vec<Prediction>> {
        let predictions = self.runner.step(batch)?;
        predictions.ok_or_else(|| Error::Device { causes: self.status().last_fault.into_iter().collect() })
    }

    pub(super) fn status(&self) -> DeviceStatus {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
