//! `keel inspect`

use std::path::PathBuf;

use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use keel_engine::{Inspection, Problem};
use serde::Serialize;

use super::terminal::{self, harmless};
use super::{Failure, resolve};

#[derive(Args)]
pub(super) struct Inspect {
    /// A GGUF file, a safetensors folder, a stored model, or hf.co/OWNER/REPO[:QUANT]
    model: PathBuf,
    #[command(flatten)]
    supplied: resolve::Supplied,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    model: String,
    runs: bool,
    #[serde(flatten)]
    inspection: Inspection,
}

impl Inspect {
    pub(super) fn run(self) -> Result<(), Failure> {
        let inspection = Inspection::of(self.supplied.apply(resolve::source(&self.model)?));
        let count = inspection.problems.len();
        let report = Report { model: self.model.display().to_string(), runs: count == 0, inspection };
        let text = match self.json {
            true => {
                serde_json::to_string_pretty(&report).expect("a report of strings and numbers serialises")
            }
            false => harmless(&report.lines().join("\n")),
        };
        terminal::print(&(text + "\n"))?;
        match count {
            0 => Ok(()),
            1 => Err(Failure::Other(format!("{} has a problem", report.model))),
            _ => Err(Failure::Other(format!("{} has {count} problems", report.model))),
        }
    }
}

impl Report {
    fn lines(&self) -> Vec<String> {
        let Inspection { architecture, info, problems, warnings, repairs, .. } = &self.inspection;
        let mut facts = vec![("model", self.model.clone())];
        facts.extend(architecture.iter().map(|name| ("architecture", name.escape_debug().to_string())));
        if let Some(info) = info {
            facts.extend([
                ("format", format!("{}, {}", info.format, info.quantization)),
                (
                    "parameters",
                    format!("{} in {}", HumanCount(info.parameters), HumanBytes(info.weight_bytes)),
                ),
                ("vocabulary", format!("{} tokens", HumanCount(info.vocabulary as u64))),
                ("trained context", format!("{} tokens", HumanCount(info.trained_context as u64))),
            ]);
        }
        facts.push(("runs", if self.runs { "yes" } else { "no" }.into()));

        let mut lines: Vec<_> = facts.iter().map(|(name, value)| format!("{name:16} {value}")).collect();
        let described = |Problem { cause, remedy, .. }: &Problem| format!("{cause}\n    remedy: {remedy}");
        for (title, items) in [
            ("Problems", problems.iter().map(described).collect()),
            ("Warnings", warnings.iter().map(described).collect()),
            ("Repaired at each load (`keel repair` writes a mended copy)", repairs.clone()),
        ] {
            if !items.is_empty() {
                lines.push(format!("\n{title}"));
                lines.extend(items.iter().map(|item| format!("  - {item}")));
            }
        }
        lines
    }
}
