//! Keeps one adapter busy for a given time, in rounds: a sweep of its memory, a large product, and new seeded problems.

use std::time::{Duration, Instant};

use keel_core::{Fault, FaultKind};
use keel_shaders::Kernel;
use pollster::block_on;

use super::cases::{Case, Cases};
use super::chart::Observer;
use super::examiner::Examiner;
use super::report::{KernelReport, Outcome, Report};
use super::survey::Doctor;
use super::tally::{Event, Tally};
use crate::device::{Call, Reply};
use crate::error::Result;
use crate::format::Format;
use crate::gpu::probe::{Runs, Sketch};
use crate::gpu::{Patterns, Requirement, Sweep};

/// Of each part of a round.
const TURN: Duration = Duration::from_secs(1);
/// Left free for the kernels' own problems.
const WORKING_BYTES: u64 = 512 << 20;
/// Filled of a card whose API does not tell its size.
const UNKNOWN_BYTES: u64 = 1 << 30;
/// More only say the same.
const MAX_FAILURES: usize = 20;

struct Stress<'e, 'a> {
    examiner: &'e mut Examiner<'a>,
    tally: Tally,
    /// Those still in the rotation. One that fails steadily leaves it, since it would drown out the rest.
    cases: Vec<Case>,
    product: Option<Case>,
    seed: u64,
    blocks: usize,
    next_block: usize,
}

impl Doctor {
    /// On the best adapter. All the memory that was filled is checked at the end, which may take a little longer.
    pub fn stress(
        mut self,
        cases: &Cases,
        duration: Duration,
        seed: u64,
        observer: &mut Observer<'_>,
    ) -> Result<Report> {
        self.keep_the_first();
        block_on(self.on_each_adapter(observer, async |examiner| {
            let runnable = |case: &&Case| examiner.admits(case.variant.needs, &mut case.untried());
            let mut cases: Vec<Case> = cases.all.iter().filter(runnable).copied().collect();
            if cases.is_empty() {
                return Ok(());
            }
            fastrand::Rng::with_seed(seed).shuffle(&mut cases);
            let requirement = Requirement::weights(Kernel::MatMul, Format::Q4K);
            let product =
                Some(Case { requirement, variant: examiner.variant_in_use(requirement).await?, sizes: None });
            let tally = Tally::new(duration, seed);
            Stress { examiner, tally, cases, product, seed, blocks: 0, next_block: 0 }.run(duration).await
        }))?;
        self.forget_passes_after_failures();
        Ok(block_on(self.finish()))
    }
}

impl Stress<'_, '_> {
    async fn run(mut self, duration: Duration) -> Result<(), Fault> {
        self.fill(duration / 3).await;
        while self.examiner.subject.stopped.is_none() {
            let turn = Instant::now();
            while self.blocks > 0 && turn.elapsed() < TURN && self.examiner.subject.stopped.is_none() {
                self.sweep_next().await?;
            }
            self.multiply().await?;
            let turn = Instant::now();
            while !self.cases.is_empty() && turn.elapsed() < TURN && self.examiner.subject.stopped.is_none() {
                self.solve_next().await?;
            }
            if self.tally.elapsed() >= duration
                || (self.blocks == 0 && self.product.is_none() && self.cases.is_empty())
            {
                break;
            }
        }
        for _ in 0..self.blocks {
            if self.examiner.subject.stopped.is_none() {
                self.sweep_next().await?;
            }
        }
        let chart = &mut self.examiner.chart;
        let unreached = self.cases.iter().filter(|case| chart.find(&case.untried().name()).is_none()).count();
        chart.report.notes.extend(
            (unreached > 0).then(|| format!("the run was too short to reach {unreached} of the cases")),
        );
        Ok(())
    }

    fn note(&mut self, event: Event) {
        self.tally.add(event);
        self.examiner.chart.adapter().stress =
            Some(self.tally.report(self.blocks as u64 * Patterns::BLOCK_BYTES));
        self.examiner.chart.announce();
    }

    fn fail(&mut self, cause: String) {
        let failures = &mut self.examiner.chart.adapter().failures;
        failures.extend(
            (failures.len() < MAX_FAILURES)
                .then(|| format!("after {:.0} s, {cause}", self.tally.elapsed().as_secs_f64())),
        );
        self.note(Event::Error);
    }

    /// Nine tenths of a card's room, or half of what it shares with the system, as far as the time allows.
    async fn fill(&mut self, time: Duration) {
        let is_shared = self.examiner.chart.adapter().shares_memory;
        let room = &mut self.examiner.subject.target.room;
        let wanted = match *room {
            u64::MAX => UNKNOWN_BYTES,
            room if is_shared => room / 2,
            room => (room / 10 * 9).min(room.saturating_sub(WORKING_BYTES)).max(room / 2),
        };
        *room -= wanted;
        while (self.blocks as u64) < wanted / Patterns::BLOCK_BYTES {
            if self.tally.elapsed() >= time {
                let note = format!(
                    "the run was too short to fill {} MiB of memory, for which it takes a third of its time",
                    wanted >> 20
                );
                return self.examiner.chart.report.notes.push(note);
            }
            match self.sweep(self.blocks).await {
                Ok(_) => self.blocks += 1,
                // Another program may have taken some.
                Err(fault) if fault.kind == FaultKind::OutOfMemory => {
                    return self.blocks = self.blocks * 3 / 4;
                }
                Err(fault) => return self.fail(format!("filling its memory failed: {fault}")),
            }
            self.note(Event::Progress);
        }
    }

    async fn sweep(&mut self, block: usize) -> Result<Sweep, Fault> {
        let subject = &mut self.examiner.subject;
        match subject.link.call(Call::Sweep(subject.target.clone(), block)).await? {
            Reply::Swept(sweep) => Ok(sweep),
            _ => Err(Fault::misunderstood()),
        }
    }

    /// After a fault the patterns are gone, and sweeps fill the memory again.
    async fn sweep_next(&mut self) -> Result<(), Fault> {
        let block = self.next_block;
        self.next_block = (block + 1) % self.blocks;
        match self.sweep(block).await {
            Ok(Sweep { is_checked: false, .. }) => self.note(Event::Progress),
            Ok(Sweep { seconds, wrong_words, example: [byte, written, read], .. }) => {
                self.note(Event::Checked { bytes: Patterns::BLOCK_BYTES, seconds });
                if wrong_words > 0 {
                    let example =
                        format!("at byte {byte}, {written:#010x} was written and {read:#010x} was read");
                    self.fail(format!(
                        "block {block} of its memory had {wrong_words} wrong word(s); {example}"
                    ));
                }
            }
            Err(fault) => {
                self.fail(format!("checking its memory failed: {fault}"));
                self.examiner.subject.check_pulse().await?;
            }
        }
        Ok(())
    }

    async fn multiply(&mut self) -> Result<(), Fault> {
        let Some(case) = self.product.filter(|_| self.examiner.subject.stopped.is_none()) else {
            return Ok(());
        };
        let mut result = KernelReport { outcome: Outcome::Passed, ..case.untried() };
        let is_right =
            self.examiner.try_in_steps(case, Runs::For(TURN), &mut result).await?.complaint().is_none();
        self.product = self.product.filter(|_| is_right);
        result.speed.into_iter().for_each(|speed| self.note(Event::Multiplied { speed }));
        if !is_right || result.outcome.is_failure() {
            self.note(Event::Error);
        }
        self.record(result);
        Ok(())
    }

    async fn solve_next(&mut self) -> Result<(), Fault> {
        let case = self.cases.remove(0);
        let (mut result, started) = (case.untried(), Instant::now());
        let dispatches = self
            .examiner
            .try_alone(case, Sketch::to_stress(case.requirement, self.seed), &mut result)
            .await?;
        self.seed = self.seed.wrapping_add(1);
        self.cases.extend(matches!(result.outcome, Outcome::Passed | Outcome::Flaky).then_some(case));
        result.seconds = started.elapsed().as_secs_f64();
        if dispatches > 0 {
            self.note(Event::Solved);
            if result.outcome.is_failure() {
                self.note(Event::Error);
            }
            self.record(result);
        }
        Ok(())
    }

    /// A kernel's first failure stands, and otherwise its largest error.
    fn record(&mut self, mut result: KernelReport) {
        match self.examiner.chart.find(&result.name()) {
            Some(earlier) if earlier.outcome.is_failure() => return,
            Some(earlier) if !result.outcome.is_failure() => {
                result.error = result.error.into_iter().chain(earlier.error).reduce(f32::max);
                result.speed = result.speed.or(earlier.speed);
                result.seconds += earlier.seconds;
            }
            _ => {}
        }
        self.examiner.chart.record(result);
    }
}
