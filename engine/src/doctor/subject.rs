//! An adapter under test, which runs trials and shrinks those that fail.

use std::ops::ControlFlow;
use std::time::Duration;

use keel_core::{Fault, FaultKind};
use keel_shaders::{Capabilities, Variant};
use web_time::Instant;

use super::attempt::Attempt;
use super::report::{KernelReport, Outcome};
use crate::device::{Call, Link, Reply, Target};
use crate::gpu::probe::Sketch;
use crate::gpu::trial::{Site, Trial, Visitor, rehearse};
use crate::gpu::{Choices, Requirement};

/// For one failure. A crash takes a new process each time, and a hang a whole timeout.
const TIME_TO_SHRINK: Duration = Duration::from_secs(5);

pub(super) struct Subject<'a> {
    pub link: &'a mut Link,
    pub target: Target,
    /// What it advertises, and the user has not turned off.
    pub offered: Capabilities,
    /// Why it opened with less than that.
    pub refusal: Option<Fault>,
    /// Why it runs nothing any more.
    pub stopped: Option<Fault>,
}

/// A trial that failed.
pub(super) struct Finding {
    pub site: Site,
    pub attempt: Attempt,
    /// Whether it passed the second time.
    pub is_flaky: bool,
}

impl Finding {
    pub(super) fn describe(&self, result: &mut KernelReport) {
        self.attempt.describe(result);
        if self.is_flaky {
            (result.outcome, result.cause) = (Outcome::Flaky, result.cause.as_deref().map(once));
        }
    }
}

pub(super) fn once(cause: &str) -> String {
    format!("it failed once, and then passed: {cause}")
}

/// Tries the trials that a rehearsal hands it, until one fails twice.
pub(super) struct Trials<'s, 'a> {
    subject: &'s mut Subject<'a>,
    is_wanted: &'s dyn Fn(Site) -> bool,
    pub count: usize,
    /// The largest of those that passed.
    pub strain: f64,
    pub finding: Option<Finding>,
}

impl<'s, 'a> Trials<'s, 'a> {
    pub(super) fn new(subject: &'s mut Subject<'a>, is_wanted: &'s dyn Fn(Site) -> bool) -> Self {
        Self { subject, is_wanted, count: 0, strain: 0.0, finding: None }
    }
}

impl Visitor for Trials<'_, '_> {
    fn wants(&self, site: Site) -> bool {
        (self.is_wanted)(site)
    }

    async fn visit(&mut self, site: Site, trial: Trial) -> ControlFlow<()> {
        self.count += 1;
        let attempt = self.subject.attempt(trial).await;
        let strain = attempt.strain();
        if attempt.written.is_ok() && strain <= 1.0 {
            self.strain = self.strain.max(strain);
            return ControlFlow::Continue(());
        }
        let again = self.subject.attempt(attempt.trial.clone()).await;
        if again.outcome() == Outcome::Passed {
            self.finding.get_or_insert(Finding { site, attempt, is_flaky: true });
            return ControlFlow::Continue(());
        }
        self.finding = Some(Finding { site, attempt: again, is_flaky: false });
        ControlFlow::Break(())
    }
}

/// Takes the first trial that is wanted, and does not run it.
struct First<'a>(&'a dyn Fn(Site) -> bool, Option<(Site, Trial)>);

impl Visitor for First<'_> {
    fn wants(&self, site: Site) -> bool {
        self.0(site)
    }

    async fn visit(&mut self, site: Site, trial: Trial) -> ControlFlow<()> {
        self.1 = Some((site, trial));
        ControlFlow::Break(())
    }
}

impl Subject<'_> {
    pub(super) async fn attempt(&mut self, trial: Trial) -> Attempt {
        let written = match self.link.call(Call::Invoke(self.target.clone(), trial.invocation.clone())).await
        {
            Ok(Reply::Written(written)) => Ok(written),
            other => Err(other.err().unwrap_or_else(Fault::misunderstood)),
        };
        Attempt { trial, written }
    }

    pub(super) async fn first_trial(
        &self,
        sketch: &Sketch,
        variant: &'static Variant,
        wanted: &Variant,
    ) -> Option<(Site, Trial)> {
        let is_wanted = |site: Site| site.variant == wanted;
        let mut first = First(&is_wanted, None);
        rehearse(sketch, variant, self.target.adapter.profile(), &mut first).await.ok().and(first.1)
    }

    /// After a kernel has failed twice: finds out whether the device still runs anything at all.
    pub(super) async fn check_pulse(&mut self) -> Result<(), Fault> {
        let receipt = Choices::default().variant(Requirement::RECEIPT)?;
        let first = self.first_trial(&Sketch::to_check(Requirement::RECEIPT, 0), receipt, receipt).await;
        let fault = self.attempt(first.ok_or_else(Fault::misunderstood)?.1).await.written.err();
        self.stopped = fault.filter(|fault| fault.kind != FaultKind::Rejected);
        Ok(())
    }

    /// The smallest problem that was found to fail in the same way. `variant` is its subject.
    pub(super) async fn shrink(
        &mut self,
        mut sketch: Sketch,
        variant: &'static Variant,
        mut finding: Finding,
    ) -> (Sketch, Finding) {
        let started = Instant::now();
        'shrinking: while !finding.is_flaky && self.stopped.is_none() {
            for smaller in sketch.smaller().into_iter().take_while(|_| started.elapsed() < TIME_TO_SHRINK) {
                if let Some(found) = self.recurrence(&smaller, variant, &finding).await {
                    (finding, sketch) = (found, smaller);
                    continue 'shrinking;
                }
            }
            break;
        }
        (sketch, finding)
    }

    async fn recurrence(
        &mut self,
        sketch: &Sketch,
        variant: &'static Variant,
        known: &Finding,
    ) -> Option<Finding> {
        // A kernel that does not build has seen no input.
        if known.attempt.written.as_ref().is_err_and(|fault| fault.kind == FaultKind::Rejected) {
            let (site, trial) = self.first_trial(sketch, variant, known.site.variant).await?;
            return Some(Finding {
                site,
                attempt: Attempt { trial, written: known.attempt.written.clone() },
                is_flaky: false,
            });
        }
        let profile = self.target.adapter.profile();
        let is_culprit = |site: Site| site.variant == known.site.variant;
        let mut trials = Trials::new(self, &is_culprit);
        rehearse(sketch, variant, profile, &mut trials).await.ok()?;
        trials.finding.filter(|found| !found.is_flaky && found.attempt.outcome() == known.attempt.outcome())
    }
}
