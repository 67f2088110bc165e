//! What a model's runner asks of its drafter, which has a runner of its own.

use keel_core::{Drafts, Round};

use super::resident::Resident;
use super::status::DeviceStatus;
use crate::error::Result;

pub(super) trait Guesser: Send {
    /// Puts it on a device beside the model, if it is on none. An error means that it can run nowhere.
    fn load_beside(&mut self, model: &Resident) -> Result<()>;

    fn guess(&mut self, round: Round) -> Result<Drafts>;

    /// Leaves these devices, until its next round finds what room there is then. False if it is on none of them.
    fn make_way(&mut self, devices: &[String]) -> bool;

    fn status(&self) -> DeviceStatus;
}
