//! `keel doctor`

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::{HumanBytes, ProgressBar};
use keel_engine::doctor::{self, AdapterReport, KernelReport, Report};
use serde_json::json;

use super::{Failure, cannot, junit, terminal};
use crate::settings;

#[derive(Args)]
pub(super) struct Doctor {
    /// Test only these adapters, by number or part of the name [default: KEEL_DEVICE, else all]
    #[arg(long, value_name = "LIST")]
    device: Option<String>,
    /// Test the matrix products with every weight format instead of two, and attention with heads of 64 to 512
    #[arg(long)]
    thorough: bool,
    /// Print the report as JSON, for a bug ticket
    #[arg(long)]
    json: bool,
    /// Write the report as JUnit XML, to FILE or else in place of the table
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    junit: Option<PathBuf>,
}

impl Doctor {
    pub(super) fn run(self) -> Result<(), Failure> {
        let junit_is_printed = self.junit.as_ref().is_some_and(|path| path == "-");
        if self.json && junit_is_printed {
            return Err(Failure::Other(
                "--json and --junit cannot both be printed; give --junit a file".into(),
            ));
        }
        if let Some(path) = self.junit.as_ref().filter(|path| !junit_is_printed && holds_other_data(path)) {
            return Err(Failure::Other(format!(
                "{} exists and is not a report; choose another name",
                path.display()
            )));
        }
        let spinner = ProgressBar::new_spinner();
        let report =
            doctor::examine(&settings::device_options(self.device)?, self.thorough, |adapter, kernel| {
                spinner.set_message(terminal::harmless(&format!(
                    "{adapter}: {} {}",
                    kernel.variant, kernel.compiled_for
                )));
            });
        spinner.finish_and_clear();
        let report = report?;

        if let Some(path) = self.junit.as_ref().filter(|_| !junit_is_printed) {
            std::fs::write(path, junit::xml(&report)).map_err(cannot(format!("write {}", path.display())))?;
        }
        terminal::print(&match (self.json, junit_is_printed) {
            (true, _) => as_json(&report),
            (_, true) => junit::xml(&report),
            _ => as_text(&report),
        })?;
        let kernels = report.adapters.iter().flat_map(|adapter| &adapter.kernels);
        match report.failures.len() + kernels.filter(|kernel| kernel.outcome.is_failure()).count() {
            0 => Ok(()),
            count => Err(Failure::Other(format!("{count} checks of advertised capabilities failed"))),
        }
    }
}

fn holds_other_data(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = || File::open(path)?.take(5).read_to_end(&mut start);
    path.is_file() && { read }().is_ok_and(|length| length > 0) && start != b"<?xml"
}

fn as_json(report: &Report) -> String {
    let mut json = json!(report);
    json["keel"] = env!("CARGO_PKG_VERSION").into();
    json["platform"] = format!("{} {}", std::env::consts::OS, std::env::consts::ARCH).into();
    format!("{json:#}\n")
}

fn as_text(report: &Report) -> String {
    let mut text: String = report.adapters.iter().map(describe_adapter).collect();
    if report.adapters.is_empty() {
        text += "No GPU adapter was tested. If there is a GPU that the device list allows, install its Vulkan, Metal or DX12 driver.\n";
    }
    text.extend(report.notes.iter().chain(&report.failures).flat_map(|failure| [failure, "\n"]));
    text + &format!("Keel would use {}.\n", report.would_use.as_deref().unwrap_or("no device"))
}

pub(super) fn describe_adapter(adapter: &AdapterReport) -> String {
    let AdapterReport { number, name, backend, driver, .. } = adapter;
    let kind = if adapter.is_software { ", software" } else { "" };
    let limits: Vec<String> = adapter.limits.iter().map(|(name, limit)| format!("{name} {limit}")).collect();
    let mut text = format!("Adapter {number}: {name} on {backend} ({driver}{kind})\n");
    for (label, items) in
        [("capabilities", &adapter.capabilities), ("limits", &limits), ("features", &adapter.features)]
    {
        let _ =
            writeln!(text, "  {label}: {}", if items.is_empty() { "none".into() } else { items.join(", ") });
    }
    text.extend(remarks(adapter).iter().map(|remark| format!("  {remark}\n")));
    text.extend(adapter.advice.iter().map(|advice| format!("  advice: {advice}\n")));
    if adapter.kernels.is_empty() {
        return text;
    }
    text += &row(["", "kernel", "for", "result", "error", "G/s", ""]);
    text.extend(adapter.kernels.iter().map(describe_kernel));
    text + "  * chosen. Error is relative to the result's size. G/s is billions of multiply-adds or values a second.\n\n"
}

/// The adapter's memory, its matrices, and whatever else is not the same for every adapter.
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
    let mut by_obstacle = BTreeMap::<Option<&str>, Vec<&str>>::new();
    for matrix in &adapter.matrices {
        by_obstacle.entry(matrix.obstacle.as_deref()).or_default().push(&matrix.shape);
    }
    remarks.extend(by_obstacle.into_iter().map(|(obstacle, shapes)| match obstacle {
        None => format!("matrices: {}", shapes.join(", ")),
        Some(obstacle) => format!("matrices not used ({obstacle}): {}", shapes.join(", ")),
    }));
    remarks
}

fn describe_kernel(kernel: &KernelReport) -> String {
    let remark = match &kernel.cause {
        Some(cause) => cause.clone(),
        None if kernel.error.is_none() => format!("needs {}", kernel.needs.join(", ")),
        None => String::new(),
    };
    row([
        if kernel.is_chosen { "*" } else { "" },
        &kernel.variant,
        &kernel.compiled_for,
        &format!("{:?}", kernel.outcome).to_lowercase(),
        &kernel.error.map(|error| format!("{error:.0e}")).unwrap_or_default(),
        &kernel.speed.map(|speed| format!("{speed:.2}")).unwrap_or_default(),
        &remark,
    ])
}

fn row([mark, kernel, detail, result, error, speed, remark]: [&str; 7]) -> String {
    format!("  {mark:1} {kernel:22} {detail:12} {result:11} {error:>6} {speed:>9}  {remark}")
        .trim_end()
        .to_string()
        + "\n"
}
