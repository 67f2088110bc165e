//! `keel bench`

use std::path::PathBuf;

use clap::{Args, value_parser};
use keel_engine::tools::{self, Accuracy, Shape};
use keel_engine::{DeviceStatus, Source};
use serde::Serialize;

use super::scratch::Scratch;
use super::speeds::{self, Depth, Sizes, Speed, Stopwatch};
use super::{Failure, profile, resolve, terminal};
use crate::settings;

#[derive(Args)]
pub(super) struct Bench {
    /// A GGUF file, a safetensors folder, hf.co/OWNER/REPO[:QUANT], or a stored model's name
    #[arg(required_unless_present = "shape", conflicts_with = "shape")]
    model: Option<PathBuf>,
    /// Random weights with the dimensions of smollm2-135m, qwen3.5-0.8b, gemma3-1b, granite3.1-1b-a400m, tinyllama, llama3.2-3b, codellama-7b, mistral-7b, llama3.1-8b or qwen2.5-14b
    #[arg(long, value_name = "NAME:QUANT")]
    shape: Option<Shape>,
    /// Save those weights as a GGUF file, instead of measuring them
    #[arg(long, value_name = "FILE", requires = "shape", conflicts_with = "model")]
    write: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "write")]
    force: bool,
    /// Devices to try, in order: auto, gpu, cpu, adapter numbers or parts of names [default: KEEL_DEVICE, else auto]
    #[arg(long, value_name = "LIST")]
    device: Option<String>,
    /// Tokens in the prompt that prefill is timed on
    #[arg(long, value_name = "TOKENS", default_value_t = 256, value_parser = value_parser!(u32).range(1..=1 << 20))]
    prefill: u32,
    /// Tokens that decode is timed on
    #[arg(long, value_name = "TOKENS", default_value_t = 64, value_parser = value_parser!(u32).range(1..=1 << 20))]
    decode: u32,
    /// Also time decode, and a chat's next turn, after this many tokens
    #[arg(long, value_name = "TOKENS", value_parser = value_parser!(u32).range(1..=1 << 20))]
    depth: Option<u32>,
    /// Also time this many answers decoded at once
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..=64))]
    streams: Option<u32>,
    /// How many times to measure; the median is reported
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Time each kernel instead, in a step of prefill and in one of decode after it (or after --depth)
    #[arg(long, conflicts_with = "streams")]
    profile: bool,
    /// Measure instead how far the device's predictions are from the CPU's in f32
    #[arg(long, conflicts_with_all = ["streams", "depth", "profile"])]
    accuracy: bool,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    model: String,
    quantization: String,
    device: DeviceStatus,
    load_seconds: f64,
    prefill: Speed,
    decode: Speed,
    #[serde(skip_serializing_if = "Option::is_none")]
    streams: Option<Speed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<Depth>,
}

impl Bench {
    pub(super) fn run(self) -> Result<(), Failure> {
        let Some(shape) = &self.shape else {
            let model = self.model.clone().unwrap_or_default();
            return self.measure(
                model.to_string_lossy().into(),
                resolve::source(&model, crate::store::Depth::Settings)?,
            );
        };
        speeds::catch_interrupts();
        let write = |path: &PathBuf| {
            log::info!("writing random weights to {}", path.display());
            shape.write(path, self.force, speeds::is_interrupted)
        };
        if let Some(path) = &self.write {
            return Ok(write(path)?);
        }
        let folder = Scratch::new()?;
        let path = folder.path().join("shape.gguf");
        write(&path)?;
        self.measure(shape.to_string(), path.into())
    }

    fn measure(&self, name: String, source: Source) -> Result<(), Failure> {
        let [prefill, decode] = [self.prefill, self.decode].map(|tokens| tokens as usize);
        let [depth, streams] = [self.depth, self.streams].map(|count| count.map(|count| count as usize));
        if self.profile {
            let options = settings::load_options(self.device.clone(), Some(depth.unwrap_or(prefill) + 1))?;
            let profile = tools::profile(source, &options)?;
            return self.print(&profile, profile::tables(&profile));
        }
        if self.accuracy {
            let accuracy = tools::accuracy(source, &settings::load_options(self.device.clone(), None)?)?;
            self.print(&accuracy, profile::errors(&accuracy))?;
            let most = Accuracy::MAX_MEAN_DIVERGENCE;
            return (accuracy.mean_divergence <= most).then_some(()).ok_or_else(|| {
                let way_out = "`keel doctor --model MODEL --prompt TEXT` finds where it leaves the CPU";
                Failure::Other(format!(
                    "a mean divergence beyond {most} is no rounding, so the device is wrong; {way_out}"
                ))
            });
        }
        let sizes = Sizes { prefill, decode, depth, streams, runs: self.runs as usize };
        let stopwatch = Stopwatch::load(source, settings::load_options(self.device.clone(), None)?, sizes)?;
        let report = Report {
            model: name,
            quantization: stopwatch.model.info().quantization.clone(),
            load_seconds: stopwatch.load_seconds,
            prefill: stopwatch.prefill()?,
            decode: stopwatch.decode()?,
            streams: streams.map(|streams| stopwatch.streams(streams)).transpose()?,
            depth: depth.map(|depth| stopwatch.at_depth(depth)).transpose()?,
            device: stopwatch.model.device(),
        };
        self.print(&report, report.lines(streams.unwrap_or(1)))
    }

    fn print(&self, report: &impl Serialize, text: String) -> Result<(), Failure> {
        terminal::print(&if self.json { format!("{:#}\n", serde_json::json!(report)) } else { text })
    }
}

impl Report {
    fn lines(&self, streams: usize) -> String {
        let line = |name: &str, speed: &Speed, note: String| {
            format!("{name:9}{:.1} tokens/s ({} tokens{note})\n", speed.tokens_per_second, speed.tokens)
        };
        let mut lines = format!("device   {}\nload     {:.2} s\n", self.device, self.load_seconds);
        lines += &line("prefill", &self.prefill, String::new());
        lines += &line("decode", &self.decode, String::new());
        lines.extend(
            self.streams.iter().map(|speed| line("streams", speed, format!(", in {streams} answers"))),
        );
        if let Some(Depth { tokens, decode, cold_seconds, next_turn_seconds }) = &self.depth {
            lines += &line("at depth", decode, format!(", after {tokens}"));
            lines += &format!(
                "turn     {next_turn_seconds:.2} s to the first token; {cold_seconds:.2} s from cold\n"
            );
        }
        lines
    }
}
