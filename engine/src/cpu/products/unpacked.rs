//! Weights of any quantised format as bytes, scales and offsets, in the order that a tile reads them.

use fearless_simd::i32x8;
use fearless_simd::prelude::*;

use super::int8::Int8;
use super::panel::WORDS;
use crate::format::blocks::{Block, for_each_part};

/// Groups in a slice, which is whole blocks of any format.
pub(super) const SLICE_GROUPS: usize = 8;

/// Some columns of a row.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Line {
    pub quants: [[i32; WORDS]; SLICE_GROUPS],
    pub scales: [f32; 2 * SLICE_GROUPS],
    pub offsets: [f32; 2 * SLICE_GROUPS],
}

/// The same columns of all a tile's rows. Every distance in it is a constant, which spares registers.
pub(super) type Slice<const ROWS: usize> = [Line; ROWS];

/// Where a tile overhangs the matrix, its rows keep what they had. Nobody takes their sums.
pub(super) fn unpack<S: Simd, B: Block, const ROWS: usize>(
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
                    slice[row].fill::<S, B>(simd, bytes);
                }
            }
        },
    );
}

impl Line {
    #[inline(always)]
    fn fill<S: Simd, B: Block>(&mut self, simd: S, bytes: &[u8]) {
        let (runs, lift) = (B::GROUPS * B::RUNS, Int8::lift::<B>());
        for (index, block) in (0..SLICE_GROUPS / B::GROUPS).zip(bytes.chunks_exact(B::BYTES)) {
            let (scales, offsets) =
                (&mut self.scales[index * runs..][..runs], &mut self.offsets[index * runs..][..runs]);
            B::factors(simd, block, scales, offsets);
            for (offset, scale) in offsets.iter_mut().zip(scales).filter(|_| !B::HAS_OFFSETS) {
                *offset = *scale * f32::from(lift);
            }
            for_each_part!(part in B => {
                let lifted = B::quants(simd, block, part) + lift as i8;
                self.quants[index * B::GROUPS + part] = *lifted.bitcast::<i32x8<S>>();
            });
        }
    }
}
