//! The flags of `keel doctor`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use keel_engine::tools::Speeds;

use crate::pool::KeepAlive;

const CHOOSING: &str = "Choosing what runs";
const FILTERS: [&str; 7] = ["thorough", "kernel", "format", "shape", "shard", "list", "correctness_only"];

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// Test only these adapters, by number or part of the name [default: KEEL_DEVICE, else all]
    #[arg(long, value_name = "LIST")]
    pub(super) device: Option<String>,
    /// Show each adapter's limits and features, and every kernel's result
    #[arg(long)]
    pub(super) verbose: bool,
    /// Write the report as JSON, to FILE or else in place of the text
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    pub(super) json: Option<PathBuf>,
    /// Write the report as JUnit XML, to FILE or else in place of the text
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    pub(super) junit: Option<PathBuf>,
    /// Where each failure gets its folder [default: reproductions in KEEL_HOME]
    #[arg(long, value_name = "FOLDER")]
    pub(super) reproductions: Option<PathBuf>,
    /// Fail only for what is worse than in this earlier report from --json
    #[arg(long, value_name = "FILE", conflicts_with_all = ["stress", "prompt", "replay"])]
    pub(super) baseline: Option<PathBuf>,
    /// Cases that may fail, one to a line
    #[arg(long, value_name = "FILE")]
    pub(super) known_failures: Option<PathBuf>,

    /// Name the cases, and run none
    #[arg(long, help_heading = CHOOSING, conflicts_with_all = ["json", "junit", "baseline", "stress"])]
    pub(super) list: bool,
    /// Test the matrix products with every weight format instead of two, and attention with heads of 64 to 512
    #[arg(long, help_heading = CHOOSING)]
    pub(super) thorough: bool,
    /// Only these kernel variants, such as rope or 'matmul_*'
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = CHOOSING)]
    pub(super) kernel: Vec<String>,
    /// Only these formats of weights or of the KV cache, such as Q6_K
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = CHOOSING)]
    pub(super) format: Vec<String>,
    /// Only these shapes: heads, such as 4x128, or a matrix's rows and columns, such as 14336x4096
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = CHOOSING)]
    pub(super) shape: Vec<String>,
    /// Only one part of the cases, such as 2/4
    #[arg(long, value_name = "PART/PARTS", value_parser = shard, help_heading = CHOOSING)]
    pub(super) shard: Option<[usize; 2]>,
    /// Only the kernels and shapes of this model: a file, a folder or a stored model's name
    #[arg(long, help_heading = CHOOSING)]
    pub(super) model: Option<PathBuf>,
    /// Time nothing
    #[arg(long, help_heading = CHOOSING)]
    pub(super) correctness_only: bool,

    /// Run the model on this text, and name the first operation at which the best adapter leaves the CPU
    #[arg(long, value_name = "TEXT", requires = "model", conflicts_with_all = FILTERS, help_heading = "Other tests")]
    pub(super) prompt: Option<String>,
    /// Stress the best adapter and its memory for this long, such as 90s or 1h30m
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with_all = ["model", "correctness_only"], help_heading = "Other tests")]
    pub(super) stress: Option<Duration>,
    /// The first seed for --stress [default: a new one]
    #[arg(long, requires = "stress", help_heading = "Other tests")]
    pub(super) seed: Option<u32>,
    /// Run a reproduction again
    #[arg(long, value_name = "FOLDER", conflicts_with_all = FILTERS, conflicts_with_all = ["model", "stress"], help_heading = "Other tests")]
    pub(super) replay: Option<PathBuf>,
    /// How many times to run it
    #[arg(long, value_name = "COUNT", requires = "replay", value_parser = value_parser!(u32).range(1..), help_heading = "Other tests")]
    pub(super) repeat: Option<u32>,
}

impl Arguments {
    pub(super) fn chooses_cases(&self) -> bool {
        [&self.kernel, &self.format, &self.shape].iter().any(|list| !list.is_empty())
            || self.shard.is_some()
            || self.model.is_some()
    }

    /// Only a report that is kept can become a baseline, and needs spreads.
    pub(super) fn speeds(&self) -> Speeds {
        match [&self.json, &self.junit, &self.baseline] {
            _ if self.correctness_only => Speeds::None,
            [None, None, None] => Speeds::Rough,
            _ => Speeds::WithSpread,
        }
    }
}

fn shard(text: &str) -> Result<[usize; 2], String> {
    match text.split_once('/').map(|(part, parts)| [part, parts].map(|number| number.trim().parse())) {
        Some([Ok(part), Ok(parts)]) if (1..=parts).contains(&part) => Ok([part, parts]),
        _ => Err("give a part, counted from 1, and the number of parts, such as 2/4".into()),
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed =
        KeepAlive::parse(text).map(|time| time.0).filter(|time| !time.is_zero() && !text.starts_with('-'));
    parsed.ok_or_else(|| "give a time with its unit, such as 90s, 10m or 1h30m".into())
}
