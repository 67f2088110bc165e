//! A model's files, checked and understood, but on no device yet.

use std::sync::Arc;

use super::prompt::Prompter;
use crate::arch::{self, Network};
use crate::error::{Error, Problem, Result};
use crate::format::{Checkpoint, Location, Watch};

pub(super) struct Opened {
    pub checkpoint: Checkpoint,
    pub network: Network,
    pub prompter: Prompter,
}

impl Opened {
    /// Opens the files for `read`. What it gives stands only if they have not changed meanwhile.
    pub(super) fn with<T>(
        location: &Location,
        read: impl FnOnce(Self, &Arc<Watch>) -> Result<T>,
    ) -> Result<T> {
        Watch::during(location, |watch| read(Self::new(location)?, watch))
    }

    fn new(location: &Location) -> Result<Self> {
        let failed = |problems: Vec<Problem>| Error::Model { path: location.path().into(), problems };
        let checkpoint = Checkpoint::open(location).map_err(|problem| failed(vec![problem]))?;
        let network = arch::build(&checkpoint).map_err(failed)?;
        let prompter =
            Prompter::new(&checkpoint, network.vision.as_ref()).map_err(|problem| failed(vec![problem]))?;
        if let Some(problem) = prompter.blindness().filter(|_| location.names_a_projector()) {
            return Err(failed(vec![problem.clone()]));
        }
        Ok(Self { checkpoint, network, prompter })
    }
}
