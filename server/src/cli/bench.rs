//! `keel bench`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use keel_engine::{Error, Event, Generation, Input, Model, Request, Summary};
use serde_json::json;

use super::{Failure, resolve, terminal};
use crate::settings;

#[derive(Args)]
pub(super) struct Bench {
    /// A GGUF file, a safetensors folder, hf.co/OWNER/REPO[:QUANT], or a stored model's name
    model: PathBuf,
    /// Devices to try, in order: auto, gpu, cpu, adapter numbers or parts of names [default: KEEL_DEVICE, else auto]
    #[arg(long, value_name = "LIST")]
    device: Option<String>,
    /// Tokens in the prompt that prefill is timed on
    #[arg(long, value_name = "TOKENS", default_value_t = 256, value_parser = value_parser!(u32).range(1..=1 << 20))]
    prefill: u32,
    /// Tokens that decode is timed on
    #[arg(long, value_name = "TOKENS", default_value_t = 64, value_parser = value_parser!(u32).range(1..=1 << 20))]
    decode: u32,
    /// How many times to measure; the median is reported
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub(super) fn run(self) -> Result<(), Failure> {
        let (prefill, decode) = (self.prefill as usize, self.decode as usize);
        let needed = (prefill + 1).max(decode + 2);
        let source = resolve::source(&self.model)?;
        let started = Instant::now();
        let model = Model::load_with(source, &settings::load_options(self.device, Some(needed))?)?;
        let load_time = started.elapsed();
        if model.context() < needed {
            let context = model.context();
            return Err(Failure::Other(format!(
                "the model's context holds {context} tokens; lower --prefill and --decode"
            )));
        }

        // The first steps pay for page faults, and for drivers that compile on first use.
        finish(start(&model, prefill.min(32), 2)?)?;
        let faults = model.device().faults;
        let (mut prefill_rates, mut decode_rates) = (Vec::new(), Vec::new());
        for _ in 0..self.runs {
            prefill_rates.push(rate(prefill, finish(start(&model, prefill, 1)?)?.prompt_time));
            decode_rates.push(rate(decode, finish(start(&model, 1, decode + 1)?)?.answer_time));
        }
        let device = model.device();
        if device.faults > faults {
            log::warn!("the device failed during the benchmark, so these times include its recovery");
        }

        let (prefill_rate, decode_rate) = (median(&prefill_rates), median(&decode_rates));
        terminal::print(&if self.json {
            let report = json!({
                "model": self.model.to_string_lossy(),
                "quantization": model.info().quantization,
                "device": device,
                "load_seconds": load_time.as_secs_f64(),
                "prefill": { "tokens": prefill, "tokens_per_second": prefill_rate, "runs": prefill_rates },
                "decode": { "tokens": decode, "tokens_per_second": decode_rate, "runs": decode_rates },
            });
            format!("{report:#}\n")
        } else {
            format!(
                "device   {device}\nload     {load_time:.2?}\n\
                 prefill  {prefill_rate:.1} tokens/s ({prefill} tokens)\ndecode   {decode_rate:.1} tokens/s ({decode} tokens)\n"
            )
        })
    }
}

/// Random tokens cost what text costs, and no earlier work is reused for them.
fn start(model: &Model, prompt_tokens: usize, answer_tokens: usize) -> Result<Generation, Error> {
    let token = || fastrand::u32(..model.info().vocabulary as u32);
    let mut request =
        Request::new(Input::Tokens(std::iter::repeat_with(token).take(prompt_tokens).collect()));
    (request.max_tokens, request.ignore_end, request.reuse_prefix) = (Some(answer_tokens), true, false);
    (request.sampling.temperature, request.speculate) = (0.0, false);
    model.generate(request)
}

fn finish(generation: Generation) -> Result<Summary, Error> {
    match generation.last().transpose()? {
        Some(Event::Done(summary)) => Ok(summary),
        _ => Err(Error::Stopped),
    }
}

fn rate(tokens: usize, time: Duration) -> f64 {
    tokens as f64 / time.as_secs_f64()
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}
