//! Decides whether a run has passed, given what was expected of it.

use keel_engine::doctor::{AdapterReport, KernelReport, Outcome, Report};

use super::baseline::{Baseline, Change, Kind, has_failed};
use super::known::{DEVICE, KnownFailures};

#[derive(Clone, Default)]
pub(super) struct Expectations {
    pub baseline: Option<Baseline>,
    pub known: Option<KnownFailures>,
    /// Whether no device list narrows the run.
    pub has_every_adapter: bool,
}

/// A report, seen in their light.
pub(super) struct Assessment<'a> {
    pub report: &'a Report,
    pub changes: Vec<Change>,
    pub expectations: &'a Expectations,
}

impl Expectations {
    pub(super) fn assess<'a>(&'a self, report: &'a Report) -> Assessment<'a> {
        let baseline = self.baseline.as_ref().filter(|_| report.is_finished);
        let mut changes =
            baseline.map_or(Vec::new(), |baseline| baseline.changes(report, self.has_every_adapter));
        for (line, adapter) in self
            .known
            .iter()
            .flat_map(KnownFailures::lines)
            .flat_map(|line| report.adapters.iter().map(move |adapter| (line, adapter)))
        {
            let covered = || adapter.kernels.iter().filter(|kernel| line.covers(&adapter.id, &kernel.name()));
            if covered().any(|kernel| kernel.outcome == Outcome::Passed)
                && !covered().any(|kernel| kernel.outcome.is_failure())
            {
                let detail = format!("{}, which is listed as a known failure", line.text);
                changes.push(Change { adapter: adapter.id.clone(), kind: Kind::Fixed, detail });
            }
        }
        Assessment { report, changes, expectations: self }
    }

    fn lists(&self, adapter: &AdapterReport, case: &str) -> bool {
        self.known.iter().flat_map(KnownFailures::lines).any(|line| line.covers(&adapter.id, case))
    }
}

impl Assessment<'_> {
    pub(super) fn is_known(&self, adapter: &AdapterReport, kernel: &KernelReport) -> bool {
        let Expectations { baseline, .. } = self.expectations;
        has_failed(kernel.outcome)
            && (self.expectations.lists(adapter, &kernel.name())
                || baseline.iter().any(|baseline| baseline.knows(adapter, kernel)))
    }

    /// An adapter that runs nothing has tested nothing, which no list can excuse.
    pub(super) fn is_device_known(&self, adapter: &AdapterReport) -> bool {
        let is_listed = |failure: &String| self.expectations.lists(adapter, &format!("{DEVICE} {failure}"));
        adapter.is_usable
            && adapter.kernels.iter().all(|kernel| kernel.outcome != Outcome::NotRun)
            && adapter.failures.iter().all(is_listed)
    }

    /// Why the run has not passed. None if it has.
    pub(super) fn failure(&self) -> Option<String> {
        let Report { adapters, failures, is_finished, .. } = self.report;
        let of_adapter = |adapter: &AdapterReport| {
            let unknown = adapter
                .kernels
                .iter()
                .filter(|kernel| kernel.outcome.is_failure() && !self.is_known(adapter, kernel));
            unknown.count() + if self.is_device_known(adapter) { 0 } else { adapter.failures.len() }
        };
        let worse = self.changes.iter().filter(|change| change.kind.fails()).count();
        match adapters.iter().map(of_adapter).sum::<usize>() + worse {
            _ if !is_finished => Some("the run was cut short".into()),
            0 if failures.is_empty() => None,
            0 => Some(failures.join("; ")),
            1 if failures.is_empty() => Some("1 check failed".into()),
            count => Some(format!("{} checks failed", count + failures.len())),
        }
    }
}
