//! The steps of a report, and how its time is shared between them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use keel_engine::doctor::AdapterReport;
use keel_engine::tools;

use super::arguments::{Part, Report};
use super::work::{ModelFile, Work};
use crate::cli::speeds::Sizes;

const SHAPES: [&str; 2] = ["codellama-7b:Q4_0", "llama3.2-3b:Q4_K_M"];
/// A step may take this many times its share, since most take less and leave the rest to those after them.
const MAX_OVERRUN: f64 = 2.5;

#[derive(Default)]
pub(super) struct Plan {
    pub steps: Vec<Step>,
    /// What is left out, and how to have it.
    pub omissions: Vec<String>,
}

pub(super) struct Step {
    pub title: String,
    pub action: Action,
    /// A file that no later step needs.
    pub frees: Option<PathBuf>,
    /// Roughly the seconds that the step takes on an ordinary card.
    weight: f64,
}

pub(super) enum Action {
    Keel(Work),
    Peer(ModelFile, Sizes),
}

impl Action {
    /// The model that it loads, and about how much context that gets.
    pub(super) fn load(&self) -> Option<(&ModelFile, usize)> {
        match self {
            Self::Keel(Work::Speeds(file, sizes)) | Self::Peer(file, sizes) => Some((file, sizes.context())),
            Self::Keel(Work::Profile(file, context)) => Some((file, context + 1)),
            Self::Keel(_) => None,
        }
    }
}

impl Plan {
    pub(super) fn new(
        asked: &Report,
        adapter: &AdapterReport,
        fixtures: Option<&Path>,
        has_peer: bool,
        scratch: &Path,
    ) -> Self {
        let mut plan = Self::default();
        if asked.has(Part::Doctor) {
            plan.add("Every kernel against the CPU".into(), 50.0, Action::Keel(Work::Doctor));
        }
        if asked.has(Part::Speed) {
            plan.add_models(asked, has_peer, scratch);
        }
        // These come last, since they keep most of their worth when they are cut short.
        if asked.has(Part::Fixtures) {
            plan.add_fixtures(adapter, fixtures, scratch);
        }
        plan
    }

    fn add_models(&mut self, asked: &Report, has_peer: bool, scratch: &Path) {
        if !has_peer {
            self.omissions.push("llama.cpp was not timed: put llama-bench on PATH, or give --peer".into());
        }
        let defaults =
            SHAPES.into_iter().map(String::from).filter(|_| asked.shape.is_empty() && asked.model.is_empty());
        for name in defaults.chain(asked.shape.iter().map(ToString::to_string)) {
            let file = ModelFile { name, path: scratch.join("shape.gguf") };
            self.add(
                format!("{}: writing random weights", file.name),
                15.0,
                Action::Keel(Work::Write(file.clone())),
            );
            self.add_speeds(&file, asked, has_peer);
            self.steps.last_mut().into_iter().for_each(|last| last.frees = Some(file.path.clone()));
        }
        for path in &asked.model {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into();
            self.add_speeds(&ModelFile { name, path: path.clone() }, asked, has_peer);
        }
    }

    fn add(&mut self, title: String, weight: f64, action: Action) {
        self.steps.push(Step { title, action, frees: None, weight });
    }

    fn add_fixtures(&mut self, adapter: &AdapterReport, folder: Option<&Path>, scratch: &Path) {
        let Some(folder) = folder else {
            return self
                .omissions
                .push("The fixtures were not found: run this in Keel's source, or give --fixtures".into());
        };
        for rung in tools::rungs() {
            if rung != "core" && !adapter.capabilities.iter().any(|advertised| advertised == rung) {
                self.omissions.push(format!(
                    "The fixtures were not run on {rung}, which the adapter does not advertise"
                ));
                continue;
            }
            let work = Work::Fixtures { rung: rung.into(), folder: folder.into(), cache: scratch.into() };
            self.add(format!("The fixtures on {rung}"), 45.0, Action::Keel(work));
        }
    }

    fn add_speeds(&mut self, file: &ModelFile, asked: &Report, has_peer: bool) {
        let name = &file.name;
        let shallow = asked.sizes();
        let depth = asked.depth as usize;
        let deep = Sizes { depth: Some(depth), streams: None, ..shallow };
        for (sizes, context, place) in [(shallow, shallow.prefill, ""), (deep, depth, " at depth")] {
            self.add(format!("{name}: Keel{place}"), 25.0, Action::Keel(Work::Speeds(file.clone(), sizes)));
            if has_peer {
                // The peer's first run on a file may meet a cold shader cache, so it gets more time.
                let weight = if sizes.depth.is_none() { 50.0 } else { 25.0 };
                self.add(format!("{name}: llama.cpp{place}"), weight, Action::Peer(file.clone(), sizes));
            }
            self.add(
                format!("{name}: profile{place}"),
                15.0,
                Action::Keel(Work::Profile(file.clone(), context)),
            );
        }
    }
}

/// How much of the time that is `left` the first of these steps may take. Each of the others keeps some of its share.
pub(super) fn allowance(steps: &[Step], left: Duration) -> Duration {
    let all: f64 = steps.iter().map(|step| step.weight).sum();
    let share = steps.first().map_or(1.0, |step| step.weight / all);
    left.mul_f64((MAX_OVERRUN * share).min(f64::midpoint(share, 1.0)))
}
