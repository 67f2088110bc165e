//! Judges one kernel variant: each of its dispatches alone, and then whole steps at a model's size.

use std::path::Path;

use keel_core::{Fault, FaultKind};
use keel_shaders::{Capabilities, Variant};

use super::attempt::Attempt;
use super::cases::Case;
use super::chart::Chart;
use super::report::{KernelReport, Outcome, outcome_of};
use super::reproduction::Origin;
use super::subject::{Finding, Subject, Trials, once};
use crate::device::{Policy, Verdict, choose, tiers};
use crate::gpu::probe::{Runs, Sketch};
use crate::gpu::trial::{Site, rehearse};
use crate::gpu::{Choices, Requirement};

pub(super) struct Examiner<'a> {
    pub subject: Subject<'a>,
    pub chart: Chart<'a>,
    pub policy: &'a Policy,
    /// Where failures are written to.
    pub reproductions: Option<&'a Path>,
}

impl Examiner<'_> {
    /// False if the adapter cannot run what has these needs, and `result` then says why.
    pub(super) fn admits(&self, needs: Capabilities, result: &mut KernelReport) -> bool {
        let Subject { target, offered, refusal, stopped, .. } = &self.subject;
        (result.outcome, result.cause) = match (stopped, refusal) {
            _ if !offered.contains(needs) => (Outcome::Unsupported, matrix_size(needs)),
            (Some(fault), _) => (Outcome::NotRun, Some(format!("the device has stopped working: {fault}"))),
            (_, Some(fault)) if !target.capabilities.contains(needs) => {
                (Outcome::Rejected, Some(fault.detail.clone()))
            }
            _ => return true,
        };
        false
    }

    /// The variant that a model would get. Where none passes its probe, it is the one that would be tried first.
    pub(super) async fn variant_in_use(
        &mut self,
        requirement: Requirement,
    ) -> Result<&'static Variant, Fault> {
        let Subject { link, target, .. } = &mut self.subject;
        let first = tiers(requirement, target, &self.policy.pinned).concat().first().copied();
        let first = first.ok_or_else(Fault::misunderstood)?;
        if self.policy.pinned.contains(&first) || requirement.variants().count() == 1 {
            return Ok(first);
        }
        let Ok(chosen) = choose(link, self.policy, target, &[requirement]).await else { return Ok(first) };
        self.chart.report.notes.extend(chosen.dropped);
        chosen.choices.variant(requirement)
    }

    /// Tries each of the variant's own dispatches. It gives how many there were.
    pub(super) async fn try_alone(
        &mut self,
        case: Case,
        sketch: Sketch,
        result: &mut KernelReport,
    ) -> Result<usize, Fault> {
        let profile = self.subject.target.adapter.profile();
        let is_own = |site: Site| site.variant == case.variant;
        let mut trials = Trials::new(&mut self.subject, &is_own);
        rehearse(&sketch, case.variant, profile, &mut trials).await?;
        let Trials { count, strain, finding, .. } = trials;
        (result.outcome, result.error) = (Outcome::Passed, Some(strain as f32 * result.error_budget));
        if let Some(finding) = finding {
            self.convict(sketch, case.variant, finding, result).await?;
        }
        Ok(count)
    }

    /// Runs whole steps, as the probe before a load does. A failure there is traced to one dispatch, of whichever kernel.
    pub(super) async fn try_in_steps(
        &mut self,
        case: Case,
        runs: Runs,
        result: &mut KernelReport,
    ) -> Result<Verdict, Fault> {
        if let Some(failed) = self.failed_companion(case)? {
            return Ok(blocked_by(&failed, result));
        }
        let Subject { link, target, .. } = &mut self.subject;
        let mut verdict =
            Verdict::attempt(link, target, case.requirement, case.variant, case.sizes, runs).await;
        if let Some(complaint) = verdict.complaint() {
            link.dismiss();
            verdict = Verdict::attempt(link, target, case.requirement, case.variant, case.sizes, runs).await;
            match &verdict {
                Verdict::Passed(_) => self.blame_steps(case, Outcome::Flaky, once(&complaint), result).await,
                Verdict::Failed(fault) if fault.kind == FaultKind::Permanent => {
                    result.cause = Some(format!("checked only alone, since {fault}"));
                }
                Verdict::Failed(fault) => self.trace(case, outcome_of(fault), &fault.detail, result).await?,
                Verdict::Wrong(_) => self.trace(case, Outcome::Wrong, &complaint, result).await?,
            }
        }
        if let Verdict::Passed(measured) = verdict {
            result.error = Some(result.error.unwrap_or(0.0).max(measured.error));
            result.speed = measured.timing.map(|timing| 1e-9 / timing.pace());
            result.spread = measured.timing.map(|timing| timing.spread);
        }
        Ok(verdict)
    }

    /// The name of a kernel that its steps cannot do without, and that has failed.
    fn failed_companion(&self, Case { requirement, variant, .. }: Case) -> Result<Option<String>, Fault> {
        let others =
            [Requirement::RECEIPT, Requirement::CHECKSUM].into_iter().chain(requirement.companions());
        let others = others.map(|other| Ok((other, Choices::default().variant(other)?)));
        let prepared = variant.preparation().map(|preparation| Ok((Requirement::PREPARE, preparation)));
        let others = others.chain(prepared).collect::<Result<Vec<_>, Fault>>()?;
        Ok(others
            .into_iter()
            .find(|&(other, variant)| self.has_failed(other, variant))
            .map(|(other, variant)| other.label(variant.name)))
    }

    fn has_failed(&self, requirement: Requirement, variant: &Variant) -> bool {
        self.chart.kernels().iter().any(|kernel| {
            matches!(kernel.outcome, Outcome::Wrong | Outcome::Rejected | Outcome::Crashed)
                && (kernel.variant == variant.name && kernel.compiled_for == requirement.detail.to_string())
        })
    }

    async fn trace(
        &mut self,
        case: Case,
        outcome: Outcome,
        complaint: &str,
        result: &mut KernelReport,
    ) -> Result<(), Fault> {
        if outcome == Outcome::Crashed {
            self.subject.check_pulse().await?;
        }
        let (adapter, room) = (self.subject.target.adapter.clone(), self.subject.target.room);
        let full_size = Sketch::to_time(case.requirement, case.sizes, adapter.is_software(), room);
        let sketches = [Sketch::to_check(case.requirement, 0), full_size];
        for sketch in sketches.into_iter().take(if self.subject.stopped.is_some() { 0 } else { 2 }) {
            let mut trials = Trials::new(&mut self.subject, &|_| true);
            rehearse(&sketch, case.variant, adapter.profile(), &mut trials).await?;
            let Some(finding) = trials.finding else { continue };
            let Site { requirement, variant, .. } = finding.site;
            if variant == case.variant {
                return self.convict(sketch, case.variant, finding, result).await;
            }
            let mut culprit = Case { requirement, variant, sizes: None }.untried();
            blocked_by(&culprit.name(), result);
            if !self.has_failed(requirement, variant) {
                self.convict(sketch, case.variant, finding, &mut culprit).await?;
                self.chart.record(culprit);
            }
            return Ok(());
        }
        self.blame_steps(case, outcome, format!("in a whole step, {complaint}"), result).await;
        Ok(())
    }

    /// `variant` is the subject of the sketch.
    async fn convict(
        &mut self,
        sketch: Sketch,
        variant: &'static Variant,
        finding: Finding,
        result: &mut KernelReport,
    ) -> Result<(), Fault> {
        if !finding.is_flaky
            && finding.attempt.written.as_ref().is_err_and(|fault| fault.kind != FaultKind::Rejected)
        {
            self.subject.check_pulse().await?;
        }
        let (sketch, finding) = self.subject.shrink(sketch, variant, finding).await;
        finding.describe(result);
        let origin = Origin {
            needs: finding.site.variant.needs,
            seed: Some(sketch.seed),
            problem: sketch.to_string(),
        };
        self.reproduce(origin, &finding.attempt, result);
        Ok(())
    }

    /// For a failure that no one dispatch shows. Its reproduction is of the kernel all the same.
    async fn blame_steps(&mut self, case: Case, outcome: Outcome, cause: String, result: &mut KernelReport) {
        (result.outcome, result.cause) = (outcome, Some(cause));
        let sketch = case.sketch();
        let Some((_, trial)) = self.subject.first_trial(&sketch, case.variant, case.variant).await else {
            return;
        };
        let attempt = match self.subject.stopped.clone() {
            Some(fault) => Attempt { trial, written: Err(fault) },
            None => self.subject.attempt(trial).await,
        };
        self.reproduce(
            Origin { needs: case.variant.needs, seed: Some(sketch.seed), problem: sketch.to_string() },
            &attempt,
            result,
        );
    }

    /// A folder that cannot be written costs no result. A browser has no folders.
    #[cfg_attr(target_family = "wasm", expect(unused_variables))]
    pub(super) fn reproduce(&mut self, origin: Origin, attempt: &Attempt, result: &mut KernelReport) {
        let Some(parent) = self.reproductions else { return };
        #[cfg(not(target_family = "wasm"))]
        match super::reproduction::Reproduction::write(
            parent,
            &self.subject.target.adapter,
            result,
            origin,
            attempt,
        ) {
            Ok(folder) => result.reproduction = Some(folder),
            Err(error) => {
                self.chart.report.notes.push(format!("{} has no reproduction: {error}", result.name()))
            }
        }
    }
}

fn blocked_by(failed: &str, result: &mut KernelReport) -> Verdict {
    result.cause = Some(format!("checked only alone, since {failed} failed"));
    Verdict::Failed(Fault::new(FaultKind::Rejected, format!("it needs {failed}, which failed")))
}

/// An adapter may have matrices, and not of this size.
fn matrix_size(needs: Capabilities) -> Option<String> {
    let sizes = [(Capabilities::MATRIX_8, "8x8"), (Capabilities::MATRIX_16, "16x16")];
    sizes.iter().find(|(size, _)| needs.contains(*size)).map(|(_, name)| format!("needs {name} matrices"))
}
