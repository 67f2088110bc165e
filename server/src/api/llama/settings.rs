//! A request's settings, as llama-server has them by default and as it reports them.

use keel_engine::{Overflow, Request};
use serde_json::{Value, json};

use crate::api::options::STAGES;
use crate::api::wire::NO_SEED;

/// Those that differ from Ollama's.
pub const DEFAULTS: &[(&str, f64)] =
    &[("temperature", 0.8), ("top_p", 0.95), ("min_p", 0.05), ("num_keep", 0.0)];

pub(super) fn of(request: &Request) -> Value {
    let sampling = &request.sampling;
    let count = |count: usize| i64::try_from(count).unwrap_or(-1);
    let max_tokens = request.max_tokens.map_or(-1, count);
    let name = |stage| STAGES.iter().find(|(known, ..)| known == stage).map(|(.., names)| names[0]);
    let mirostat = sampling.mirostat.unwrap_or_default();
    json!({
        "seed": sampling.seed.unwrap_or(NO_SEED),
        "temperature": sampling.temperature,
        "dynatemp_range": sampling.dynatemp_range, "dynatemp_exponent": sampling.dynatemp_exponent,
        "top_k": sampling.top_k, "top_p": sampling.top_p, "min_p": sampling.min_p, "typical_p": sampling.typical_p,
        "top_n_sigma": if sampling.top_n_sigma > 0.0 { sampling.top_n_sigma } else { -1.0 },
        "xtc_probability": sampling.xtc_probability, "xtc_threshold": sampling.xtc_threshold,
        "repeat_last_n": count(sampling.penalty_window), "repeat_penalty": sampling.repeat_penalty,
        "presence_penalty": sampling.presence_penalty, "frequency_penalty": sampling.frequency_penalty,
        "dry_multiplier": sampling.dry.multiplier, "dry_base": sampling.dry.base,
        "dry_allowed_length": sampling.dry.allowed_length, "dry_penalty_last_n": count(sampling.dry.window),
        "dry_sequence_breakers": sampling.dry.breakers,
        "mirostat": sampling.mirostat.map_or(0, |mirostat| 2 - u8::from(mirostat.fits_zipf)),
        "mirostat_tau": mirostat.tau, "mirostat_eta": mirostat.eta,
        "samplers": sampling.order.iter().filter_map(name).collect::<Value>(),
        "stop": request.stop,
        "max_tokens": max_tokens, "n_predict": max_tokens,
        "n_keep": if let Overflow::Shift { keep, .. } = request.overflow { count(keep) } else { 0 },
        "n_probs": request.logprobs.unwrap_or(0),
    })
}
