//! Products for a few tokens. Quants are multiplied in integers, by activations rounded to 16 bits.
//!
//! 8-bit activations would take fewer instructions, but move log-probabilities by tenths.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x4, f32x8, i16x16, u16x16};
use keel_shaders::layout::GROUP;

use super::vectors::largest_magnitude;
use crate::format::Format;
use crate::format::blocks::{Block, for_each_part, with_block};
use crate::format::floats::{self, Float};

const RUN: usize = GROUP / 2;
/// Tokens that share one unpacking of the weights.
const TOGETHER: usize = 4;

type Rounded = [[i16; RUN]; 2];

pub(super) struct Inputs<'a>(Vec<Together<'a>>);

/// One, two or four tokens.
#[derive(Default)]
struct Together<'a> {
    exact: Vec<&'a [f32]>,
    scales: Vec<f32>,
    /// [group][token]: each group's two halves, and each group's even values and odd ones.
    by_halves: Vec<Rounded>,
    by_parity: Vec<Rounded>,
    /// For each token, the sums of its groups and of their halves. They multiply the weights' offsets.
    sums: Vec<[Vec<f32>; 2]>,
}

impl<'a> Inputs<'a> {
    pub(super) fn new(input: &'a [f32], columns: usize) -> Self {
        let together = |input: &'a [f32]| {
            let mut exact: Vec<_> = input.chunks(columns).collect();
            exact.resize(exact.len().next_power_of_two(), exact[0]);
            dispatch!(Level::new(), simd => Together::new(simd, exact))
        };
        Self(input.chunks(TOGETHER * columns).map(together).collect())
    }
}

impl<'a> Together<'a> {
    #[inline(always)]
    fn new<S: Simd>(simd: S, exact: Vec<&'a [f32]>) -> Self {
        // Adding this leaves a whole number in the low bits.
        const ROUNDER: f32 = 12_582_912.0;
        let (tokens, groups) = (exact.len(), exact[0].len() / GROUP);
        let zeros = vec![[[0; RUN]; 2]; groups * tokens];
        let mut together = Self { by_halves: zeros.clone(), by_parity: zeros, ..Self::default() };
        for (token, values) in exact.iter().enumerate() {
            let scale = largest_magnitude(values) / f32::from(i16::MAX);
            let (inverse, mut halves) = (scale.max(1e-35).recip(), Vec::with_capacity(2 * groups));
            for (group, values) in values.as_chunks::<GROUP>().0.iter().enumerate() {
                let rounded = &mut together.by_halves[group * tokens + token];
                for (rounded, value) in rounded.as_flattened_mut().iter_mut().zip(values) {
                    *rounded = (value * inverse + ROUNDER).to_bits() as i16;
                }
                let (low, high) =
                    (i16x16::from_slice(simd, &rounded[0]), i16x16::from_slice(simd, &rounded[1]));
                let (even, odd) = low.deinterleave(high);
                together.by_parity[group * tokens + token] = [even.into(), odd.into()];
                for half in [low, high] {
                    halves.push(half.pairwise_dot_product(i16x16::splat(simd, 1)).reduce_sum() as f32);
                }
            }
            together.scales.push(scale);
            let mut sums = [halves.as_chunks().0.iter().map(|[low, high]| low + high).collect(), halves];
            sums.iter_mut().for_each(|sums| sums.resize(sums.len().next_multiple_of(8), 0.0));
            together.sums.push(sums);
        }
        Self { exact, ..together }
    }

    fn multiply<const N: usize>(&self, format: Format, bytes: &[u8], outputs: &mut [&mut [f32]]) {
        let level = Level::new();
        with_block!(format, B => dispatch!(level, simd => self.rows::<_, B, N>(simd, bytes, outputs)), _ => match format {
            Format::F16 => dispatch!(level, simd => self.float_rows::<_, floats::F16, N>(simd, bytes, outputs)),
            Format::Bf16 => dispatch!(level, simd => self.float_rows::<_, floats::Bf16, N>(simd, bytes, outputs)),
            _ => dispatch!(level, simd => self.float_rows::<_, floats::F32, N>(simd, bytes, outputs)),
        });
    }

    #[inline(always)]
    fn float_rows<S: Simd, F: Float, const N: usize>(
        &self,
        simd: S,
        bytes: &[u8],
        outputs: &mut [&mut [f32]],
    ) {
        let inputs = std::array::from_fn(|token| self.exact[token]);
        for (index, row) in bytes.chunks_exact(self.exact[0].len() * F::BYTES).enumerate() {
            for (output, sum) in outputs.iter_mut().zip(float_dots::<S, F, N>(simd, row, inputs)) {
                output[index] = sum.reduce_sum();
            }
        }
    }

    #[inline(always)]
    fn rows<S: Simd, B: Block, const N: usize>(&self, simd: S, bytes: &[u8], outputs: &mut [&mut [f32]]) {
        let (groups, runs) = (self.by_halves.len() / N, B::GROUPS * B::RUNS);
        let rounded = if B::FILLS_BYTES { &self.by_halves } else { &self.by_parity };
        let mut scales = vec![0.0; groups * B::RUNS];
        // Whole vectors of offsets and of the sums that they multiply.
        let mut offsets = vec![0.0; scales.len().next_multiple_of(8)];
        let totals: [_; N] = std::array::from_fn(|token| self.sums[token][B::RUNS - 1].as_chunks::<8>().0);
        let widening = if B::FILLS_BYTES || B::HAS_OFFSETS { 1.0 } else { 256.0 };
        let units: [_; N] = std::array::from_fn(|token| self.scales[token] / widening);
        for (index, row) in bytes.chunks_exact(groups / B::GROUPS * B::BYTES).enumerate() {
            if has_a_pass_for_factors::<B>() {
                let factors = scales.chunks_exact_mut(runs).zip(offsets.chunks_exact_mut(runs));
                for (block, (scales, offsets)) in row.chunks_exact(B::BYTES).zip(factors) {
                    B::factors(simd, block, scales, offsets);
                }
            }
            let mut shifts = [f32x8::splat(simd, 0.0); N];
            for (shift, totals) in shifts.iter_mut().zip(totals).filter(|_| B::HAS_OFFSETS) {
                for (offsets, totals) in offsets.as_chunks::<8>().0.iter().zip(totals) {
                    *shift =
                        f32x8::from_slice(simd, offsets).mul_add(f32x8::from_slice(simd, totals), *shift);
                }
            }
            let sums = row_sums::<S, B, N>(simd, row, &scales, rounded);
            for (token, output) in outputs.iter_mut().enumerate().take(N) {
                output[index] = (sums[token] - shifts[token]).reduce_sum() * units[token];
            }
        }
    }
}

/// Fills each token's output with its products with the rows in `bytes`.
pub(super) fn multiply(
    format: Format,
    bytes: &[u8],
    Inputs(inputs): &Inputs<'_>,
    outputs: &mut [&mut [f32]],
) {
    for (together, outputs) in inputs.iter().zip(outputs.chunks_mut(TOGETHER)) {
        match together.exact.len() {
            1 => together.multiply::<1>(format, bytes, outputs),
            2 => together.multiply::<2>(format, bytes, outputs),
            _ => together.multiply::<TOGETHER>(format, bytes, outputs),
        }
    }
}

/// A lone scale is loaded where it is used.
const fn has_a_pass_for_factors<B: Block>() -> bool {
    B::GROUPS > 1 || B::HAS_OFFSETS
}

/// Asks for the memory a page further on. The CPU's own prefetcher stops at the end of each page.
#[inline(always)]
fn prefetch_beyond(bytes: &[u8]) {
    for line in bytes.iter().step_by(64) {
        let ahead = std::ptr::from_ref(line).wrapping_add(4096);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has the instruction, and it faults on no address.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(ahead.cast());
        }
        let _ = ahead;
    }
}

#[inline(always)]
fn float_dots<S: Simd, F: Float, const N: usize>(simd: S, row: &[u8], inputs: [&[f32]; N]) -> [f32x8<S>; N] {
    // Few tokens need more sums each, so that no multiply-add waits for another.
    let (mut sums, chains) = ([[f32x8::splat(simd, 0.0); 4]; N], if N > 2 { 2 } else { 4 });
    let groups = row.chunks_exact(GROUP * F::BYTES);
    let (tail, whole) = (groups.remainder(), groups.len() * GROUP);
    for (index, group) in groups.enumerate() {
        prefetch_beyond(group);
        for at in 0..4 {
            let weights = F::widen(simd, &group[8 * at * F::BYTES..][..8 * F::BYTES]);
            for (sums, input) in sums.iter_mut().zip(inputs) {
                let values = f32x8::from_slice(simd, &input[index * GROUP..][..GROUP][8 * at..][..8]);
                sums[at % chains] = weights.mul_add(values, sums[at % chains]);
            }
        }
    }
    let mut totals = [sums[0][0]; N];
    for (total, sums) in totals.iter_mut().zip(sums) {
        *total = sums[0] + sums[1] + (sums[2] + sums[3]);
    }
    if !tail.is_empty() {
        let last = &mut [0.0; GROUP][..tail.len() / F::BYTES];
        floats::decode::<S, F>(simd, tail, last);
        for (total, input) in totals.iter_mut().zip(inputs) {
            *total +=
                last.iter().zip(&input[whole..]).map(|(weight, value)| weight * value).sum::<f32>() / 8.0;
        }
    }
    totals
}

/// A group's quants in 16 bits. Taking even bytes and odd ones needs no shuffle, but leaves signed
/// quants 256 times as large, for which full bytes have no room.
#[inline(always)]
fn widened<S: Simd, B: Block>(simd: S, block: &[u8], part: usize) -> (i16x16<S>, i16x16<S>) {
    let quants = B::quants(simd, block, part);
    let pairs: u16x16<S> = quants.bitcast();
    match (B::FILLS_BYTES, B::HAS_OFFSETS) {
        (true, _) => quants.widen(),
        (_, true) => ((pairs & 0xff).bitcast(), (pairs >> 8).bitcast()),
        _ => ((pairs << 8).bitcast(), (pairs & 0xff00).bitcast()),
    }
}

#[inline(always)]
fn row_sums<S: Simd, B: Block, const N: usize>(
    simd: S,
    row: &[u8],
    scales: &[f32],
    rounded: &[Rounded],
) -> [f32x8<S>; N] {
    // A lone token's two sums take turns, so that neither waits for the other's multiply-add.
    let (mut sums, mut spare) = ([f32x8::splat(simd, 0.0); N], f32x8::splat(simd, 0.0));
    let blocks = row.chunks_exact(B::BYTES).zip(scales.chunks_exact(B::GROUPS * B::RUNS));
    for ((block, mut scales), rounded) in blocks.zip(rounded.chunks_exact(B::GROUPS * N)) {
        prefetch_beyond(block);
        let mut lone = [0.0];
        if !has_a_pass_for_factors::<B>() {
            B::factors(simd, block, &mut lone, &mut []);
            scales = &lone;
        }
        for_each_part!(part in B => {
            let (first, second) = widened::<S, B>(simd, block, part);
            // By parity, each half of a vector has one of the group's runs.
            let scale = match B::RUNS {
                1 => f32x8::splat(simd, scales[part]),
                _ => f32x4::splat(simd, scales[2 * part]).combine(f32x4::splat(simd, scales[2 * part + 1])),
            };
            for (sum, rounded) in sums.iter_mut().zip(&rounded[part * N..][..N]) {
                let products = first.pairwise_dot_product(i16x16::from_slice(simd, &rounded[0]))
                    + second.pairwise_dot_product(i16x16::from_slice(simd, &rounded[1]));
                *sum = products.to_float::<f32x8<S>>().mul_add(scale, *sum);
            }
            if N == 1 {
                std::mem::swap(&mut sums[0], &mut spare);
            }
        });
    }
    sums[0] += spare;
    sums
}
