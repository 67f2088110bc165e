//! A product of f32 matrices, a tile of registers at a time. Attention runs on it.

use fearless_simd::prelude::*;

use super::prefetch::prefetch_at;
use crate::format::floats::Float;

/// Lines of a tile. With two vectors each, its sums fill twelve registers.
pub(super) const TILE_LINES: usize = 6;

/// Lines of numbers, `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a> {
    pub values: &'a [f32],
    pub stride: usize,
}

/// The bytes of a matrix, and where those start that will be read after it.
#[derive(Clone, Copy)]
pub(super) struct Sheet<'a> {
    pub bytes: &'a [u8],
    pub next: *const u8,
}

/// `sums += left · right`. Lines of `sums` and of `right` have `width` numbers, in whole pairs of vectors.
#[inline(always)]
pub(super) fn multiply_add<S: Simd, F: Float>(
    simd: S,
    left: Lines<'_>,
    right: Sheet<'_>,
    width: usize,
    sums: &mut [f32],
) {
    for (tile, sums) in sums.chunks_mut(TILE_LINES * width).enumerate() {
        let left = Lines { values: &left.values[tile * TILE_LINES * left.stride..], ..left };
        match sums.len() / width {
            1 => tile_of::<S, F, 1>(simd, left, right, width, sums),
            2 => tile_of::<S, F, 2>(simd, left, right, width, sums),
            3 => tile_of::<S, F, 3>(simd, left, right, width, sums),
            4 => tile_of::<S, F, 4>(simd, left, right, width, sums),
            5 => tile_of::<S, F, 5>(simd, left, right, width, sums),
            _ => tile_of::<S, F, TILE_LINES>(simd, left, right, width, sums),
        }
    }
}

/// Two vectors, from the start of `bytes`.
#[inline(always)]
fn pair<S: Simd, F: Float>(simd: S, bytes: &[u8]) -> [S::f32s; 2] {
    let (lanes, mut values) = (S::f32s::LEN, [0.0; 32]);
    for (eight, bytes) in values[..2 * lanes].chunks_exact_mut(8).zip(bytes.chunks_exact(8 * F::BYTES)) {
        F::widen(simd, bytes).store_slice(eight);
    }
    [S::f32s::from_slice(simd, &values[..lanes]), S::f32s::from_slice(simd, &values[lanes..2 * lanes])]
}

#[inline(always)]
fn tile_of<S: Simd, F: Float, const LINES: usize>(
    simd: S,
    left: Lines<'_>,
    right: Sheet<'_>,
    width: usize,
    sums: &mut [f32],
) {
    let lanes = S::f32s::LEN;
    let depth = right.bytes.len() / (width * F::BYTES);
    let mut lines = [&left.values[..depth]; LINES];
    for (index, line) in lines.iter_mut().enumerate() {
        *line = &left.values[index * left.stride..][..depth];
    }
    for column in (0..width).step_by(2 * lanes) {
        let [start, length] = [column, 2 * lanes].map(|numbers| numbers * F::BYTES);
        assert!(start + length <= width * F::BYTES);
        let mut tile = [[S::f32s::splat(simd, 0.0); 2]; LINES];
        for (at, across) in (0..depth).zip(right.bytes.chunks_exact(width * F::BYTES)) {
            // What is wide already has just been made, and is in the first cache.
            if F::BYTES < size_of::<f32>() {
                prefetch_at(right.next.wrapping_add(start * depth + at * length), length);
            }
            let [low, high] = pair::<S, F>(simd, &across[start..start + length]);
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
