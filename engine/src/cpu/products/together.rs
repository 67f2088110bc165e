//! The input of a product by rows: a few tokens, in the order that [`transposed`] quants meet them.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8, i32x8};
use keel_shaders::layout::GROUP;

use super::rounded::{Rounded, Rounding};
use super::shuffles::{by_run, transposed};
use super::split::{Pair, Split};
use super::totals::{SLICE_GROUPS, TOTALS};
use crate::format::blocks::Block;

/// One, two or four tokens, as one format takes them.
pub(super) struct Together {
    pub units: Vec<f32>,
    pub rounding: Rounding,
    pub groups: usize,
    /// [slice][token]. Each group beyond the whole slices fills one of its own, to meet that group of eight rows.
    pub slices: Vec<Inputs>,
}

/// A slice of one token.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Inputs {
    pub fours: [[Pair; 4]; 2],
    /// A format with one run to a group has only the first.
    pub runs: [Runs; 2],
}

/// As many runs as there are totals.
#[derive(Clone, Copy, Default)]
pub(super) struct Runs {
    /// What lifting the quants adds to their products.
    pub lifts: [i32; TOTALS],
    pub units: [f32; TOTALS],
    /// The sum of each run's values, times its unit.
    pub worths: [f32; TOTALS],
}

/// What the input must know of a format.
#[derive(Clone, Copy)]
struct Layout {
    split: Split,
    lift: u8,
    runs: usize,
}

impl Together {
    pub(super) fn new<B: Block>(level: Level, tokens: &[&[f32]], rounding: Rounding) -> Self {
        let split = Split::fastest::<B>(level);
        Self::with_layout(level, tokens, rounding, Layout { split, lift: split.lift::<B>(), runs: B::RUNS })
    }

    /// It is not generic, so that it is compiled once for all formats.
    fn with_layout(level: Level, tokens: &[&[f32]], rounding: Rounding, layout: Layout) -> Self {
        let groups = tokens[0].len() / GROUP;
        let whole = groups / SLICE_GROUPS;
        let mut slices = vec![Inputs::default(); (whole + groups % SLICE_GROUPS) * tokens.len()];
        let mut units = Vec::with_capacity(tokens.len());
        for (token, values) in tokens.iter().enumerate() {
            dispatch!(level, simd => {
                let rounded = Rounded::new(values, rounding);
                for (slice, inputs) in slices[token..].iter_mut().step_by(tokens.len()).enumerate() {
                    let groups = match slice.checked_sub(whole) {
                        None => std::array::from_fn(|at| slice * SLICE_GROUPS + at),
                        Some(beyond) => [whole * SLICE_GROUPS + beyond; SLICE_GROUPS],
                    };
                    inputs.fill(simd, &rounded, groups, layout);
                }
                units.push(rounded.unit);
            });
        }
        Self { units, rounding, groups, slices }
    }
}

impl Inputs {
    #[inline(always)]
    fn fill<S: Simd>(&mut self, simd: S, token: &Rounded, groups: [usize; SLICE_GROUPS], layout: Layout) {
        let zeros = i32x8::splat(simd, 0);
        let ones = i32x8::splat(simd, 0x0101_0101);
        let mut sums = [zeros; 2];
        for four in 0..2 {
            let mut sides = [[zeros; 4]; 2];
            for at in 0..4 {
                [sides[0][at], sides[1][at]] = layout.split.of(token.halves(simd, groups[4 * four + at]));
            }
            let sides = [transposed(sides[0]), transposed(sides[1])];
            for (at, pair) in self.fours[four].iter_mut().enumerate() {
                *pair = [*sides[0][at], *sides[1][at]];
                sums[four] += layout.split.products(ones, pair);
            }
        }
        for eight in 0..layout.runs {
            let sums = by_run(sums, layout.runs, eight);
            let units = match layout.runs {
                1 => f32x8::from_fn(simd, |run| token.group_units[groups[run]]),
                _ => f32x8::from_fn(simd, |run| token.group_units[groups[4 * eight + run / 2]]),
            };
            let worths = sums.to_float::<f32x8<S>>() * units;
            self.runs[eight] =
                Runs { lifts: *(sums * i32::from(layout.lift)), units: *units, worths: *worths };
        }
    }
}
