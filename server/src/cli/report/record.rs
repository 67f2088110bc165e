//! The results of a report, each of which is a line of `report.jsonl`.

use keel_engine::doctor::{KernelReport, Report};
use keel_engine::tools::Profile;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    Machine {
        keel: String,
        time: String,
        system: String,
        processor: String,
        threads: usize,
        memory: u64,
    },
    /// The adapters that the device list allows, before any is tested.
    Adapters(Report),
    /// The adapter that the rest is about, and how it is measured.
    Subject {
        number: usize,
        label: String,
        method: String,
    },
    Kernel(KernelReport),
    /// The doctor's whole report, which also says what it chose.
    Doctor(Report),
    Fixture(Checked),
    Speed(Timed),
    Profile {
        model: String,
        context: usize,
        profile: Profile,
    },
    Note(String),
    /// The title of a step that has begun. If nothing ends it, the machine hung there.
    Started(String),
    Step {
        title: String,
        seconds: f64,
        failure: Option<String>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Checked {
    pub rung: String,
    pub model: String,
    /// How many fixtures each rung is to run.
    pub total: usize,
    pub difference: Option<f32>,
    pub limit: f32,
    /// Whether any of its kernels was on that rung.
    pub used_the_rung: bool,
    /// Errors, faults and dropped kernels.
    pub problems: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Timed {
    pub model: String,
    pub program: Program,
    pub measure: Measure,
    /// The median of `runs`.
    pub tokens_per_second: f64,
    pub runs: Vec<f64>,
    /// The kernels or flags in use.
    pub method: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Program {
    Keel,
    LlamaCpp,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Measure {
    Prefill,
    Decode,
    Depth,
    Streams,
    /// As many tokens of one sequence as there are streams, in one step. `llama-bench` has nothing nearer to them.
    Batch,
}

impl Checked {
    pub(super) fn has_passed(&self) -> bool {
        self.problems.is_empty() && self.difference.is_some_and(|difference| difference <= self.limit)
    }
}

impl Record {
    pub(super) fn is_failure(&self) -> bool {
        match self {
            Self::Adapters(report) => !report.failures.is_empty(),
            Self::Kernel(kernel) => kernel.outcome.is_failure(),
            Self::Fixture(checked) => !checked.has_passed(),
            Self::Step { failure, .. } => failure.is_some(),
            _ => false,
        }
    }
}
