//! A model's RoPE frequencies, with whatever scaling it was trained with.

use std::f64::consts::TAU;

use serde_json::Value as Json;

use super::Net;
use crate::error::{Problem, quoted};
use crate::format::Key;
use crate::graph::{Pairing, Rotary};

/// Releases of `transformers` have kept these settings in several places.
macro_rules! key {
    ($gguf:literal, $($name:literal),+) => {
        Key { gguf: $gguf, config: &[$(
            concat!("rope_scaling.", $name),
            concat!("rope_parameters.", $name),
            concat!("rope_parameters.full_attention.", $name),
            $name
        ),+] }
    };
}

const BASE: Key = key!("rope.freq_base", "rope_theta", "rotary_emb_base");
const OLLAMA_BASE: Key = Key { gguf: "rope.global.freq_base", config: &[] };
const ROTARY_DIMENSIONS: Key = Key { gguf: "rope.dimension_count", config: &[] };
const ROTARY_FRACTION: Key = key!("", "partial_rotary_factor", "rotary_emb_fraction");
pub(super) const SCALING: Key = key!("rope.scaling.type", "rope_type", "type");
pub(super) const FACTOR: Key = key!("rope.scaling.factor", "factor");
const OLD_FACTOR: Key = Key { gguf: "rope.scale_linear", config: &[] };
pub(super) const ORIGINAL_CONTEXT: Key =
    key!("rope.scaling.original_context_length", "original_max_position_embeddings");
const MAGNITUDE: Key = key!("rope.scaling.attn_factor", "attention_factor");
const LOW_FACTOR: Key = key!("", "low_freq_factor");
const HIGH_FACTOR: Key = key!("", "high_freq_factor");
const FAST_TURNS: Key = key!("rope.scaling.yarn_beta_fast", "beta_fast");
const SLOW_TURNS: Key = key!("rope.scaling.yarn_beta_slow", "beta_slow");
const OLLAMA_FAST_TURNS: Key = Key { gguf: "rope.scaling.beta_fast", config: &[] };
const OLLAMA_SLOW_TURNS: Key = Key { gguf: "rope.scaling.beta_slow", config: &[] };
/// Each weighs the logarithm of YaRN's factor: the first in the magnitude, and the second in what divides it.
const SHARPENING: Key = key!("rope.scaling.mscale", "mscale");
pub(super) const DULLING: Key = key!("rope.scaling.yarn_log_multiplier", "mscale_all_dim");
const OLLAMA_DULLING: Key = Key { gguf: "rope.scaling.mscale_all_dim", config: &[] };
const ROUNDS_BOUNDS: Key = key!("", "truncate");
const SHORT_DIVISORS: Key = key!("", "short_factor");
const LONG_DIVISORS: Key = key!("", "long_factor");
const SECTIONS: Key = key!("rope.dimension_sections", "mrope_section");
const OLLAMA_SECTIONS: Key = Key { gguf: "rope.mrope_section", config: &[] };

const DEFAULT_BASE: f32 = 10_000.0;

pub(super) fn unscaled(base: f64, pairs: usize) -> Vec<f64> {
    (0..pairs).map(|pair| base.powf(-(pair as f64) / pairs as f64)).collect()
}

pub(super) fn names_a_scaling(net: &Net<'_>) -> Result<bool, Problem> {
    Ok(net.checkpoint.text(SCALING)?.is_some() || net.checkpoint.positive(FACTOR)?.is_some())
}

pub(super) fn read(net: &mut Net<'_>) -> Result<Rotary, Problem> {
    read_as(net, false)
}

/// Interleaved M-RoPE: pairs take the axes in turn, until an axis has had its section. Files may leave the `usual` ones out.
pub(super) fn read_with_axes(net: &mut Net<'_>, usual: [usize; 3]) -> Result<Rotary, Problem> {
    let rotary = read(net)?;
    let sections = net
        .checkpoint
        .by_layer(SECTIONS)?
        .or(net.checkpoint.by_layer(OLLAMA_SECTIONS)?)
        .unwrap_or(usual.into());
    let axis =
        |pair: usize| if sections.get(pair % 3).is_some_and(|count| pair < 3 * count) { pair % 3 } else { 0 };
    Ok(Rotary { axes: (0..rotary.frequencies.len()).map(|pair| axis(pair) as u8).collect(), ..rotary })
}

/// With `is_exact_yarn`, a scaling is YaRN that does not round its bounds, though the files do not say so.
pub(super) fn read_as(net: &mut Net<'_>, is_exact_yarn: bool) -> Result<Rotary, Problem> {
    let size = net.settings.heads.size;
    let is_implied = is_exact_yarn && names_a_scaling(net)?;
    let scaling = net.checkpoint.text(SCALING)?.or(is_implied.then(|| "yarn".into()));
    let part = (size as f32 * net.number(ROTARY_FRACTION)?.unwrap_or(1.0)) as usize;
    let is_proportional = scaling.as_deref() == Some("proportional");
    let turned = net.count(ROTARY_DIMENSIONS)?.unwrap_or(if is_proportional { size } else { part });
    if !(2..=size).contains(&turned) || !turned.is_multiple_of(2) {
        return Err(Problem::damaged(format!("RoPE cannot turn {turned} values of a head of {size}")));
    }
    net.export.key(ROTARY_DIMENSIONS.gguf, turned as u32);
    net.export.require(turned == size || !net.conventions.reorders_heads, "a partial RoPE");
    let base = f64::from(net.number(OLLAMA_BASE)?.or(net.number(BASE)?).unwrap_or(DEFAULT_BASE));
    let plain = unscaled(base, turned / 2);

    let mut magnitude = 1.0;
    let mut long = None;
    let (divisors, name) = match scaling.as_deref() {
        // GGUF keeps these two scalings as tensors of divisors.
        _ if net.tensors.has("rope_freqs.weight") => (stored(net, "rope_freqs.weight", plain.len()), None),
        _ if net.tensors.find("rope_factors_long.weight").is_some_and(|tensor| !tensor.data.is_empty()) => {
            (long_rope(net, &plain, &mut magnitude, &mut long)?, None)
        }
        Some("longrope" | "su") => (long_rope(net, &plain, &mut magnitude, &mut long)?, None),
        // The pairs lie as if all turned, and the slowest stay still.
        Some("proportional") => {
            let factor = net.checkpoint.positive(FACTOR)?.unwrap_or(1.0);
            let divisors = (0..plain.len()).map(|pair| if pair < part / 2 { factor } else { 1e30 });
            (exported(net, "rope_freqs.weight", divisors.collect()), None)
        }
        Some("llama3") => (llama3(net, &plain)?, None),
        Some("yarn") => (yarn(net, base, plain.len(), is_exact_yarn, &mut magnitude)?, Some("yarn")),
        Some("none" | "default") => (Vec::new(), Some("none")),
        None | Some("linear") => match net.number(FACTOR)?.or(net.number(OLD_FACTOR)?) {
            Some(factor) => (vec![factor.into(); plain.len()], Some("linear")),
            None => (Vec::new(), Some("none")),
        },
        Some(other) => {
            let what = format!("the RoPE scaling {}", quoted(other));
            return Err(Problem::unsupported(what, "linear, llama3, yarn, longrope and proportional"));
        }
    };
    name.inspect(|name| net.export.key(SCALING.gguf, *name));
    // Ollama's converter writes these empty for a model that has none.
    ["rope_factors_long.weight", "rope_factors_short.weight"]
        .into_iter()
        .for_each(|name| net.tensors.ignore(name));

    let divided = |divisors: &[f64]| {
        let each = plain.iter().zip(divisors.iter().chain(std::iter::repeat(&1.0)));
        let frequencies: Vec<f64> = each.map(|(frequency, divisor)| frequency / divisor).collect();
        let is_finite = frequencies.iter().all(|frequency| frequency.is_finite()) && magnitude.is_finite();
        is_finite
            .then(|| frequencies.into())
            .ok_or_else(|| Problem::damaged("the RoPE frequencies are not finite"))
    };
    let is_reordered = net.conventions.reorders_heads && net.checkpoint.is_gguf();
    Ok(Rotary {
        frequencies: divided(&divisors)?,
        long: long.map(|(beyond, divisors)| Ok((beyond, divided(&divisors)?))).transpose()?,
        pairing: if is_reordered { Pairing::Neighbours } else { Pairing::Halves },
        magnitude,
        ..Rotary::default()
    })
}

fn stored(net: &mut Net<'_>, name: &str, pairs: usize) -> Vec<f64> {
    net.tensors.take(name, &[pairs]).iter().flat_map(|vector| vector.decoded()).map(f64::from).collect()
}

fn exported(net: &mut Net<'_>, name: &str, divisors: Vec<f64>) -> Vec<f64> {
    net.export.vector(name, &divisors.iter().map(|&divisor| divisor as f32).collect::<Vec<_>>());
    divisors
}

/// Slows the pairs that made few turns over the original context, keeps those that made many, and blends between.
fn llama3(net: &mut Net<'_>, plain: &[f64]) -> Result<Vec<f64>, Problem> {
    // These are not exported, since llama.cpp would apply the factor a second time.
    let mut number = |key| net.required(Key { gguf: "", ..key }, Net::number).map(f64::from);
    let (factor, context, low, high) =
        (number(FACTOR)?, number(ORIGINAL_CONTEXT)?, number(LOW_FACTOR)?, number(HIGH_FACTOR)?);
    let divisors = plain.iter().map(|frequency| {
        let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
        1.0 / (kept + (1.0 - kept) / factor)
    });
    Ok(exported(net, "rope_freqs.weight", divisors.collect()))
}

/// YaRN is like Llama 3's scaling, but blends evenly over the pairs, and sharpens attention to make up for it.
fn yarn(
    net: &mut Net<'_>,
    base: f64,
    pairs: usize,
    is_exact: bool,
    magnitude: &mut f32,
) -> Result<Vec<f64>, Problem> {
    let factor = net.required(FACTOR, Net::number)?;
    let stated = net.number(MAGNITUDE)?;
    let grown = |weight: f32| 1.0 + 0.1 * weight * factor.max(1.0).ln();
    // These are not exported, since the magnitude that is says it all.
    let weight = |key| net.checkpoint.positive(key).map(|weight| weight.map(|weight| weight as f32));
    let sharpening = weight(SHARPENING)?.or(net.checkpoint.is_gguf().then_some(1.0));
    let weights = sharpening.zip(weight(DULLING)?.or(weight(OLLAMA_DULLING)?));
    let implied = weights.map_or(grown(1.0), |(sharpening, dulling)| grown(sharpening) / grown(dulling));
    // GGUF's multiplies what the factor implies, and `config.json`'s replaces it.
    *magnitude =
        stated.map_or(implied, |stated| if net.checkpoint.is_gguf() { stated * implied } else { stated });
    net.export.key(MAGNITUDE.gguf, *magnitude / grown(1.0));

    let context = net.count(ORIGINAL_CONTEXT)?.unwrap_or(net.settings.context) as f64;
    let pair_making = |turns: f32| pairs as f64 * (context / (f64::from(turns) * TAU)).ln() / base.ln();
    let first = pair_making(net.number(FAST_TURNS)?.or(net.number(OLLAMA_FAST_TURNS)?).unwrap_or(32.0));
    let last = pair_making(net.number(SLOW_TURNS)?.or(net.number(OLLAMA_SLOW_TURNS)?).unwrap_or(1.0));
    let rounds = net.checkpoint.flag(ROUNDS_BOUNDS)?.unwrap_or(!is_exact);
    net.export.require(rounds, "YaRN that does not round its bounds");
    let (first, last) = if rounds { (first.floor(), last.ceil()) } else { (first, last) };
    let (first, last) = (first.max(0.0), last.min(2.0 * pairs as f64 - 1.0));
    let divisors = (0..pairs).map(|pair| {
        let slowed = ((pair as f64 - first) / (last - first).max(0.001)).clamp(0.0, 1.0);
        1.0 / (1.0 - slowed + slowed / f64::from(factor))
    });
    Ok(divisors.collect())
}

/// A learnt divisor for each pair: one set for the original context, and one for anything longer.
fn long_rope(
    net: &mut Net<'_>,
    plain: &[f64],
    magnitude: &mut f32,
    long: &mut Option<(usize, Vec<f64>)>,
) -> Result<Vec<f64>, Problem> {
    let mut divisors = |key, name| {
        if net.checkpoint.is_gguf() {
            return Ok(stored(net, name, plain.len()));
        }
        let listed = net.checkpoint.list(key, Json::as_f64)?.filter(|listed| listed.len() == plain.len());
        let wrong =
            || Problem::damaged(format!("{} must list {} numbers", net.checkpoint.name_of(key), plain.len()));
        let listed = listed.ok_or_else(wrong)?;
        Ok::<_, Problem>(exported(net, name, listed))
    };
    let (short, longer) = (
        divisors(SHORT_DIVISORS, "rope_factors_short.weight")?,
        divisors(LONG_DIVISORS, "rope_factors_long.weight")?,
    );
    let original = net.required(ORIGINAL_CONTEXT, Net::count)?;
    let stretch = net.checkpoint.positive(FACTOR)?.unwrap_or(net.settings.context as f64 / original as f64);
    *magnitude = net
        .number(MAGNITUDE)?
        .unwrap_or((1.0 + stretch.max(1.0).ln() / (original as f64).ln()).sqrt() as f32);
    net.export.key(MAGNITUDE.gguf, *magnitude);
    *long = Some((original, longer));
    Ok(short)
}
