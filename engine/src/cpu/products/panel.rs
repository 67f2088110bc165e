//! The input of a product in int8, with a lane for each digit of each token.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i8x32, i32x8};
use keel_shaders::layout::GROUP;

use super::rounded::{self, Rounded};

/// Words of four bytes in a group.
pub(super) const WORDS: usize = GROUP / 4;

/// The tokens that one tile takes. With two digits, the high ones fill the first half of the lanes.
pub(super) struct Panel<const LANES: usize> {
    pub digits: usize,
    pub groups: Vec<Group<LANES>>,
    /// Two digits have the range for one unit to serve a whole token.
    units: [f32; LANES],
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Group<const LANES: usize> {
    pub words: [[i32; LANES]; WORDS],
    /// What a lone digit's one is worth.
    pub units: [f32; LANES],
    /// Of each half, and of both, times that.
    pub sums: [[f32; LANES]; 3],
}

impl<const LANES: usize> Panel<LANES> {
    #[inline(always)]
    pub(super) fn new<S: Simd>(simd: S, tokens: &[&[f32]], digits: usize) -> Self {
        let zeros = Group { words: [[0; LANES]; WORDS], units: [0.0; LANES], sums: [[0.0; LANES]; 3] };
        let mut panel = Self { digits, groups: vec![zeros; tokens[0].len() / GROUP], units: [0.0; LANES] };
        for (token, values) in tokens.iter().enumerate() {
            if digits == 1 {
                for (group, values) in panel.groups.iter_mut().zip(values.as_chunks().0) {
                    let (unit, bytes) = rounded::to_bytes(simd, values);
                    let (first, second) = bytes.widen();
                    group.put(token, bytes);
                    group.put_sums(token, rounded::sums([first, second]).map(|sum| sum * unit));
                    group.units[token] = unit;
                }
                continue;
            }
            let rounded = Rounded::new(values);
            panel.units[token] = rounded.unit;
            for (index, group) in panel.groups.iter_mut().enumerate() {
                let halves = rounded.halves(simd, index);
                let [high, low] = rounded::digits(halves);
                group.put(token, high);
                group.put(LANES / 2 + token, low);
                group.put_sums(LANES / 2 + token, rounded::sums(halves));
            }
        }
        panel
    }

    /// Turns the sums for two digits into each token's result.
    #[inline(always)]
    pub(super) fn join_digits<S: Simd>(&self, simd: S, lanes: &mut [f32; LANES]) {
        let eight = |lanes: &[f32; LANES], at: usize| f32x8::from_slice(simd, &lanes[at..at + 8]);
        for at in (0..LANES / 16).map(|eights| 8 * eights) {
            let joined = eight(lanes, at) * 256.0 + eight(lanes, LANES / 2 + at);
            (joined * eight(&self.units, at)).store_slice(&mut lanes[at..at + 8]);
        }
    }
}

impl<const LANES: usize> Group<LANES> {
    #[inline(always)]
    fn put<S: Simd>(&mut self, lane: usize, bytes: i8x32<S>) {
        for (word, four) in self.words.iter_mut().zip(*bytes.bitcast::<i32x8<S>>()) {
            word[lane] = four;
        }
    }

    #[inline(always)]
    fn put_sums(&mut self, lane: usize, [first, second]: [f32; 2]) {
        for (sums, sum) in self.sums.iter_mut().zip([first, second, first + second]) {
            sums[lane] = sum;
        }
    }
}
