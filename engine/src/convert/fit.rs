//! Finds the scale and offset that let a few levels stand for a group of weights with the least error.
//!
//! Each trial rounds the weights to a slightly different grid, and fits a line to the levels by
//! weighted least squares. Large weights count for more, because they move a product more.

use std::array::from_fn;
use std::ops::RangeInclusive;

/// Sums are kept in this many lanes, so that the compiler can use vectors.
const LANES: usize = 8;

/// A level stands for `level * scale - offset`.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub scale: f32,
    pub offset: f32,
}

pub(super) struct Group<const N: usize> {
    values: [f32; N],
    importance: [f32; N],
    levels: RangeInclusive<f32>,
}

/// The first value of the greatest magnitude, with its sign.
pub(super) fn peak(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |peak: f32, &value| if value.abs() > peak.abs() { value } else { peak })
}

/// Zero for a scale too small to divide by.
pub(super) fn inverse(scale: f32) -> f32 {
    if scale.is_normal() { scale.recip() } else { 0.0 }
}

impl<const N: usize> Group<N> {
    pub(super) fn new(values: &[f32; N], levels: RangeInclusive<f32>) -> Self {
        let typical = (values.iter().map(|value| value * value).sum::<f32>() / N as f32).sqrt();
        Self { values: *values, importance: values.map(|value| typical + value.abs()), levels }
    }

    /// The level nearest to each value.
    #[inline(always)]
    pub(super) fn levels(&self, Line { scale, offset }: Line) -> [f32; N] {
        // Adding this leaves no bits for a fraction. Baseline x86-64 has no instruction that rounds.
        const ROUNDER: f32 = (3 << 22) as f32;
        let inverse = inverse(scale);
        let (lowest, highest) = self.levels.clone().into_inner();
        let mut levels = self.values;
        for level in &mut levels {
            *level = ((*level + offset) * inverse).max(lowest).min(highest) + ROUNDER - ROUNDER;
        }
        levels
    }

    /// The best line with an offset of zero or more, for levels that start at zero.
    pub(super) fn line(&self) -> Line {
        let (low, high) = self.values.iter().fold((0f32, 0f32), |(low, high), &x| (low.min(x), high.max(x)));
        let total = self.sum(|_| 1.0);
        let x = self.sum(|i| self.values[i]);
        let trial = |step: i8| {
            let grid =
                Line { scale: (high - low) / (self.levels.end() + 0.1 * f32::from(step)), offset: -low };
            let levels = self.levels(grid);
            let l = self.sum(|i| levels[i]);
            let (ll, lx) = self.products(&levels);
            let spread = total * ll - l * l;
            let offset = l * lx - ll * x;
            if spread > 1e-4 * total * ll && offset > 0.0 {
                Line { scale: ((total * lx - l * x) / spread).max(0.0), offset: offset / spread }
            } else {
                Line { scale: (lx * inverse(ll)).max(0.0), offset: 0.0 }
            }
        };
        // Least squares has no answer for values that are all alike, and the plain grid is exact there.
        let plain = Line { scale: (high - low) / self.levels.end(), offset: -low };
        self.closest(
            from_fn::<_, 22, _>(|step| if step == 0 { plain } else { trial(step as i8 - 11) }),
            |line| *line,
        )
    }

    /// The best scale with no offset, for levels on both sides of zero.
    pub(super) fn scale(&self) -> f32 {
        let peak = peak(&self.values);
        let trial = |step: usize| {
            let grid = Line { scale: peak / (self.levels.start() - 1.0 + 0.25 * step as f32), offset: 0.0 };
            let (ll, lx) = self.products(&self.levels(grid));
            lx * inverse(ll)
        };
        self.closest(from_fn::<_, 20, _>(trial), |&scale| Line { scale, offset: 0.0 })
    }

    /// The candidate whose line leaves the least error, and the first of those.
    #[inline(always)]
    pub(super) fn closest<T: Copy, const M: usize>(
        &self,
        candidates: [T; M],
        line: impl Fn(&T) -> Line,
    ) -> T {
        let (mut best, mut least) = (candidates[0], f32::INFINITY);
        for candidate in candidates {
            let line = line(&candidate);
            let levels = self.levels(line);
            let error = self.sum(|i| (levels[i] * line.scale - line.offset - self.values[i]).powi(2));
            if error < least {
                (best, least) = (candidate, error);
            }
        }
        best
    }

    /// The weighted sums of each level's square, and of its product with its value.
    #[inline(always)]
    fn products(&self, levels: &[f32; N]) -> (f32, f32) {
        (self.sum(|i| levels[i] * levels[i]), self.sum(|i| levels[i] * self.values[i]))
    }

    #[inline(always)]
    fn sum(&self, term: impl Fn(usize) -> f32) -> f32 {
        let mut lanes = [0.0; LANES];
        for start in (0..N).step_by(LANES) {
            for (lane, sum) in lanes.iter_mut().enumerate() {
                *sum += self.importance[start + lane] * term(start + lane);
            }
        }
        lanes.iter().sum()
    }
}
