//! An earlier report, and how a run differs from it.

use std::path::{Path, PathBuf};

use keel_engine::doctor::{AdapterReport, KernelReport, Outcome, Report};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::saved;
use crate::cli::Failure;

pub(super) const FORMAT: &str = "keel doctor 1";
/// A slowdown of less than this is never one, however steady the runs were.
const LEAST_SPREAD: f64 = 0.1;

#[derive(Clone)]
pub(super) struct Baseline {
    path: PathBuf,
    report: Report,
}

#[derive(Serialize)]
pub(super) struct Change {
    pub adapter: String,
    pub kind: Kind,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    NewFailure,
    Lost,
    Slower,
    /// The run has no case in common with its baseline.
    Unrelated,
    Fixed,
    Gained,
    /// The baseline lacks some cases, or their speeds.
    Uncompared,
    /// Something that no kernel depends on.
    Other,
}

impl Kind {
    /// New failures count as their own cases.
    pub(super) fn fails(self) -> bool {
        matches!(self, Self::Lost | Self::Slower | Self::Unrelated)
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self.kind {
            Kind::NewFailure => "new failure",
            Kind::Lost => "lost",
            Kind::Slower => "slower",
            Kind::Unrelated | Kind::Uncompared => "not compared",
            Kind::Fixed => "fixed",
            Kind::Gained => "gained",
            Kind::Other => "changed",
        };
        write!(out, "{kind}: {}", self.detail)
    }
}

impl Baseline {
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        let refusal = |cause: String| {
            Failure::Other(format!(
                "{} {cause}; make a baseline with `keel doctor --json FILE`",
                path.display()
            ))
        };
        let json: Value = serde_json::from_str(&saved::text(path)?)
            .map_err(|error| refusal(format!("is not whole JSON ({error})")))?;
        if json["format"] != FORMAT {
            let origin = if json["keel"].is_string() {
                "another release of Keel, or another command"
            } else {
                "another program"
            };
            return Err(refusal(format!("is from {origin}")));
        }
        let report = Report::deserialize(json).map_err(|error| refusal(format!("is damaged ({error})")))?;
        if !report.is_finished || report.adapters.is_empty() {
            return Err(refusal("is of a run that was cut short, or that tested no adapter".into()));
        }
        Ok(Self { path: path.into(), report })
    }

    /// A run that finds no adapter at all has its own failure.
    pub(super) fn require_a_match(&self, report: &Report) -> Result<(), Failure> {
        if report.adapters.is_empty() || report.adapters.iter().any(|adapter| self.earlier(adapter).is_some())
        {
            return Ok(());
        }
        let ids = |report: &Report| {
            report.adapters.iter().map(|adapter| adapter.id.clone()).collect::<Vec<_>>().join(", ")
        };
        Err(Failure::Other(format!(
            "{} is of {}, and this run is of {}; give a baseline of the same adapter",
            self.path.display(),
            ids(&self.report),
            ids(report)
        )))
    }

    /// Namesakes are numbered by their order, which changes when one of them goes. So their slots and drivers count first.
    fn earlier(&self, adapter: &AdapterReport) -> Option<&AdapterReport> {
        let name = |adapter: &AdapterReport| adapter.id.split(" #").next().map(String::from);
        let namesakes = self.report.adapters.iter().filter(|earlier| name(earlier) == name(adapter));
        namesakes.max_by_key(|earlier| {
            [earlier.address == adapter.address, earlier.driver == adapter.driver, earlier.id == adapter.id]
        })
    }

    /// Each of an adapter's results, with the earlier one of its name.
    fn pairs<'a>(
        &'a self,
        adapter: &'a AdapterReport,
    ) -> impl Iterator<Item = (&'a KernelReport, Option<&'a KernelReport>)> {
        adapter.kernels.iter().map(|kernel| (kernel, self.earlier_result(adapter, kernel)))
    }

    fn earlier_result(&self, adapter: &AdapterReport, kernel: &KernelReport) -> Option<&KernelReport> {
        let is_it =
            |earlier: &&KernelReport| earlier.variant == kernel.variant && earlier.name() == kernel.name();
        self.earlier(adapter)?.kernels.iter().find(is_it)
    }

    /// Whether it failed before, in the same way or more often.
    pub(super) fn knows(&self, adapter: &AdapterReport, kernel: &KernelReport) -> bool {
        self.earlier_result(adapter, kernel).is_some_and(|earlier| {
            let outcomes = [earlier.outcome, kernel.outcome];
            outcomes.into_iter().all(has_failed)
                && (outcomes[0] == outcomes[1] || kernel.outcome == Outcome::Flaky)
        })
    }

    /// Those that are slower than both runs' spreads explain, with their earlier speeds.
    pub(super) fn slower<'a>(
        &'a self,
        adapter: &'a AdapterReport,
    ) -> impl Iterator<Item = (&'a KernelReport, f64)> {
        self.pairs(adapter).filter_map(|(kernel, earlier)| {
            let spread = (kernel.spread? + earlier?.spread?).max(LEAST_SPREAD);
            Some((
                kernel,
                earlier?
                    .speed
                    .filter(|before| kernel.speed.is_some_and(|now| now * (1.0 + spread) < *before))?,
            ))
        })
    }

    /// An adapter that is missing only counts if the run `has_every_adapter` of its machine.
    pub(super) fn changes(&self, report: &Report, has_every_adapter: bool) -> Vec<Change> {
        let is_gone = |earlier: &&AdapterReport| {
            let mut present = report.adapters.iter().filter_map(|adapter| self.earlier(adapter));
            has_every_adapter && present.all(|present| present.id != earlier.id)
        };
        let gone = self
            .report
            .adapters
            .iter()
            .filter(is_gone)
            .map(|earlier| (earlier, (Kind::Lost, "the adapter itself".into())));
        let each = report
            .adapters
            .iter()
            .flat_map(|adapter| self.changes_of(adapter).into_iter().map(move |change| (adapter, change)));
        each.chain(gone)
            .map(|(adapter, (kind, detail))| Change { adapter: adapter.id.clone(), kind, detail })
            .collect()
    }

    fn changes_of(&self, adapter: &AdapterReport) -> Vec<(Kind, String)> {
        let Some(earlier) = self.earlier(adapter) else {
            return vec![(Kind::Gained, "the adapter itself".into())];
        };
        let mut changes = Vec::new();
        let mut list = |kind: Kind, what: &str, items: Vec<String>| {
            changes.extend((!items.is_empty()).then(|| (kind, format!("{what}{}", items.join(", ")))));
        };
        let kernels = |has_changed: &dyn Fn(&KernelReport, Option<Outcome>) -> bool| {
            let changed = self
                .pairs(adapter)
                .filter(|(kernel, earlier)| has_changed(kernel, earlier.map(|earlier| earlier.outcome)));
            changed.map(|(kernel, _)| kernel.name()).collect()
        };
        let turned = |from: Outcome, to: Outcome| {
            kernels(&|kernel, before| (before, kernel.outcome) == (Some(from), to))
        };
        list(
            Kind::NewFailure,
            "",
            kernels(&|kernel, _| has_failed(kernel.outcome) && !self.knows(adapter, kernel)),
        );
        list(Kind::NewFailure, "the device: ", adapter.failures.iter().take(1).cloned().collect());
        list(Kind::Lost, "the capabilities ", lacking(&adapter.capabilities, &earlier.capabilities));
        list(Kind::Lost, "the kernels ", turned(Outcome::Passed, Outcome::Unsupported));
        for (kernel, before) in self.slower(adapter) {
            let now = kernel.speed.unwrap_or_default();
            let figures = format!("from {before:.3} to {now:.3} G/s ({:+.0}%)", 100.0 * (now / before - 1.0));
            list(Kind::Slower, "", vec![format!("{}, {figures}", kernel.name())]);
        }
        list(
            Kind::Fixed,
            "",
            kernels(&|kernel, before| kernel.outcome == Outcome::Passed && before.is_some_and(has_failed)),
        );
        list(Kind::Gained, "the capabilities ", lacking(&earlier.capabilities, &adapter.capabilities));
        list(Kind::Gained, "the kernels ", turned(Outcome::Unsupported, Outcome::Passed));

        let new = self.pairs(adapter).filter(|(_, earlier)| earlier.is_none()).count();
        let is_untimed = |(now, earlier): &(&KernelReport, Option<&KernelReport>)| {
            now.speed.is_some()
                && earlier
                    .is_some_and(|earlier| earlier.outcome == Outcome::Passed && earlier.speed.is_none())
        };
        let kind = if new == adapter.kernels.len() { Kind::Unrelated } else { Kind::Uncompared };
        for (kind, count, what) in
            [(kind, new, "case"), (Kind::Uncompared, self.pairs(adapter).filter(is_untimed).count(), "speed")]
        {
            list(
                kind,
                "",
                Vec::from_iter((count > 0).then(|| format!("{count} {what}(s) that the baseline lacks"))),
            );
        }

        let driver =
            (earlier.driver != adapter.driver).then(|| format!("{} to {}", earlier.driver, adapter.driver));
        list(Kind::Other, "the driver, from ", driver.into_iter().collect());
        let shapes = |adapter: &AdapterReport| {
            adapter.matrices.iter().map(|matrix| matrix.shape.clone()).collect::<Vec<_>>()
        };
        list(Kind::Other, "it lacks the matrices ", lacking(&shapes(adapter), &shapes(earlier)));
        list(Kind::Other, "it lacks the features ", lacking(&adapter.features, &earlier.features));
        let limits = adapter.limits.iter().filter_map(|(name, now)| {
            earlier
                .limits
                .get(name)
                .filter(|before| *before != now)
                .map(|before| format!("{name} from {before} to {now}"))
        });
        list(Kind::Other, "the limits ", limits.collect());
        changes
    }
}

pub(super) fn has_failed(outcome: Outcome) -> bool {
    outcome.is_failure() && outcome != Outcome::NotRun
}

/// What `items` lacks of `others`.
fn lacking(items: &[String], others: &[String]) -> Vec<String> {
    others.iter().filter(|other| !items.contains(other)).cloned().collect()
}
