//! A model's RoPE frequencies, with whatever scaling it was trained with.

use std::f64::consts::TAU;

use super::Weights;
use crate::error::{Problem, quoted};
use crate::format::{Checkpoint, Key};
use crate::graph::{Pairing, Rotary};

/// Newer releases of `transformers` moved the settings from `rope_scaling` to `rope_parameters`.
macro_rules! scaling_key {
    ($gguf:literal, $($name:literal),+) => {
        Key { gguf: $gguf, config: &[$(concat!("rope_scaling.", $name), concat!("rope_parameters.", $name)),+] }
    };
}

const BASE: Key = Key { gguf: "rope.freq_base", config: &["rope_theta", "rope_parameters.rope_theta"] };
const TURNED: Key = Key { gguf: "rope.dimension_count", config: &[] };
const SCALING: Key = scaling_key!("rope.scaling.type", "rope_type", "type");
const FACTOR: Key = scaling_key!("rope.scaling.factor", "factor");
const OLD_FACTOR: Key = Key { gguf: "rope.scale_linear", config: &[] };
const LOW_FACTOR: Key = scaling_key!("", "low_freq_factor");
const HIGH_FACTOR: Key = scaling_key!("", "high_freq_factor");
const ORIGINAL_CONTEXT: Key =
    scaling_key!("rope.scaling.original_context_length", "original_max_position_embeddings");

const DEFAULT_BASE: f64 = 10_000.0;

pub(super) fn read(
    checkpoint: &Checkpoint,
    weights: &mut Weights<'_>,
    head_size: usize,
    pairing: Pairing,
) -> Result<Rotary, Problem> {
    let turned = checkpoint.size(TURNED)?.unwrap_or(head_size);
    if turned > head_size || !turned.is_multiple_of(2) {
        return Err(Problem::damaged(format!("RoPE cannot turn {turned} values of a head of {head_size}")));
    }
    let pairs = turned / 2;
    let base = checkpoint.positive(BASE)?.unwrap_or(DEFAULT_BASE);
    let mut frequencies: Vec<f64> = (0..pairs).map(|pair| base.powf(-(pair as f64) / pairs as f64)).collect();

    match checkpoint.text(SCALING)?.as_deref() {
        Some("none" | "default") => {}
        None | Some("linear") => {
            let factor = checkpoint.positive(FACTOR)?.or(checkpoint.positive(OLD_FACTOR)?).unwrap_or(1.0);
            frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
        }
        Some("llama3") => scale_as_llama3(checkpoint, &mut frequencies)?,
        Some(other) => {
            return Err(Problem::unsupported(
                format!("the RoPE scaling {}", quoted(other)),
                "linear and llama3",
            ));
        }
    }
    // GGUF stores Llama 3's scaling as a divisor for each pair.
    if weights.has("rope_freqs.weight") {
        let divisors = weights.vector("rope_freqs.weight", pairs);
        frequencies
            .iter_mut()
            .zip(&*divisors)
            .for_each(|(frequency, &divisor)| *frequency /= f64::from(divisor));
    }
    if !frequencies.iter().all(|frequency| frequency.is_finite()) {
        return Err(Problem::damaged("the RoPE frequencies are not finite"));
    }
    Ok(Rotary { frequencies: frequencies.into(), pairing })
}

/// Slows the pairs that made few turns over the original context, keeps those that made many,
/// and blends between.
fn scale_as_llama3(checkpoint: &Checkpoint, frequencies: &mut [f64]) -> Result<(), Problem> {
    let number = |key| checkpoint.required(key, Checkpoint::positive);
    let (factor, context) = (number(FACTOR)?, number(ORIGINAL_CONTEXT)?);
    let (low, high) = (number(LOW_FACTOR)?, number(HIGH_FACTOR)?);
    for frequency in frequencies {
        let turns = context * *frequency / TAU;
        let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
        *frequency *= kept + (1.0 - kept) / factor;
    }
    Ok(())
}
