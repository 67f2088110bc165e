//! The input of a blocked product, with a lane for each token, or for each digit of each token.

use fearless_simd::i32x8;
use fearless_simd::prelude::*;
use keel_shaders::layout::GROUP;

use super::rounded::{self, Rounded, Rounding};

/// Words of four bytes in a group of int8, and in one of int16.
pub(super) const BYTE_WORDS: usize = GROUP / 4;
pub(super) const SHORT_WORDS: usize = GROUP / 2;

/// The tokens that one tile takes. With two digits, the high ones fill the first half of the lanes.
pub(super) struct Panel<const LANES: usize, const WORDS: usize> {
    pub groups: Vec<Group<LANES, WORDS>>,
    /// Each token's own unit.
    pub units: [f32; LANES],
}

/// All but the words have a lane for each token, however many digits that has.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Group<const LANES: usize, const WORDS: usize> {
    pub words: [[i32; LANES]; WORDS],
    pub units: [f32; LANES],
    /// Of each half, and of both.
    pub sums: [[i32; LANES]; 3],
}

impl<const LANES: usize, const WORDS: usize> Panel<LANES, WORDS> {
    #[inline(always)]
    pub(super) fn new<S: Simd>(simd: S, tokens: &[&[f32]], rounding: Rounding) -> Self {
        let zeros = Group { words: [[0; LANES]; WORDS], units: [0.0; LANES], sums: [[0; LANES]; 3] };
        let mut panel = Self { groups: vec![zeros; tokens[0].len() / GROUP], units: [0.0; LANES] };
        for (token, values) in tokens.iter().enumerate() {
            let rounded = Rounded::new(values, rounding);
            panel.units[token] = rounded.unit;
            for (index, group) in panel.groups.iter_mut().enumerate() {
                let halves = rounded.halves(simd, index);
                let [high, low] = rounded::digits(halves);
                if WORDS == SHORT_WORDS {
                    group.put(0, token, halves[0].bitcast::<i32x8<S>>());
                    group.put(BYTE_WORDS, token, halves[1].bitcast::<i32x8<S>>());
                } else if rounding == Rounding::Short {
                    group.put(0, token, high.bitcast::<i32x8<S>>());
                    group.put(0, LANES / 2 + token, low.bitcast::<i32x8<S>>());
                } else {
                    group.put(0, token, low.bitcast::<i32x8<S>>());
                }
                let [first, second] = rounded::sums(halves);
                for (sums, sum) in group.sums.iter_mut().zip([first, second, first + second]) {
                    sums[token] = sum;
                }
                group.units[token] = rounded.group_units[index];
            }
        }
        panel
    }
}

impl<const LANES: usize, const WORDS: usize> Group<LANES, WORDS> {
    #[inline(always)]
    fn put<S: Simd>(&mut self, first: usize, lane: usize, words: i32x8<S>) {
        for (word, four) in self.words[first..].iter_mut().zip(*words) {
            word[lane] = four;
        }
    }
}
