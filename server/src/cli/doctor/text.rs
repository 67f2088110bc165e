//! The doctor's report, for people.

use std::collections::BTreeMap;
use std::fmt::Write;

use indicatif::HumanBytes;
use keel_engine::doctor::{AdapterReport, KernelReport, Outcome, Period, StressReport};

use super::baseline::has_failed;
use super::expectations::Assessment;
use crate::cli::terminal;

/// What each adapter is, whether it works, and what failed.
pub(super) fn brief(assessment: &Assessment<'_>) -> String {
    page(assessment, |adapter| heading(adapter, false))
}

/// The same, with a row for each kernel.
pub(super) fn tabled(assessment: &Assessment<'_>) -> String {
    page(assessment, |adapter| heading(adapter, false) + &table(adapter))
}

pub(super) fn verbose(assessment: &Assessment<'_>) -> String {
    page(assessment, describe_adapter)
}

fn page(assessment: &Assessment<'_>, describe: fn(&AdapterReport) -> String) -> String {
    let report = assessment.report;
    let mut text = String::new();
    for adapter in &report.adapters {
        text += &(describe(adapter) + &findings(assessment, adapter));
        text.extend(adapter.stress.as_ref().map(describe_stress));
        text += "\n";
    }
    for changes in assessment.changes.chunk_by(|one, next| one.adapter == next.adapter) {
        let _ = writeln!(text, "Changes on {}:", changes[0].adapter);
        text.extend(changes.iter().map(|change| format!("  {change}\n")));
    }
    if assessment.expectations.baseline.is_some() && assessment.changes.is_empty() && report.is_finished {
        text += "Nothing has changed since the baseline.\n";
    }
    text.extend(report.notes.iter().chain(&report.failures).flat_map(|line| [line, "\n"]));
    text.extend(report.would_use.iter().map(|device| format!("Keel would use {device}.\n")));
    text
}

fn findings(assessment: &Assessment<'_>, adapter: &AdapterReport) -> String {
    let mut text = String::new();
    for kernel in adapter.kernels.iter().filter(|kernel| has_failed(kernel.outcome)) {
        let known = if assessment.is_known(adapter, kernel) { ", as was known" } else { "" };
        let cause = kernel.cause.as_deref().unwrap_or_default();
        let _ = writeln!(text, "  {}: {}{known}: {cause}", kernel.name(), kernel.outcome);
        text.extend(
            kernel.reproduction.iter().map(|folder| format!("    reproduction: {}\n", folder.display())),
        );
    }
    text.extend(adapter.failures.iter().map(|failure| format!("  device: {failure}\n")));
    let count = |is_counted: fn(Outcome) -> bool| {
        adapter.kernels.iter().filter(|kernel| is_counted(kernel.outcome)).count()
    };
    let counts = [
        (count(|outcome| outcome == Outcome::Passed), "passed"),
        (count(has_failed), "failed"),
        (count(|outcome| outcome == Outcome::NotRun), "not run"),
        (count(|outcome| outcome == Outcome::Unsupported), "unsupported"),
    ];
    let counts: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    let verdict = match count(Outcome::is_failure) + adapter.failures.len() {
        _ if assessment.report.would_use.is_none() => "",
        _ if !adapter.is_usable => " It cannot run models.",
        0 => " It works.",
        _ => " It can run models, without any kernel that fails steadily.",
    };
    text + &format!(
        "  Kernels: {}.{verdict}\n",
        if counts.is_empty() { "none".into() } else { counts.join(", ") }
    )
}

fn heading(adapter: &AdapterReport, is_detailed: bool) -> String {
    let AdapterReport { number, name, backend, driver, .. } = adapter;
    let kind = if adapter.is_software { ", software" } else { "" };
    let limits: Vec<String> = adapter.limits.iter().map(|(name, limit)| format!("{name} {limit}")).collect();
    let mut text = format!("Adapter {number}: {name} on {backend} ({driver}{kind})\n");
    let lists =
        [("capabilities", &adapter.capabilities), ("limits", &limits), ("features", &adapter.features)];
    for (label, items) in &lists[..if is_detailed { lists.len() } else { 1 }] {
        let _ =
            writeln!(text, "  {label}: {}", if items.is_empty() { "none".into() } else { items.join(", ") });
    }
    let remarks = remarks(adapter).into_iter().chain(matrices(adapter).filter(|_| is_detailed));
    text.extend(remarks.map(|remark| format!("  {remark}\n")));
    text.extend(adapter.advice.iter().map(|advice| format!("  advice: {advice}\n")));
    text
}

/// All that is known of it, with a row for each kernel.
pub(in crate::cli) fn describe_adapter(adapter: &AdapterReport) -> String {
    heading(adapter, true) + &table(adapter)
}

fn table(adapter: &AdapterReport) -> String {
    if adapter.kernels.is_empty() {
        return String::new();
    }
    let titles = ["", "kernel", "for", "result", "error", "G/s", ""].map(String::from);
    let rows = [titles].into_iter().chain(adapter.kernels.iter().map(kernel_row));
    let chosen = if adapter.kernels.iter().any(|kernel| kernel.is_chosen) { "* chosen. " } else { "" };
    terminal::table("  ", rows.map(Vec::from))
        + &format!(
            "  {chosen}Error is relative to the result's size. G/s is billions of multiply-adds or values a second.\n"
        )
}

/// The adapter's memory, and whatever else is not the same for every adapter.
fn remarks(adapter: &AdapterReport) -> Vec<String> {
    let shared = if adapter.shares_memory { ", shared with the CPU" } else { "" };
    let mut remarks =
        Vec::from_iter(adapter.room.map(|bytes| format!("room for a model: {}{shared}", HumanBytes(bytes))));
    remarks.extend(
        adapter
            .same_card_as
            .map(|number| format!("the same card as adapter {number}, so its memory counts once")),
    );
    remarks.extend(
        (!adapter.is_conformant).then(|| "its driver has not passed Vulkan's conformance tests".into()),
    );
    remarks
}

fn matrices(adapter: &AdapterReport) -> impl Iterator<Item = String> {
    let mut by_obstacle = BTreeMap::<Option<&str>, Vec<&str>>::new();
    for matrix in &adapter.matrices {
        by_obstacle.entry(matrix.obstacle.as_deref()).or_default().push(&matrix.shape);
    }
    by_obstacle.into_iter().map(|(obstacle, shapes)| match obstacle {
        None => format!("matrices: {}", shapes.join(", ")),
        Some(obstacle) => format!("matrices not used ({obstacle}): {}", shapes.join(", ")),
    })
}

fn kernel_row(kernel: &KernelReport) -> [String; 7] {
    let remark = match (&kernel.cause, kernel.outcome) {
        (Some(cause), _) => cause.clone(),
        (None, Outcome::Unsupported) => format!("needs {}", kernel.needs.join(", ")),
        (None, _) => String::new(),
    };
    [
        if kernel.is_chosen { "*" } else { "" }.into(),
        kernel.variant.clone(),
        format!("{} {}", kernel.compiled_for, kernel.shape).trim().into(),
        kernel.outcome.to_string(),
        kernel.error.map(|error| format!("{error:.0e}")).unwrap_or_default(),
        figure(kernel.speed),
        remark,
    ]
}

fn figure(value: Option<f64>) -> String {
    value.map(|value| format!("{value:.2}")).unwrap_or_default()
}

fn describe_stress(stress: &StressReport) -> String {
    let StressReport { seed, filled_bytes, total, periods, errors_per_hour, drift, .. } = stress;
    let row = |name: String, period: &Period| {
        let counts = [
            period.problems.to_string(),
            HumanBytes(period.checked_bytes).to_string(),
            period.errors.to_string(),
        ];
        [name].into_iter().chain(counts).chain([period.speed, period.bandwidth].map(figure)).collect()
    };
    let clock = |seconds: u64| format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let titles = ["until", "problems", "memory checked", "errors", "product G/s", "memory GB/s"]
        .map(String::from)
        .into();
    let each = periods.iter().map(|period| row(clock(period.until_seconds as u64), period));
    let drift = drift.map_or("the run was too short to tell a drift".into(), |drift| {
        format!("the product's speed drifted by {:+.1}%", 100.0 * drift)
    });
    format!("  Stress from seed {seed}, with {} of memory filled:\n", HumanBytes(*filled_bytes))
        + &terminal::table("    ", [titles].into_iter().chain(each).chain([row("all".into(), total)]))
        + &format!("  {errors_per_hour:.1} errors an hour; {drift}.\n")
}
