//! What `keel report` is asked to do.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use keel_engine::tools::Shape;

use super::work::Work;
use crate::cli::speeds::Sizes;

pub(super) const STREAMS: usize = 8;

#[derive(Args)]
pub(crate) struct Report {
    /// The folder to write report.md and report.jsonl in [default: keel-report-DATE-TIME]
    #[arg(short, long, value_name = "FOLDER")]
    pub(super) output: Option<PathBuf>,
    /// The adapter, by its number or a part of its name [default: the best that KEEL_DEVICE allows]
    #[arg(long, value_name = "ADAPTER")]
    pub(super) device: Option<String>,
    /// llama-bench, or a folder that has it [default: llama.cpp beside this program, else PATH]
    #[arg(long, value_name = "PATH")]
    pub(super) peer: Option<PathBuf>,
    /// A copy of tests/fixtures [default: fixtures beside this program, else tests/fixtures]
    #[arg(long, value_name = "FOLDER")]
    pub(super) fixtures: Option<PathBuf>,
    /// Random weights to time, as in keel bench; may be repeated [default: codellama-7b:Q4_0 and llama3.2-3b:Q4_K_M]
    #[arg(long, value_name = "NAME:QUANT")]
    pub(super) shape: Vec<Shape>,
    /// A GGUF file to time, in place of those defaults; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(super) model: Vec<PathBuf>,
    /// Tokens in the prompt that prefill is timed on
    #[arg(long, value_name = "TOKENS", default_value_t = 512, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(super) prefill: u32,
    /// Tokens that decode is timed on
    #[arg(long, value_name = "TOKENS", default_value_t = 64, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(super) decode: u32,
    /// Decode is also timed after this many tokens
    #[arg(long, value_name = "TOKENS", default_value_t = 8192, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(super) depth: u32,
    /// How many times to measure; the median is reported
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    pub(super) runs: u32,
    /// The time for all of it. A step that takes more than its share is stopped, and its results so far are kept
    #[arg(long, default_value = "7.8", value_parser = parse_minutes)]
    pub(super) minutes: Duration,
    /// Only these parts
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    pub(super) only: Vec<Part>,
    /// A report runs each piece of its work as a child with this flag.
    #[arg(long, hide = true, value_parser = |text: &str| serde_json::from_str::<Work>(text))]
    pub(super) work: Option<Work>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Part {
    Doctor,
    Fixtures,
    Speed,
}

fn parse_minutes(text: &str) -> Result<Duration, &'static str> {
    let minutes = text.parse::<f64>().ok().filter(|minutes| *minutes > 0.0 && *minutes <= 1440.0);
    minutes
        .map(|minutes| Duration::from_secs_f64(60.0 * minutes))
        .ok_or("it must be above 0, and at most 1440")
}

impl Report {
    pub(super) fn has(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }

    /// The sizes of the speeds that are timed without depth.
    pub(super) fn sizes(&self) -> Sizes {
        let [prefill, decode, runs] = [self.prefill, self.decode, self.runs].map(|count| count as usize);
        Sizes { prefill, decode, runs, depth: None, streams: Some(STREAMS) }
    }
}
