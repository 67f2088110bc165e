//! One head's attention on the CPU, with how far a device may be from it.

use std::ops::Range;

use keel_core::Token;

use super::budget::{SUBNORMAL, peak};
use crate::cpu::single::activated;
use crate::graph::{Activation, Attention, Op};

/// Of the largest value in a head. It covers a Q8 cache, and a device's `sin` and `exp`.
pub(super) const TOLERANCE: f32 = 1e-2;

/// Attention over some positions.
pub(super) struct Attended {
    pub mean: Vec<f32>,
    /// The largest score, and the sum of the weights beside that one's.
    pub highest: f32,
    pub total: f32,
    /// How far a score may be off.
    pub score_error: f32,
    /// The same mean, of the largest magnitude in each value.
    largest_value: f32,
}

/// What a head adds to its scores of some positions. The sink goes with the first position that a token sees.
#[derive(Default)]
pub(super) struct Offsets {
    each: Vec<f32>,
    sink: Option<f32>,
}

impl Offsets {
    pub(super) fn of(op: &Op, head: usize, token: Token, positions: Range<usize>) -> Self {
        let Op::Attention { attention, biases: Some(biases), .. } = op else { return Self::default() };
        Self {
            sink: biases.sink(head).filter(|_| positions.start == attention.mask.of(token).start),
            each: positions.map(|position| biases.at(head, token, position)).collect(),
        }
    }
}

impl Attended {
    pub(super) fn new<Vector: AsRef<[f32]>>(
        query: &[f32],
        keys: impl Iterator<Item = Vector>,
        values: impl Iterator<Item = Vector>,
        Attention { scale, soft_cap, .. }: Attention,
        offsets: &Offsets,
    ) -> Self {
        let size: f32 = scale.abs() * query.iter().map(|value| value.abs()).sum::<f32>();
        let mut largest_key = 0f32;
        let scores = keys.map(|key| {
            largest_key = largest_key.max(peak(key.as_ref()));
            let score = scale * query.iter().zip(key.as_ref()).map(|(query, key)| query * key).sum::<f32>();
            soft_cap.map_or(score, |cap| activated(Activation::SoftCap(cap), score))
        });
        let mut scores: Vec<f32> = scores.collect();
        let capping = soft_cap.map_or(0.0, |_| 1e-3 * peak(&scores));
        scores.iter_mut().zip(&offsets.each).for_each(|(score, offset)| *score += offset);
        scores.extend(offsets.sink);
        Self::mix(&scores, values, size * (1e-6 * largest_key + SUBNORMAL) + capping)
    }

    /// From the partial result of each span: its weighted sums, then its largest score and its total weight.
    pub(super) fn merged<'a>(partials: impl Iterator<Item = &'a [f32]>) -> Self {
        let (log_weights, means): (Vec<_>, Vec<_>) = partials.map(Self::of_partial).unzip();
        Self::mix(&log_weights, means.iter(), 1e-6 * peak(&log_weights))
    }

    /// The logarithm of a span's weight, and its mean.
    pub(super) fn of_partial(partial: &[f32]) -> (f32, Vec<f32>) {
        let (sums, rest) = partial.split_at(partial.len() - 2);
        (rest[0] + rest[1].ln(), sums.iter().map(|sum| sum / rest[1]).collect())
    }

    /// The mean of `values` by the softmax of `scores`.
    fn mix(scores: &[f32], values: impl Iterator<Item = impl AsRef<[f32]>>, score_error: f32) -> Self {
        let highest = scores.iter().copied().fold(f32::MIN, f32::max);
        let total: f32 = scores.iter().map(|score| (score - highest).exp()).sum();
        let mut mean = Vec::new();
        let mut largest_value = 0.0;
        for (score, value) in scores.iter().zip(values) {
            let weight = (score - highest).exp() / total;
            mean.resize(value.as_ref().len(), 0.0);
            mean.iter_mut().zip(value.as_ref()).for_each(|(mean, value)| *mean += weight * value);
            largest_value += weight * peak(value.as_ref());
        }
        Self { mean, highest, total, score_error, largest_value }
    }

    pub(super) fn tolerance(&self) -> f32 {
        (TOLERANCE / 2.0 + 2.0 * self.score_error) * self.largest_value + SUBNORMAL
    }
}
