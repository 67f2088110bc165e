//! A draft model, or a model's own head, which is run like any other model.
//!
//! It has a worker, a ladder and a memory plan of its own. So it takes only the room that the model leaves, and no fault
//! of its costs the model its caches.

use std::sync::{Arc, Mutex};

use keel_core::{Client, Drafts, Proposal, Round};

use super::guesser::{Boxed, Guesser};
use super::job::Job;
use super::options::Policy;
use super::resident::Resident;
use super::room::MemoryLimit;
use super::runner::Runner;
use super::status::DeviceStatus;

struct Drafter {
    runner: Runner<Proposal>,
    /// Of its embedding table, and of the model's.
    rows: [u32; 2],
    /// The model's, before the model took its part.
    limit: Option<MemoryLimit>,
}

/// The runner of a job, with that of its draft if it has one.
pub(crate) fn runner_with_drafter<C: Client>(
    mut job: Job,
    policy: Policy,
    status: Arc<Mutex<DeviceStatus>>,
) -> Runner<C> {
    let drafter = job.draft.take().map(|draft| Box::new(Drafter::new(*draft, &job, &policy)) as _);
    Runner::new(job, policy, status).drafted_by(drafter)
}

impl Drafter {
    fn new(job: Job, model: &Job, policy: &Policy) -> Self {
        let on_fault = Arc::clone(&policy.on_fault);
        let own = Policy {
            evict: Arc::new(|_| false),
            on_fault: Arc::new(move |cause| on_fault(&format!("the draft: {cause}"))),
            ..policy.clone()
        };
        let rows = [&job, model].map(|job| job.vocabulary as u32);
        let runner = Runner::new(job, own, Arc::default()).named("the draft: ");
        Self { runner, rows, limit: policy.memory }
    }
}

impl Guesser for Drafter {
    fn load_beside<'a>(&'a mut self, model: &'a Resident) -> Boxed<'a, ()> {
        Box::pin(async move {
            if self.runner.is_loaded() {
                return Ok(());
            }
            if let Some(MemoryLimit::Model(bytes)) = self.limit {
                let on_gpus = model.shards.iter().filter(|shard| !shard.holding.is_cpu);
                let taken = on_gpus.map(|shard| shard.memory.total()).max().unwrap_or(0);
                self.runner.limit_memory(MemoryLimit::Model(bytes.saturating_sub(taken)));
            }
            while !self.runner.is_loaded() && self.runner.advance().await? {}
            Ok(())
        })
    }

    fn guess(&mut self, round: Round) -> Boxed<'_, Drafts> {
        Box::pin(async move {
            self.runner.core.follow(round.within(self.rows[0]));
            while self.runner.core.is_in_round() && self.runner.advance().await? {}
            let mut drafts = self.runner.core.end_round();
            for (_, guesses) in &mut drafts.guesses {
                guesses.truncate(guesses.iter().take_while(|guess| guess.token < self.rows[1]).count());
            }
            Ok(drafts)
        })
    }

    fn make_way(&mut self, devices: &[String]) -> bool {
        let is_there = self.runner.is_loaded()
            && self.status().placement.iter().any(|part| devices.contains(&part.device));
        if is_there {
            self.runner.unload();
        }
        is_there
    }

    fn status(&self) -> DeviceStatus {
        self.runner.status().clone()
    }
}
