//! Runs the steps of one sequence, with no scheduler and no recovery.

use std::sync::Arc;

use keel_core::{Batch, Fault, PerGroup, Prediction, Readback};
use keel_shaders::layout::PAGE_TOKENS;
use pollster::block_on;

use crate::device::{Policy, Runner};
use crate::error::{Error, Result};
use crate::generate::Work;
use crate::graph::StepTimes;
use crate::model::job_for;
use crate::{DeviceStatus, LoadOptions, Source};

pub(super) struct Stepper {
    runner: Runner<Work>,
    pub context: usize,
    /// The most tokens in a step.
    pub chunk: usize,
    pages: Vec<PerGroup<u32>>,
}

impl Stepper {
    pub(super) fn new(source: Source, options: &LoadOptions) -> Result<Self> {
        let job = job_for(source, options)?;
        let context = job.min_context;
        let mut runner = Runner::new(job, Policy::new(&options.device)?, Arc::default());
        block_on(runner.settle())?;
        super::honesty::require_sound_run(options, &runner.status())?;
        // A group that has fewer pages than the context uses them round and round.
        let row = |page: usize| PerGroup::from_fn(|group| (page % runner.limits.pages[group].max(1)) as u32);
        let pages = (0..context.div_ceil(PAGE_TOKENS)).map(row).collect();
        Ok(Self { chunk: runner.limits.budget.prefill, runner, context, pages })
    }

    /// It predicts after each of its last `outputs` tokens.
    pub(super) fn batch(&self, ids: &[u32], start: usize, outputs: usize, readback: Readback) -> Batch {
        let mut batch = Batch::default();
        batch.push_run(ids, start, &self.pages);
        batch.push_outputs(outputs, readback);
        batch
    }

    pub(super) fn step(&mut self, batch: Batch) -> Result<Vec<Prediction>> {
        block_on(self.runner.step(vec![batch]))
            .map(|outcome| outcome.predictions)
            .map_err(|fault| self.failure(&fault))
    }

    pub(super) fn time(&mut self, batch: Batch) -> Result<StepTimes> {
        block_on(self.runner.time(batch)).map_err(|fault| self.failure(&fault))
    }

    pub(super) fn status(&self) -> DeviceStatus {
        self.runner.status().clone()
    }

    fn failure(&self, fault: &Fault) -> Error {
        Error::Device { causes: vec![format!("{}: {fault}", self.status())] }
    }
}
