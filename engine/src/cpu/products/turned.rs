//! A slice of a few rows as a CPU's newer instructions take it, and what those must offer.

use bytemuck::Zeroable;
use fearless_simd::i32x8;
use fearless_simd::prelude::*;

use super::factors::{Factors, blocks_of, factors, slice_factors};
use super::together::{Inputs, Order};
use super::totals::{SLICE_GROUPS, TOTALS};
use crate::format::blocks::Block;
use crate::format::codebooks::Gathered;

/// Each eight lanes of its scales and offsets are one row's runs. A format with one run to a group has only the first.
#[derive(Clone, Copy)]
pub(super) struct Turned<E: Extension> {
    pub quants: [E::Ints; SLICE_GROUPS],
    pub scales: [E::Floats; 2],
    pub offsets: [E::Floats; 2],
}

/// Proof that the CPU has instructions that add up products of bytes in 32 bits.
pub(super) trait Extension: Copy + Send + Sync {
    type S: Simd;
    type Ints: SimdInt<Self::S, Element = i32>;
    type Floats: SimdFloat<Self::S, Element = f32>;
    /// In a vector: one or two.
    const ROWS: usize = Self::Floats::LEN / TOTALS;
    /// Whether its registers have room for two [`Turned`] slices.
    const HOLDS_TWO: bool = false;
    const ORDER: Order;

    fn simd(self) -> Self::S;

    /// The groups of each row, as [`Self::products`] takes them.
    fn arranged<B: Block>(self, groups: [[i32x8<Self::S>; SLICE_GROUPS]; 2]) -> [Self::Ints; SLICE_GROUPS];

    /// For each token and each of the `weights`, the exact sums of the first or the second `eight` runs.
    fn products<B: Block, const N: usize, const T: usize>(
        self,
        weights: &[Turned<Self>; N],
        inputs: &[Inputs; T],
        eight: usize,
    ) -> [[Self::Floats; N]; T];

    fn for_each_row(self, lanes: &[f32; TOTALS]) -> Self::Floats;

    /// From the bytes of a slice of each row.
    #[inline(always)]
    fn turn<B: Block>(self, slices: [&[u8]; 2]) -> Turned<Self> {
        Turned::of_slices::<B>(self, slices)
    }
}

type Row<S> = ([i32x8<S>; SLICE_GROUPS], Factors);

impl<E: Extension> Turned<E> {
    #[inline(always)]
    pub(super) fn of_slices<B: Block>(extension: E, [one, other]: [&[u8]; 2]) -> Self {
        let simd = extension.simd();
        let mut rows = [(groups::<_, B>(simd, blocks_of::<B>(one)), slice_factors::<_, B>(simd, one)); 2];
        if const { E::ROWS == 2 } {
            rows[1] = (groups::<_, B>(simd, blocks_of::<B>(other)), slice_factors::<_, B>(simd, other));
        }
        Self::of::<B>(extension, rows)
    }

    /// From the block of each group of each row.
    #[inline(always)]
    pub(super) fn of_blocks<B: Block>(extension: E, [one, other]: [[&[u8]; SLICE_GROUPS]; 2]) -> Self {
        let simd = extension.simd();
        let mut rows = [(groups::<_, B>(simd, one), factors::<_, B>(simd, one)); 2];
        if const { E::ROWS == 2 } {
            rows[1] = (groups::<_, B>(simd, other), factors::<_, B>(simd, other));
        }
        Self::of::<B>(extension, rows)
    }

    #[inline(always)]
    fn of<B: Block>(extension: E, [first, second]: [Row<E::S>; 2]) -> Self {
        let simd = extension.simd();
        let mut joined = [[E::Floats::splat(simd, 0.0); 2]; 2];
        for (kind, joined) in joined.iter_mut().enumerate() {
            for (eight, joined) in joined.iter_mut().enumerate().take(B::RUNS) {
                let both = [first.1[kind][eight], second.1[kind][eight]];
                *joined = E::Floats::from_slice(simd, &both.as_flattened()[..E::Floats::LEN]);
            }
        }
        Self { quants: extension.arranged::<B>([first.0, second.0]), scales: joined[0], offsets: joined[1] }
    }
}

#[inline(always)]
fn groups<S: Simd, B: Block>(simd: S, blocks: [&[u8]; SLICE_GROUPS]) -> [i32x8<S>; SLICE_GROUPS] {
    let mut gathered = Gathered::zeroed();
    B::gather(simd, blocks[0], &mut gathered);
    macro_rules! each {
        ($($group:literal)+) => { [$(B::quants(simd, blocks[$group], $group % B::GROUPS, &gathered).bitcast()),+] };
    }
    each!(0 1 2 3 4 5 6 7)
}
