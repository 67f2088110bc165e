//! Tests a list of kernel variants on each adapter, and finds those that a model would get.

use keel_core::{Fault, FaultKind};
use keel_shaders::{Kernel, Variant};
use web_time::Instant;

use super::cases::{Case, Cases};
use super::chart::Observer;
use super::examiner::Examiner;
use super::report::{Outcome, Report};
use super::survey::Doctor;
use crate::device::{Passed, Verdict, Verdicts, fastest, race_the_leaders, tiers};
use crate::error::Result;
use crate::gpu::probe::{Measured, Runs};

/// How well kernels are timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speeds {
    /// Not at all.
    None,
    /// Well enough to choose between them.
    Rough,
    /// In several runs each, to be compared with another day's.
    WithSpread,
}

impl Doctor {
    /// A whole run that is timed also replaces the verdicts in the cache, so a mended driver is used at once.
    #[cfg(not(target_family = "wasm"))]
    pub fn examine(self, cases: &Cases, speeds: Speeds, observer: &mut Observer<'_>) -> Result<Report> {
        pollster::block_on(self.examine_all(cases, speeds, observer))
    }

    pub(super) async fn examine_all(
        mut self,
        cases: &Cases,
        speeds: Speeds,
        observer: &mut Observer<'_>,
    ) -> Result<Report> {
        for adapter in &mut self.report.adapters {
            adapter.kernels = cases.all.iter().map(Case::untried).collect();
        }
        let chooses = speeds != Speeds::None && cases.is_whole;
        let runs = match speeds {
            Speeds::None => Runs::None,
            Speeds::Rough => Runs::Few,
            Speeds::WithSpread => Runs::Several,
        };
        self.on_each_adapter(observer, async |examiner| {
            let mut verdicts =
                Verdicts::open(examiner.policy.cache.as_deref(), &examiner.subject.target.adapter);
            for rivals in cases.all.chunk_by(Case::is_rival_of) {
                let mut results = Vec::new();
                for &case in rivals {
                    results.extend(examiner.examine(case, runs).await?.map(|verdict| (case, verdict)));
                }
                // The products that take no rounded input do without.
                let is_needed = rivals[0].requirement.kernel != Kernel::Prepare;
                let is_served = results.iter().any(|(_, verdict)| matches!(verdict, Verdict::Passed(_)));
                examiner.chart.adapter().is_usable &= is_served || !is_needed;
                if chooses && is_served && is_needed {
                    examiner.choose(&mut results).await;
                    for (case, verdict) in
                        results.into_iter().filter(|(case, _)| !case.requirement.is_companion())
                    {
                        verdicts.insert(
                            Verdicts::key(case.requirement, case.variant)?,
                            verdict,
                            examiner.policy.timeout,
                        );
                    }
                }
            }
            if chooses && (!examiner.chart.adapter().is_usable || examiner.subject.stopped.is_some()) {
                verdicts.forget_passes();
            }
            Ok(())
        })
        .await?;
        if !chooses {
            self.forget_passes_after_failures();
        }
        if cases.is_whole {
            self.name_the_device();
        }
        Ok(self.finish().await)
    }
}

impl Examiner<'_> {
    /// None if the adapter could not try it.
    async fn examine(&mut self, case: Case, runs: Runs) -> Result<Option<Verdict>, Fault> {
        let started = Instant::now();
        // Another kernel's failure may have been traced to it already.
        let mut result =
            self.chart.find(&case.untried().name()).map_or(case.untried(), |known| known.clone());
        let is_tried = result.outcome != Outcome::NotRun || self.admits(case.variant.needs, &mut result);
        if is_tried
            && result.outcome == Outcome::NotRun
            && self.try_alone(case, case.sketch(), &mut result).await? == 0
        {
            return Err(Fault::new(
                FaultKind::Permanent,
                format!("the problem for {} never runs it", result.name()),
            ));
        }
        let verdict = match result.outcome {
            _ if !is_tried => None,
            Outcome::Passed | Outcome::Flaky if case.requirement.is_companion() => {
                Some(Verdict::Passed(Measured { error: 0.0, timing: None }))
            }
            Outcome::Passed | Outcome::Flaky => Some(self.try_in_steps(case, runs, &mut result).await?),
            _ => {
                Some(Verdict::Failed(Fault::new(FaultKind::Wrong, result.cause.clone().unwrap_or_default())))
            }
        };
        result.seconds = started.elapsed().as_secs_f64();
        self.chart.record(result);
        Ok(verdict)
    }

    /// Marks the winner among rivals, and corrects the times of those that it raced.
    async fn choose(&mut self, results: &mut [(Case, Verdict)]) {
        let requirement = results[0].0.requirement;
        let passed =
            |variant: &'static Variant| match results.iter().find(|(case, _)| case.variant == variant) {
                Some((_, Verdict::Passed(measured))) => Some((variant, *measured)),
                _ => None,
            };
        let tiers = tiers(requirement, &self.subject.target, &self.policy.pinned).into_iter();
        let mut tiers = tiers.map(|tier| tier.into_iter().filter_map(passed).collect());
        let mut leaders: Vec<Passed> = tiers.find(|passed: &Vec<_>| !passed.is_empty()).unwrap_or_default();
        race_the_leaders(self.subject.link, &self.subject.target, requirement, &mut leaders).await;
        let winner = fastest(&leaders);
        for (case, verdict) in results {
            if let Some(&(_, measured)) = leaders.iter().find(|(leader, _)| *leader == case.variant) {
                *verdict = Verdict::Passed(measured);
            }
            if let Some(result) = self.chart.find(&case.untried().name()) {
                result.is_chosen = winner.is_some_and(|(winner, _)| winner == case.variant);
            }
        }
    }
}
