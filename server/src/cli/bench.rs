//! `keel bench`

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use keel_engine::bench::{self, Shape};
use keel_engine::{DeviceStatus, Error, Event, Generation, Input, Model, Request, Source, Summary};
use serde::Serialize;

use super::{Failure, cannot, profile, resolve, terminal};
use crate::settings;

/// New tokens in a chat's next turn.
const TURN_TOKENS: usize = 24;

static STOPPED: AtomicBool = AtomicBool::new(false);

#[derive(Args)]
pub(super) struct Bench {
    /// A GGUF file, a safetensors folder, hf.co/OWNER/REPO[:QUANT], or a stored model's name
    #[arg(required_unless_present = "shape", conflicts_with = "shape")]
    model: Option<PathBuf>,
    /// Random weights with the dimensions of tinyllama, llama3.2-3b, codellama-7b, mistral-7b, llama3.1-8b or qwen2.5-14b
    #[arg(long, value_name = "NAME:QUANT")]
    shape: Option<Shape>,
    /// Save those weights as a GGUF file, instead of measuring them
    #[arg(long, value_name = "FILE", requires = "shape", conflicts_with = "model")]
    write: Option<PathBuf>,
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

#[derive(Serialize)]
struct Speed {
    tokens: usize,
    tokens_per_second: f64,
    runs: Vec<f64>,
}

#[derive(Serialize)]
struct Depth {
    tokens: usize,
    decode: Speed,
    /// To the first token of the answer.
    cold_seconds: f64,
    next_turn_seconds: f64,
}

impl Bench {
    pub(super) fn run(self) -> Result<(), Failure> {
        let Some(shape) = &self.shape else {
            let model = self.model.clone().unwrap_or_default();
            return self.measure(model.to_string_lossy().into(), resolve::source(&model)?);
        };
        // Without a handler, Ctrl-C would leave gigabytes behind.
        let _ = ctrlc::set_handler(|| STOPPED.store(true, Ordering::Relaxed));
        let write = |path: &PathBuf| {
            log::info!("writing random weights to {}", path.display());
            shape.write(path, || STOPPED.load(Ordering::Relaxed))
        };
        if let Some(path) = &self.write {
            return Ok(write(path)?);
        }
        // Not the system's folder for temporary files, which is often in memory.
        let cache = settings::home()?.join("cache");
        let folder = std::fs::create_dir_all(&cache).and_then(|()| tempfile::tempdir_in(&cache));
        let folder = folder.map_err(cannot(format!("make a folder in {}", cache.display())))?;
        let path = folder.path().join("shape.gguf");
        write(&path)?;
        self.measure(shape.to_string(), path.into())
    }

    fn measure(&self, name: String, source: Source) -> Result<(), Failure> {
        let [prefill, decode] = [self.prefill, self.decode].map(|tokens| tokens as usize);
        let [depth, streams] = [self.depth, self.streams].map(|count| count.map(|count| count as usize));
        if self.profile {
            let options = settings::load_options(self.device.clone(), Some(depth.unwrap_or(prefill) + 1))?;
            let profile = bench::profile(source, &options)?;
            return self.print(&profile, profile::tables(&profile));
        }
        if self.accuracy {
            let accuracy = bench::accuracy(source, &settings::load_options(self.device.clone(), None)?)?;
            return self.print(&accuracy, profile::errors(&accuracy));
        }
        let deepest = depth.map_or(0, |depth| depth + TURN_TOKENS + decode + 2);
        // Each stream holds whole pages of the KV cache.
        let together = streams.map_or(0, |streams| streams * (decode + 2).next_multiple_of(64));
        let needed = (prefill + 1).max(decode + 2).max(deepest).max(together);
        let mut options = settings::load_options(self.device.clone(), Some(needed))?;
        options.parallel = streams.or(options.parallel);
        let started = Instant::now();
        let model = Model::load_with(source, &options)?;
        let load_seconds = started.elapsed().as_secs_f64();
        if model.context() < needed {
            let context = model.context();
            return Err(Failure::Other(format!(
                "the benchmark needs {needed} tokens and the model's context holds {context}; lower --prefill, --decode or --depth"
            )));
        }

        // The first steps pay for page faults, and for drivers that compile on first use.
        let ask = |prompt, answer| start(&model, random(&model, prompt), answer, false);
        finish(ask(prefill.min(32), 2)?)?;
        let faults = model.device().faults;
        let together = |streams: usize| {
            self.speed(streams * (decode + 1), || {
                let started = Instant::now();
                let answers = (0..streams).map(|_| ask(1, decode + 1)).collect::<Result<Vec<_>, _>>()?;
                answers.into_iter().try_for_each(|answer| finish(answer).map(drop))?;
                Ok(started.elapsed())
            })
        };
        let report = Report {
            model: name,
            quantization: model.info().quantization.clone(),
            load_seconds,
            prefill: self.speed(prefill, || Ok(finish(ask(prefill, 1)?)?.prompt_time))?,
            decode: self.speed(decode, || Ok(finish(ask(1, decode + 1)?)?.answer_time))?,
            streams: streams.map(together).transpose()?,
            depth: depth.map(|depth| self.at_depth(&model, depth)).transpose()?,
            device: model.device(),
        };
        if report.device.faults > faults {
            log::warn!("the device failed during the benchmark, so these times include its recovery");
        }
        self.print(&report, report.lines(streams.unwrap_or(1)))
    }

    fn at_depth(&self, model: &Model, tokens: usize) -> Result<Depth, Failure> {
        let (history, decode, mut turns) = (random(model, tokens), self.decode as usize, Vec::new());
        let cold_seconds = finish(start(model, history.clone(), 1, true)?)?.prompt_time.as_secs_f64();
        let decode = self.speed(decode, || {
            let prompt = [history.clone(), random(model, TURN_TOKENS)].concat();
            let summary = finish(start(model, prompt, decode + 1, true)?)?;
            turns.push(summary.prompt_time.as_secs_f64());
            Ok(summary.answer_time)
        })?;
        Ok(Depth { tokens, decode, cold_seconds, next_turn_seconds: median(&turns) })
    }

    fn speed(
        &self,
        tokens: usize,
        mut time: impl FnMut() -> Result<Duration, Failure>,
    ) -> Result<Speed, Failure> {
        let runs = (0..self.runs).map(|_| time().map(|time| tokens as f64 / time.as_secs_f64()));
        let runs = runs.collect::<Result<Vec<_>, _>>()?;
        Ok(Speed { tokens, tokens_per_second: median(&runs), runs })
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

/// Random tokens cost what text costs.
fn random(model: &Model, count: usize) -> Vec<u32> {
    std::iter::repeat_with(|| fastrand::u32(..model.info().vocabulary as u32)).take(count).collect()
}

fn start(model: &Model, prompt: Vec<u32>, answer_tokens: usize, reuses: bool) -> Result<Generation, Error> {
    let mut request = Request::new(Input::Tokens(prompt));
    (request.max_tokens, request.ignore_end, request.reuse_prefix) = (Some(answer_tokens), true, reuses);
    (request.sampling.temperature, request.speculate) = (0.0, false);
    model.generate(request)
}

fn finish(generation: Generation) -> Result<Summary, Failure> {
    match generation.take_while(|_| !STOPPED.load(Ordering::Relaxed)).last().transpose()? {
        Some(Event::Done(summary)) => Ok(summary),
        _ => Err(Failure::Other("the benchmark was interrupted".into())),
    }
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}
