//! A product of f32 matrices, a tile of registers at a time. Attention runs on it.

use fearless_simd::prelude::*;

/// Lines of a tile. With two vectors each, its sums fill twelve registers.
const TILE_LINES: usize = 6;

/// Lines of numbers, `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a> {
    pub values: &'a [f32],
    pub stride: usize,
}

/// `sums += left · right`. Lines of `sums` and of `right` have `width` numbers, in whole pairs of vectors.
#[inline(always)]
pub(super) fn multiply_add<S: Simd>(simd: S, left: Lines<'_>, right: &[f32], width: usize, sums: &mut [f32]) {
    for (tile, sums) in sums.chunks_mut(TILE_LINES * width).enumerate() {
        let left = Lines { values: &left.values[tile * TILE_LINES * left.stride..], ..left };
        match sums.len() / width {
            1 => tile_of::<S, 1>(simd, left, right, width, sums),
            2 => tile_of::<S, 2>(simd, left, right, width, sums),
            3 => tile_of::<S, 3>(simd, left, right, width, sums),
            4 => tile_of::<S, 4>(simd, left, right, width, sums),
            5 => tile_of::<S, 5>(simd, left, right, width, sums),
            _ => tile_of::<S, TILE_LINES>(simd, left, right, width, sums),
        }
    }
}

#[inline(always)]
fn tile_of<S: Simd, const LINES: usize>(
    simd: S,
    left: Lines<'_>,
    right: &[f32],
    width: usize,
    sums: &mut [f32],
) {
    let lanes = S::f32s::LEN;
    let depth = right.len() / width;
    let mut lines = [&left.values[..depth]; LINES];
    for (index, line) in lines.iter_mut().enumerate() {
        *line = &left.values[index * left.stride..][..depth];
    }
    for column in (0..width).step_by(2 * lanes) {
        assert!(column + 2 * lanes <= width);
        let mut tile = [[S::f32s::splat(simd, 0.0); 2]; LINES];
        for (at, across) in (0..depth).zip(right.chunks_exact(width)) {
            let across = &across[column..column + 2 * lanes];
            let low = S::f32s::from_slice(simd, &across[..lanes]);
            let high = S::f32s::from_slice(simd, &across[lanes..]);
            for (sums, line) in tile.iter_mut().zip(&lines) {
                let factor = S::f32s::splat(simd, line[at]);
                *sums = [low.mul_add(factor, sums[0]), high.mul_add(factor, sums[1])];
            }
        }
        for (line, added) in tile.into_iter().enumerate() {
            for (half, added) in added.into_iter().enumerate() {
                let sums = &mut sums[line * width + column + half * lanes..][..lanes];
                (S::f32s::from_slice(simd, sums) + added).store_slice(sums);
            }
        }
    }
}
