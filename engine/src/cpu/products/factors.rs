//! The scales and offsets of a slice of one row.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, u8x16, u16x8};

use super::totals::{SLICE_GROUPS, TOTALS};
use crate::format::blocks::{Block, powers};
use crate::format::floats::{F16, Float};

/// The scale of each run, and then the offset of each.
pub(super) type Factors = [[[f32; TOTALS]; 2]; 2];

/// The block of each of a slice's groups.
#[inline(always)]
pub(super) fn blocks_of<B: Block>(slice: &[u8]) -> [&[u8]; SLICE_GROUPS] {
    let mut blocks = [slice; SLICE_GROUPS];
    for (group, block) in blocks.iter_mut().enumerate() {
        *block = &slice[group / B::GROUPS * B::BYTES..][..B::BYTES];
    }
    blocks
}

/// Of blocks that follow each other.
#[inline(always)]
pub(super) fn slice_factors<S: Simd, B: Block>(simd: S, slice: &[u8]) -> Factors {
    if const { B::GROUPS > 1 || B::HAS_EXPONENT || B::HAS_OFFSETS } {
        return factors::<S, B>(simd, blocks_of::<B>(slice));
    }
    // Each load starts so far before its block that the scale falls into its own lane.
    let mut halves = u16x8::splat(simd, 0);
    for group in 0..SLICE_GROUPS {
        let loaded: u16x8<S> = u8x16::from_slice(simd, &slice[group * (B::BYTES - 2)..][..16]).bitcast();
        let is_own = u16x8::from_slice(simd, &[0, 1, 2, 3, 4, 5, 6, 7]).simd_eq(group as u16);
        halves = is_own.select(loaded, halves);
    }
    [[*F16::widen(simd, bytemuck::cast_slice(halves.as_slice())); 2]; 2]
}

/// From the block of each group.
#[inline(always)]
pub(super) fn factors<S: Simd, B: Block>(simd: S, blocks: [&[u8]; SLICE_GROUPS]) -> Factors {
    let [mut scales, mut offsets] = [[[0.0; TOTALS]; 2]; 2];
    if const { B::HAS_EXPONENT } {
        scales[0] = *powers(i32x8::from_fn(simd, |group| blocks[group][0].into()));
    } else if const { B::GROUPS == 1 } {
        // Other blocks of one group start with a scale and a least weight, and eight are widened as fast as one.
        scales[0] = *halves(simd, blocks, 0);
        if B::HAS_OFFSETS {
            offsets[0] = *-halves(simd, blocks, 2);
        }
    } else {
        let runs = SLICE_GROUPS * B::RUNS;
        let scales = &mut scales.as_flattened_mut()[..runs];
        B::factors(simd, blocks[0], scales, &mut offsets.as_flattened_mut()[..runs]);
    }
    [scales, offsets]
}

/// The f16 that each block has at this byte.
#[inline(always)]
fn halves<S: Simd>(simd: S, blocks: [&[u8]; SLICE_GROUPS], at: usize) -> f32x8<S> {
    let mut halves = [0u16; SLICE_GROUPS];
    for (half, block) in halves.iter_mut().zip(blocks) {
        *half = bytemuck::pod_read_unaligned(&block[at..at + 2]);
    }
    F16::widen(simd, bytemuck::cast_slice(&halves))
}
