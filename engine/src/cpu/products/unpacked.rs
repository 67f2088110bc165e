//! Weights of any quantised format as bytes or shorts, scales and offsets, in the order that a tile reads them.

use bytemuck::Zeroable;
use fearless_simd::i32x8;
use fearless_simd::prelude::*;

use super::int8::Int8;
use super::panel::{BYTE_WORDS, SHORT_WORDS};
use super::totals::SLICE_GROUPS;
use crate::format::blocks::{Block, for_each_part};
use crate::format::codebooks::Gathered;

/// Some columns of a row.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(align(64))]
pub(super) struct Line {
    /// [group][word]. Bytes fill only the first half.
    pub quants: [i32; SHORT_WORDS * SLICE_GROUPS],
    pub scales: [f32; 2 * SLICE_GROUPS],
    pub offsets: [f32; 2 * SLICE_GROUPS],
}

/// The same columns of all a tile's rows. Every distance in it is a constant, which spares registers.
pub(super) type Slice<const ROWS: usize> = [Line; ROWS];

/// Where a tile overhangs the matrix, its rows keep what they had. Nobody takes their sums.
pub(super) fn unpack<S: Simd, B: Block, const ROWS: usize, const WORDS: usize>(
    simd: S,
    bytes: &[u8],
    row_bytes: usize,
    slices: &mut [Slice<ROWS>],
) {
    simd.vectorize(
        #[inline(always)]
        || {
            for (row, bytes) in (0..ROWS).zip(bytes.chunks_exact(row_bytes)) {
                for (slice, bytes) in slices.iter_mut().zip(bytes.chunks(SLICE_GROUPS / B::GROUPS * B::BYTES))
                {
                    slice[row].fill::<S, B, WORDS>(simd, bytes);
                }
            }
        },
    );
}

impl Line {
    #[inline(always)]
    fn fill<S: Simd, B: Block, const WORDS: usize>(&mut self, simd: S, bytes: &[u8]) {
        let runs = B::GROUPS * B::RUNS;
        for (index, block) in (0..SLICE_GROUPS / B::GROUPS).zip(bytes.chunks_exact(B::BYTES)) {
            let scales = &mut self.scales[index * runs..][..runs];
            B::factors(simd, block, scales, &mut self.offsets[index * runs..][..runs]);
            let mut gathered = Gathered::zeroed();
            B::gather(simd, block, &mut gathered);
            for_each_part!(part in B => {
                let quants = B::quants(simd, block, part, &gathered);
                let words = &mut self.quants[(index * B::GROUPS + part) * WORDS..][..WORDS];
                if const { WORDS == BYTE_WORDS } {
                    (quants + Int8::lift::<B>() as i8).bitcast::<i32x8<S>>().store_slice(words);
                } else {
                    let (first, second) = quants.widen();
                    first.bitcast::<i32x8<S>>().store_slice(&mut words[..BYTE_WORDS]);
                    second.bitcast::<i32x8<S>>().store_slice(&mut words[BYTE_WORDS..]);
                }
            });
        }
    }
}
