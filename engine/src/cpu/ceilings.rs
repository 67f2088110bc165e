//! How fast the CPU can read memory, and multiply, when it does nothing else.

use std::hint::black_box;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16, u8x64};
use rayon::prelude::*;
use web_time::Instant;

use super::prefetch::{PAGE_BYTES, prefetch};
use crate::graph::Ceilings;

const PIECE_BYTES: usize = 1 << 18;
/// Sums that do not wait for each other. With the two factors, they fit AVX2's registers.
const CHAINS: usize = 6;
const TURNS: usize = 1 << 22;

/// It reads a model's own `weights`, so that they lie in memory as they do for a step.
pub(super) fn measure(weights: &[&[u8]]) -> Ceilings {
    let level = Level::new();
    let pieces: Vec<&[u8]> = weights.iter().flat_map(|bytes| bytes.chunks(PIECE_BYTES)).collect();
    let started = Instant::now();
    pieces.par_iter().for_each(|piece| dispatch!(level, simd => read(simd, piece)));
    let reading = started.elapsed();
    let threads = rayon::broadcast(|_| dispatch!(level, simd => multiply(simd))).len();
    Ceilings {
        bytes_per_second: weights.iter().map(|bytes| bytes.len() as f64).sum::<f64>() / reading.as_secs_f64(),
        flops_per_second: (threads * TURNS * CHAINS * 2 * 16) as f64
            / (started.elapsed() - reading).as_secs_f64(),
    }
}

#[inline(always)]
fn read<S: Simd>(simd: S, bytes: &[u8]) {
    let mut sum = u8x64::splat(simd, 0);
    for line in bytes.chunks_exact(64) {
        prefetch(line, PAGE_BYTES);
        sum += u8x64::from_slice(simd, line);
    }
    black_box(sum);
}

#[inline(always)]
fn multiply<S: Simd>(simd: S) {
    let half = black_box(f32x16::splat(simd, 0.5));
    let mut sums = black_box([half; CHAINS]);
    for _ in 0..TURNS {
        for sum in &mut sums {
            *sum = sum.mul_add(half, half);
        }
    }
    black_box(sums);
}
