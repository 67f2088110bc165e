//! `keel inspect`

use std::path::PathBuf;

use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use keel_engine::{DraftInfo, Inspection, KvCache, MemoryPlan, ModelInfo, Problem};
use serde::Serialize;

use super::terminal::{self, harmless};
use super::{Failure, resolve};
use crate::settings;
use crate::store::Depth;

#[derive(Args)]
pub(super) struct Inspect {
    /// A GGUF file, a safetensors folder, a stored model, or hf.co/OWNER/REPO[:QUANT]
    model: PathBuf,
    #[command(flatten)]
    supplied: resolve::Supplied,
    /// The context size to plan memory for
    #[arg(long, value_name = "TOKENS", default_value_t = 4096)]
    context: usize,
    /// The KV cache to plan memory for: f16 or q8_0 [default: KEEL_KV_CACHE_TYPE, else f16]
    #[arg(long, value_name = "TYPE")]
    kv_cache: Option<KvCache>,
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
    memory: Option<Memory>,
}

#[derive(Serialize)]
struct Memory {
    context: usize,
    total: u64,
    #[serde(flatten)]
    plan: MemoryPlan,
}

impl Inspect {
    pub(super) fn run(self) -> Result<(), Failure> {
        let (source, integrity) = resolve::unchecked(&self.model)?;
        let source = self.supplied.apply(source);
        let mut inspection = Inspection::of(source.clone());
        // These come first, since they explain the rest.
        inspection.problems.splice(..0, integrity.problems(Depth::Everything));
        let count = inspection.problems.len();
        let mut options = settings::load_options(None, None)?;
        let memory = inspection.info.as_ref().filter(|_| count == 0).map(|info| {
            let context = self.context.min(info.trained_context);
            options.context = Some(context);
            options.kv_cache = self.kv_cache.unwrap_or(options.kv_cache);
            MemoryPlan::of(source, &options).map(|plan| Memory { context, total: plan.total(), plan })
        });
        let model = self.model.display().to_string();
        let memory = memory.transpose()?;
        let report = Report { model, runs: count == 0, inspection, memory };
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

fn weights(info: &ModelInfo) -> String {
    format!("{} in {}", HumanCount(info.parameters), HumanBytes(info.weight_bytes))
}

impl Report {
    fn lines(&self) -> Vec<String> {
        let Inspection { architecture, info, draft, problems, warnings, repairs, .. } = &self.inspection;
        let mut facts = vec![("model", self.model.clone())];
        facts.extend(architecture.iter().map(|name| ("architecture", name.escape_debug().to_string())));
        if let Some(info) = info {
            facts.extend([
                ("made to", format!("{:?}", info.task).to_lowercase()),
                ("format", format!("{}, {}", info.format, info.quantization)),
                ("parameters", weights(info)),
                ("vocabulary", format!("{} tokens", HumanCount(info.vocabulary as u64))),
                ("trained context", format!("{} tokens", HumanCount(info.trained_context as u64))),
            ]);
        }
        facts.extend(draft.iter().map(|draft| match draft {
            DraftInfo::Model(info) => ("draft", format!("{}, {}", info.architecture, weights(info))),
            _ => ("draft", "its own head".into()),
        }));
        if let Some(Memory { context, plan, .. }) = &self.memory {
            facts.push(("memory", format!("{plan} at a context of {context}")));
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
