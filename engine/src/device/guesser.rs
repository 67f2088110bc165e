//! What a model's runner asks of its drafter, which has a runner of its own.

use std::pin::Pin;

use keel_core::{Drafts, Round};

use super::resident::Resident;
use super::status::DeviceStatus;
use crate::error::Result;

/// Boxed, since a runner's future holds that of its drafter's runner.
pub(super) type Boxed<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

pub(super) trait Guesser {
    /// Puts it on a device beside the model, if it is on none. An error means that it can run nowhere.
    fn load_beside<'a>(&'a mut self, model: &'a Resident) -> Boxed<'a, ()>;

    fn guess(&mut self, round: Round) -> Boxed<'_, Drafts>;

    /// Leaves these devices, until its next round finds what room there is then. False if it is on none of them.
    fn make_way(&mut self, devices: &[String]) -> bool;

    fn status(&self) -> DeviceStatus;
}
