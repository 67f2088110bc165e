//! Joins scheduling and recovery: says what to do next, and takes what came of it.

use std::time::Duration;

use keel_shaders::Capabilities;

use crate::batch::{Batch, Outcome};
use crate::fault::Fault;
use crate::image::{Digest, Tile};
use crate::ladder::Candidate;
use crate::recovery::{Exhaustion, Incident, Recovery};
use crate::schedule::{Client, Drafts, Limits, Obstacle, Proposal, Round, Scheduler, Shortage, Traits};

/// What the core asks of its driver. Each names the call that answers it, unless [`Core::failed`] does.
#[derive(Debug)]
pub enum Action {
    /// List the devices to try, for [`Core::discovered`].
    Discover,
    /// Wait this many pauses, and put the model on the ladder's device with empty caches. Then [`Core::loaded`].
    Load {
        pauses: u32,
    },
    /// Give a group more pages if there is memory for them, and tell [`Core::grown`].
    Grow(Shortage),
    /// Give this tile's vectors to [`Core::encoded`], or tell [`Core::unencodable`] why it can have none.
    Encode(Tile),
    /// Have the draft model's core [follow](Core::follow) this, and give what comes of it to [`Core::drafted`].
    Draft(Round),
    /// Submit these steps, and give the outcome of the oldest that is in flight to [`Core::completed`].
    Step(Vec<Batch>),
    /// Every device is spent, so fail every request. The next one starts afresh.
    GiveUp(Exhaustion),
    Idle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Discovering,
    Loading,
    Serving,
    /// The model is loaded, and nothing is running.
    Resting,
    /// No device was left, and nothing has been asked since.
    Spent,
}

pub struct Core<C, Device> {
    scheduler: Scheduler<C>,
    recovery: Recovery<Device>,
    phase: Phase,
}

impl<C: Client, Device: Candidate> Core<C, Device> {
    /// It begins by loading the model.
    pub fn new(traits: Traits) -> Self {
        Self { scheduler: Scheduler::new(traits), recovery: Recovery::new(), phase: Phase::Discovering }
    }

    pub fn add(&mut self, tokens: Vec<u32>, client: C) {
        self.scheduler.add(tokens, client);
    }

    /// Cancels the requests that are not kept.
    pub fn retain(&mut self, keep: impl FnMut(&mut C) -> bool) {
        self.scheduler.retain(keep);
    }

    pub fn recovery(&self) -> &Recovery<Device> {
        &self.recovery
    }

    /// The context that a load should keep, so that the requests already accepted can go on.
    pub fn context_in_use(&self) -> usize {
        self.scheduler.context_in_use()
    }

    /// `now` is the time since any fixed moment.
    pub fn next(&mut self, now: Duration) -> Action {
        let has_work = !self.scheduler.is_idle();
        self.phase = match self.phase {
            Phase::Spent if has_work => Phase::Discovering,
            Phase::Resting
                if has_work && self.recovery.takes_another_chance(self.scheduler.is_stretched(), now) =>
            {
                self.scheduler.owe_context();
                Phase::Discovering
            }
            Phase::Resting | Phase::Serving if has_work => Phase::Serving,
            Phase::Serving => Phase::Resting,
            phase => phase,
        };
        match self.phase {
            Phase::Discovering => Action::Discover,
            Phase::Loading if self.recovery.ladder.device().is_some() => {
                Action::Load { pauses: self.recovery.pauses() }
            }
            Phase::Loading => {
                self.phase = Phase::Spent;
                Action::GiveUp(self.recovery.give_up())
            }
            Phase::Serving => match self.scheduler.plan() {
                Ok(_) if self.scheduler.is_idle() => self.next(now),
                // A draft model's sequences wait for more tokens.
                Ok(_) if self.scheduler.outputs_due().is_none() => Action::Idle,
                Ok(batches) => Action::Step(batches),
                Err(Obstacle::Pages(shortage)) => Action::Grow(shortage),
                Err(Obstacle::Tile(tile)) => Action::Encode(tile),
                Err(Obstacle::Drafts(round)) => Action::Draft(round),
                Err(Obstacle::Placement) => {
                    self.recovery.record_setback(now);
                    self.unload();
                    self.next(now)
                }
            },
            Phase::Resting | Phase::Spent => Action::Idle,
        }
    }

    /// `notes` say why there are not more.
    pub fn discovered(&mut self, devices: Vec<Device>, notes: Vec<String>) {
        self.recovery.start(devices, notes);
        self.phase = Phase::Loading;
    }

    pub fn loaded(&mut self, limits: Limits) {
        self.scheduler.reset(limits);
        self.phase = Phase::Serving;
    }

    /// The group that was short now has this many pages. Too few means that memory was refused.
    pub fn grown(&mut self, shortage: Shortage, pages: usize) {
        self.scheduler.grow(shortage, pages);
    }

    /// An error is to be passed to [`Core::failed`].
    pub fn encoded(&mut self, tile: &Tile, vectors: Vec<f32>) -> Result<(), Fault> {
        self.recovery.record_step(false);
        self.scheduler.encoded(tile, vectors)
    }

    /// Ends the requests that have this tile.
    pub fn unencodable(&mut self, digest: Digest, cause: &str) {
        self.retain(|client| {
            let has_it = client.tiles().iter().any(|tile| tile.digest == digest);
            if has_it {
                client.cannot_see(cause);
            }
            !has_it
        });
    }

    /// With none, the draft model is lost, and is not asked again.
    pub fn drafted(&mut self, drafts: Option<Drafts>) {
        self.scheduler.drafted(drafts);
    }

    /// Hands each prediction to its client. The driver waited for the step for `took`. An error is to be passed to
    /// [`Core::failed`].
    pub fn completed(&mut self, outcome: Outcome, took: Duration) -> Result<(), Fault> {
        if Some(outcome.predictions.len()) != self.scheduler.outputs_due() {
            return Err(Fault::misunderstood());
        }
        self.recovery.record_step(!outcome.predictions.is_empty());
        self.scheduler.complete(outcome, took);
        Ok(())
    }

    /// The worker and all that it held are gone. `in_use` is what its kernels needed.
    pub fn failed(&mut self, fault: &Fault, in_use: Capabilities, now: Duration) -> Incident<Device> {
        self.unload();
        self.recovery.record_fault(fault, in_use, now)
    }

    /// The model is no longer loaded, whether or not it was at fault.
    pub fn unload(&mut self) {
        self.scheduler.distrust_cache();
        self.scheduler.owe_context();
        self.phase = Phase::Loading;
    }
}

/// The core of a draft model.
impl<Device: Candidate> Core<Proposal, Device> {
    /// Begins a round. Its driver goes on while it [is in that](Self::is_in_round) and not idle.
    pub fn follow(&mut self, round: Round) {
        self.scheduler.follow(round);
    }

    pub fn is_in_round(&self) -> bool {
        self.scheduler.is_in_round()
    }

    pub fn end_round(&mut self) -> Drafts {
        self.scheduler.end_round()
    }
}
