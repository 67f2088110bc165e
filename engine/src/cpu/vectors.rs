//! The operations that take each vector on its own.

use fearless_simd::{Level, dispatch};
use keel_core::{Batch, Fault, ImageVector, Prediction, Readback};
use rayon::prelude::*;

use crate::format::Matrix;
use crate::graph::{Activation, Lookup, Norm, Pooling};

pub(super) fn embed(table: &Matrix, by: Lookup, scale: f32, batch: &Batch, output: &mut [f32]) {
    for (output, token) in output.chunks_mut(table.columns).zip(&batch.tokens) {
        let row = [token.id, token.position, token.segment][by as usize];
        table.format.decode(table.row(row as usize), output);
        output.iter_mut().for_each(|value| *value *= scale);
    }
}

pub(super) fn splice(plane: usize, width: usize, batch: &Batch, vectors: &mut [f32]) {
    for ImageVector { token, values } in &batch.images {
        let pairs = vectors[*token as usize * width..][..width].iter_mut().zip(&values[plane * width..]);
        pairs.for_each(|(own, value)| *own = if plane == 0 { *value } else { *own + value });
    }
}

pub(super) fn normalise_each(norm: &Norm, input: &[f32], output: &mut [f32]) {
    let width = norm.gain.len();
    // Fewer vectors than this take less time than waking a thread.
    const FEWEST: usize = 16;
    output.par_chunks_mut(width).zip(input.par_chunks(width)).with_min_len(FEWEST).for_each(
        |(output, input)| {
            output.copy_from_slice(input);
            normalise(norm, output);
        },
    );
}

/// `right` is repeated if it is the shorter.
pub(super) fn pairwise(left: &[f32], right: &[f32], output: &mut [f32], function: impl Fn(f32, f32) -> f32) {
    for (output, left) in output.chunks_mut(right.len()).zip(left.chunks(right.len())) {
        output
            .iter_mut()
            .zip(left)
            .zip(right)
            .for_each(|((output, left), right)| *output = function(*left, *right));
    }
}

/// In eight sums, so that no addition waits for the one before.
pub(super) fn total(vector: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    let ((eights, rest), mut sums) = (vector.as_chunks::<8>(), [0.0; 8]);
    for eight in eights {
        sums.iter_mut().zip(eight).for_each(|(sum, &value)| *sum += term(value.into()));
    }
    rest.iter().map(|&value| term(value.into())).chain(sums).sum()
}

pub(super) fn normalise(Norm { gain, bias, epsilon }: &Norm, vector: &mut [f32]) {
    let count = gain.len() as f64;
    let centre = if bias.is_some() { total(vector, |value| value) / count } else { 0.0 };
    let variance = total(vector, |value| (value - centre).powi(2)) / count;
    let factor = (variance + f64::from(*epsilon)).sqrt().recip() as f32;
    vector
        .iter_mut()
        .zip(&**gain)
        .for_each(|(value, gain)| *value = (*value - centre as f32) * factor * gain);
    vector.iter_mut().zip(bias.as_deref().unwrap_or_default()).for_each(|(value, bias)| *value += bias);
}

/// Compared as bits, so that a NaN wins and shows in the result.
#[inline(always)]
pub(super) fn largest_magnitude(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).fold(0, u32::max))
}

/// Within two units in the last place, and without a branch or a call, so that loops vectorise.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Adding this leaves a whole number in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let x = x.clamp(-87.0, 87.0);
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let whole = rounded - ROUNDER;
    // ln 2 in two parts, the first short enough to multiply exactly.
    let rest = x - whole * 0.693_359_4 + whole * 2.121_944_4e-4;
    let series = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    series.iter().fold(1.0 / 720.0, |sum, term| sum * rest + term)
        * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// A value that is not finite is passed on, since it would otherwise come out looking like a result.
#[inline(always)]
pub(super) fn soft_cap(x: f32, cap: f32) -> f32 {
    if x.is_finite() { cap * (2.0 * sigmoid(2.0 * x / cap) - 1.0) } else { x }
}

/// The normal distribution's mass below `x`, by formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn normal_cdf(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.231_641_9 * x.abs());
    let series = [1.061_405_4, -1.453_152_1, 1.421_413_7, -0.284_496_74, 0.254_829_6];
    let tail = 0.5 * series.iter().fold(0.0, |sum, term| (sum + term) * t) * exp(-0.5 * x * x);
    if x > 0.0 { 1.0 - tail } else { tail }
}

#[inline(always)]
pub(crate) fn activated(function: Activation, x: f32) -> f32 {
    match function {
        Activation::Silu => x * sigmoid(x),
        Activation::GeluTanh => x * sigmoid(1.595_769_2 * x * (1.0 + 0.044_715 * x * x)),
        Activation::Gelu => x * normal_cdf(x),
        Activation::SoftCap(cap) => soft_cap(x, cap),
        _ if !x.is_finite() => x,
        Activation::Sigmoid => sigmoid(x),
        Activation::ReluSquared => x.max(0.0) * x,
        Activation::ClampedSwiglu(limit) => x.min(limit) * sigmoid(1.702 * x.min(limit)),
        Activation::Clamp(floor, cap) => x.min(cap).max(floor),
    }
}

/// If gated, the last `width` values of each vector of `ups` multiply the results.
pub(super) fn activate(
    input: &[f32],
    ups: Option<&[f32]>,
    function: Activation,
    width: usize,
    output: &mut [f32],
) {
    #[inline(always)]
    fn apply(input: &[f32], output: &mut [f32], function: impl Fn(f32) -> f32) {
        output.iter_mut().zip(input).for_each(|(output, gate)| *output = function(*gate));
    }
    let count = output.len() / width;
    let vectors = output.par_chunks_mut(width).zip(input.par_chunks(input.len() / count));
    vectors.enumerate().for_each(|(index, (output, input))| {
        let ups = ups.map_or(&[][..], |ups| &ups[(index + 1) * (ups.len() / count) - width..]);
        // Each loop has its own function, so that it vectorises.
        dispatch!(Level::new(), _ => {
            match function {
                Activation::Silu => apply(input, output, |x| activated(Activation::Silu, x)),
                Activation::GeluTanh => apply(input, output, |x| activated(Activation::GeluTanh, x)),
                Activation::Gelu => apply(input, output, |x| activated(Activation::Gelu, x)),
                Activation::SoftCap(cap) => apply(input, output, |x| soft_cap(x, cap)),
                Activation::Sigmoid => apply(input, output, |x| activated(Activation::Sigmoid, x)),
                Activation::ReluSquared => apply(input, output, |x| activated(Activation::ReluSquared, x)),
                Activation::ClampedSwiglu(limit) => apply(input, output, |x| activated(Activation::ClampedSwiglu(limit), x)),
                Activation::Clamp(floor, cap) => apply(input, output, |x| activated(Activation::Clamp(floor, cap), x)),
            }
            let pairs = output.iter_mut().zip(ups);
            match function {
                Activation::ClampedSwiglu(limit) => pairs.for_each(|(output, &up)| {
                    *output *= if up.is_finite() { up.min(limit).max(-limit) + 1.0 } else { up };
                }),
                _ => pairs.for_each(|(output, up)| *output *= up),
            }
        });
    });
}

pub(super) fn pool(input: &[f32], pooling: Pooling, width: usize, batch: &Batch, output: &mut [f32]) {
    for (output, wanted) in output.chunks_mut(width).zip(&batch.outputs) {
        let last = wanted.token as usize;
        let first = if pooling == Pooling::Last { last } else { last - batch.tokens[last].position as usize };
        let count = if pooling == Pooling::Mean { last - first + 1 } else { 1 };
        output.fill(0.0);
        for vector in input.chunks(width).skip(first).take(count) {
            output.iter_mut().zip(vector).for_each(|(sum, value)| *sum += value / count as f32);
        }
    }
}

pub(super) fn pick(logits: &[f32], width: usize, batch: &Batch) -> Result<Vec<Prediction>, Fault> {
    let predictions = logits.par_chunks(width).zip(&batch.outputs).map(|(logits, output)| {
        if !dispatch!(Level::new(), _ => largest_magnitude(logits)).is_finite() {
            return Err(Fault::non_finite());
        }
        let listed = || (0..).zip(logits.iter().copied());
        let best = listed().fold((0, f32::MIN), |best, next| if next.1 > best.1 { next } else { best }).0;
        let prediction = match output.readback {
            Readback::Best => Prediction { best, ..Prediction::default() },
            Readback::Candidates(count) => Prediction::of_candidates(best, listed().collect(), count),
            Readback::Logits => Prediction { best, logits: logits.to_vec(), ..Prediction::default() },
        };
        let drawn = output.draw.filter(|draw| draw.top_k > 1).map_or(best, |draw| draw.among(logits));
        Ok(Prediction { drawn, ..prediction })
    });
    predictions.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_matches_the_standard_library() {
        for x in (-8000..8000).map(|step| step as f32 / 100.0) {
            assert!((super::exp(x) / x.exp() - 1.0).abs() < 4e-7, "{x}");
        }
        assert!(super::exp(f32::NAN).is_nan());
    }
}
