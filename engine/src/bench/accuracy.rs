//! How far a device's predictions are from the CPU's in f32, on text that the model wrote itself.

use keel_core::Readback;
use serde::Serialize;

use super::Stepper;
use crate::error::{Error, Result};
use crate::{CpuPrecision, Event, LoadOptions, Model, Request, Source};

/// Tokens in a step of prefill.
const CHUNK: usize = 64;
/// The last chunk is decoded on the device, a token at a time.
const CHUNKS: usize = 4;

/// A device's error over every position of a text.
#[derive(Debug, Serialize)]
pub struct Accuracy {
    /// How many there were.
    pub positions: usize,
    /// The Kullback-Leibler divergence from the CPU's distribution, in nats.
    pub mean_divergence: f64,
    /// At the worst position.
    pub largest_divergence: f64,
    /// The fraction of positions where both find the same token likeliest.
    pub agreement: f64,
    /// What was measured.
    pub device: crate::DeviceStatus,
}

impl Accuracy {
    /// A mean divergence beyond this is no rounding. Activations in int8, the coarsest that Keel has, give a fiftieth of it.
    pub const MAX_MEAN_DIVERGENCE: f64 = 0.1;
}

/// Compares the device that `options` gives with the CPU.
pub fn accuracy(source: Source, options: &LoadOptions) -> Result<Accuracy> {
    let options = LoadOptions { context: Some(2 * CHUNKS * CHUNK), parallel: Some(CHUNK), ..options.clone() };
    let mut on_cpu = LoadOptions { gpu_layers: Some(0), kv_cache: Default::default(), ..options.clone() };
    on_cpu.device.cpu_precision = Some(CpuPrecision::F32);
    on_cpu.device.kernels = Some(String::new());
    let text = own_text(&Model::load_with(source.clone(), &on_cpu)?)?;
    let mut reference = Stepper::new(source.clone(), &on_cpu)?;
    let mut subject = Stepper::new(source, &options)?;

    // Until a device has been timed, it cuts steps into pieces too small for the kernels of prefill.
    subject.step(subject.batch(&text[..CHUNK], 0, CHUNK, Readback::Best))?;
    let mut divergences = Vec::new();
    let mut agreed = 0;
    for (index, chunk) in text.chunks(CHUNK).take(CHUNKS).enumerate() {
        let start = index * CHUNK;
        let step = if index + 1 == CHUNKS { 1 } else { CHUNK };
        let mut found = Vec::new();
        for ids in chunk.chunks(step) {
            found.extend(subject.step(subject.batch(
                ids,
                start + found.len(),
                ids.len(),
                Readback::Logits,
            ))?);
        }
        let expected = reference.step(reference.batch(chunk, start, chunk.len(), Readback::Logits))?;
        for (expected, found) in expected.iter().zip(found) {
            let pairs = log_softmax(&expected.logits).zip(log_softmax(&found.logits));
            divergences.push(pairs.map(|(expected, found)| expected.exp() * (expected - found)).sum::<f64>());
            agreed += usize::from(expected.best == found.best);
        }
    }
    Ok(Accuracy {
        positions: divergences.len(),
        mean_divergence: divergences.iter().sum::<f64>() / divergences.len() as f64,
        largest_divergence: divergences.iter().copied().fold(0.0, f64::max),
        agreement: agreed as f64 / divergences.len() as f64,
        device: subject.status(),
    })
}

fn own_text(model: &Model) -> Result<Vec<u32>> {
    let mut request = Request::text("The history of");
    (request.max_tokens, request.ignore_end, request.sampling.seed) = (Some(CHUNKS * CHUNK), true, Some(0));
    match model.generate(request)?.last().transpose()? {
        Some(Event::Done(summary)) => Ok(summary.tokens),
        _ => Err(Error::Stopped),
    }
}

fn log_softmax(logits: &[f32]) -> impl Iterator<Item = f64> {
    let peak = logits.iter().copied().fold(f32::MIN, f32::max);
    let shifted = logits.iter().map(move |logit| f64::from(logit - peak));
    let total = shifted.clone().map(f64::exp).sum::<f64>().ln();
    shifted.map(move |logit| logit - total)
}
