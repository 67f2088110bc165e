//! The input of a product by rows or by bands: a few tokens, in the order that the quants meet them.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8, i16x16, i32x8};
use keel_shaders::layout::GROUP;

use rayon::prelude::*;

use super::int8::Int8;
use super::rounded::{Rounded, Rounding};
use super::shuffles::{by_eights, by_run, lane_for_each_run, transposed};
use super::split::{Pair, Split};
use super::totals::{SLICE_GROUPS, TOTALS};
use crate::format::blocks::Block;

/// A few tokens, as one format takes them.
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
    /// What takes off again all that lifting the quants adds to their products.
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
    order: Order,
}

/// What the eight pairs of a slice hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// Each lane has half of a group.
    Halves,
    /// Each lane has one run.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Runs,
    /// Each pair has one group, with eight high digits and their low ones in turn.
    Eights,
}

impl Together {
    pub(super) fn new<B: Block>(level: Level, tokens: &[&[f32]], rounding: Rounding) -> Self {
        let split = Split::fastest::<B>(level);
        let layout = Layout { split, lift: split.lift::<B>(), runs: B::RUNS, order: Order::Halves };
        Self::with_layout(level, tokens, rounding, layout)
    }

    /// Sets of `count` tokens as two digits.
    pub(super) fn sets<B: Block>(
        level: Level,
        tokens: &[&[f32]],
        count: usize,
        rounding: Rounding,
        order: Order,
    ) -> Vec<Self> {
        let split = Split::Digits(Int8::assumed(level));
        let layout = Layout { split, lift: Int8::lift::<B>(), runs: B::RUNS, order };
        tokens.par_chunks(count).map(|tokens| Self::with_layout(level, tokens, rounding, layout)).collect()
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
    fn arrange<S: Simd>(&mut self, sides: [[[i32x8<S>; 4]; 2]; 2], Layout { order, runs, .. }: Layout) {
        let pairs = self.fours.as_flattened_mut();
        if order == Order::Eights {
            for (group, pair) in pairs.iter_mut().enumerate() {
                let [front, back] = by_eights(sides[0].as_flattened()[group], sides[1].as_flattened()[group]);
                *pair = [*front, *back];
            }
            return;
        }
        for (side, [first, second]) in sides.into_iter().enumerate() {
            let fours = [transposed(first), transposed(second)];
            let by_runs = lane_for_each_run(fours, runs);
            let vectors = if order == Order::Halves { fours.as_flattened() } else { &by_runs };
            for (pair, vector) in pairs.iter_mut().zip(vectors) {
                pair[side] = **vector;
            }
        }
    }

    #[inline(always)]
    fn fill<S: Simd>(&mut self, simd: S, token: &Rounded, groups: [usize; SLICE_GROUPS], layout: Layout) {
        let zeros = i32x8::splat(simd, 0);
        // [side][four][group]
        let mut sides = [[[zeros; 4]; 2]; 2];
        let mut sums = [zeros; 2];
        let ones = i16x16::splat(simd, 1);
        for four in 0..2 {
            let mut fours = [zeros; 4];
            for at in 0..4 {
                let halves = token.halves(simd, groups[4 * four + at]);
                [sides[0][four][at], sides[1][four][at]] = layout.split.of(halves);
                let (even, odd) =
                    halves[0].pairwise_dot_product(ones).deinterleave(halves[1].pairwise_dot_product(ones));
                fours[at] = even + odd;
            }
            let [a, b, c, d] = transposed(fours);
            sums[four] = a + b + c + d;
        }
        self.arrange(sides, layout);
        for eight in 0..layout.runs {
            let sums = by_run(sums, layout.runs, eight);
            let units = match layout.runs {
                1 => f32x8::from_fn(simd, |run| token.group_units[groups[run]]),
                _ => f32x8::from_fn(simd, |run| token.group_units[groups[4 * eight + run / 2]]),
            };
            let worths = sums.to_float::<f32x8<S>>() * units;
            self.runs[eight] =
                Runs { lifts: *(sums * -i32::from(layout.lift)), units: *units, worths: *worths };
        }
    }
}
