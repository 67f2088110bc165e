//! Times each kernel of one step of prefill and one of decode.

use serde::Serialize;

use crate::device::{Policy, Runner};
use crate::error::{Error, Result};
use crate::graph::{Batch, StepTimes, Wants};
use crate::model::job_for;
use crate::{LoadOptions, Source};

/// Where a model's time goes.
#[derive(Debug, Serialize)]
pub struct Profile {
    /// The first chunk of a prompt.
    pub prefill: StepTimes,
    /// One token, after the whole prompt.
    pub decode: StepTimes,
}

/// The prompt fills the context that `options` gives, but for one token.
pub fn profile(source: Source, options: &LoadOptions) -> Result<Profile> {
    let job = job_for(source, options)?;
    let (pages, prompt) = (Vec::from_iter(0..job.pages() as u32), job.context - 1);
    let mut runner = Runner::new(job, Policy::new(&options.device)?, Default::default());
    runner.wake()?;
    let batch = |start: usize, count: usize| {
        let mut batch = Batch::default();
        batch.push_run(&vec![0; count], start, &pages);
        batch.push_outputs(1, Wants::Best);
        batch
    };
    let chunk = runner.appetite(false).prefill.min(prompt);
    for start in (0..prompt).step_by(chunk) {
        let interrupted = || Error::Device { causes: vec!["the device failed during the profile".into()] };
        runner.step(batch(start, chunk.min(prompt - start)))?.ok_or_else(interrupted)?;
    }
    // The second time, drivers that compile on first use have done so.
    let mut time = |batch: Batch| runner.time(batch.clone()).and_then(|_| runner.time(batch));
    Ok(Profile { prefill: time(batch(0, chunk))?, decode: time(batch(prompt, 1))? })
}
