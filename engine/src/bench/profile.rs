//! Times each kernel of one step of prefill and one of decode.

use keel_core::Readback;
use serde::{Deserialize, Serialize};

use super::Stepper;
use crate::error::{Error, Result};
use crate::graph::StepTimes;
use crate::{LoadOptions, Source};

/// Where a model's time goes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Profile {
    /// The first chunk of a prompt.
    pub prefill: StepTimes,
    /// One token, after the whole prompt.
    pub decode: StepTimes,
}

/// The prompt fills the context that `options` gives, but for one token.
pub fn profile(source: Source, options: &LoadOptions) -> Result<Profile> {
    let mut stepper = Stepper::new(source, options)?;
    if options.context > Some(stepper.context) {
        let context = stepper.context;
        return Err(Error::Invalid(format!(
            "the model's context holds only {context} tokens; lower --prefill or --depth"
        )));
    }
    let prompt = vec![0; stepper.context - 1];
    let chunk = stepper.chunk.min(prompt.len());
    for (index, ids) in prompt.chunks(chunk).enumerate() {
        stepper.step(stepper.batch(ids, index * chunk, 1, Readback::Best))?;
    }
    let mut time = |ids: &[u32], start: usize| {
        let batch = stepper.batch(ids, start, 1, Readback::Best);
        // The second time, drivers that compile on first use have done so.
        stepper.time(batch.clone()).and_then(|_| stepper.time(batch))
    };
    Ok(Profile { prefill: time(&prompt[..chunk], 0)?, decode: time(&[0], prompt.len())? })
}
