//! A model's files, checked and understood, but on no device yet.

use super::prompt::Prompter;
use crate::arch::{self, Network};
use crate::error::{Error, Problem, Result};
use crate::format::{Checkpoint, Location};

pub(super) struct Opened {
    pub checkpoint: Checkpoint,
    pub network: Network,
    pub prompter: Prompter,
}

impl Opened {
    pub(super) fn new(location: &Location) -> Result<Self> {
        let failed = |problems: Vec<Problem>| Error::Model { path: location.path().into(), problems };
        let checkpoint = Checkpoint::open(location).map_err(|problem| failed(vec![problem]))?;
        let network = arch::build(&checkpoint).map_err(failed)?;
        let prompter = Prompter::new(&checkpoint).map_err(|problem| failed(vec![problem]))?;
        Ok(Self { checkpoint, network, prompter })
    }
}
