//! Products for many tokens in integers. A task unpacks its quants once, and multiplies them by
//! each [`Panel`] of the input, a tile of registers at a time.

use std::cell::RefCell;

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8};
use keel_shaders::layout::GROUP;
use rayon::prelude::*;

use super::int8::Int8;
use super::int16;
use super::panel::{BYTE_WORDS, Group, Panel, SHORT_WORDS};
use super::rounded::Rounding;
use super::task::{TOGETHER, Task, in_parallel};
use super::totals::{self, SLICE_GROUPS, TOTALS};
use super::unpacked::{Line, Slice, unpack};
use crate::cpu::prefetch::prefetch;
use crate::format::Format;
use crate::format::blocks::{Block, with_block};

thread_local! {
    /// Kept, since clearing it would cost a small product a tenth of its time.
    static UNPACKED: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) };
}

/// Whether it is faster than a row at a time.
pub(super) fn pays(level: Level, format: Format, rounding: Rounding, tokens: usize) -> bool {
    let is_small = format.spec().block_weights == GROUP;
    let max_by_rows = match (Int8::of(level), rounding) {
        // Both methods multiply in int16 here, so a tile gains only once its lanes are nearly full.
        #[cfg(target_arch = "x86_64")]
        (Some(Int8::Avx2(_)), Rounding::Short) => 3 * TOGETHER,
        // Small blocks take longer to unpack.
        (Some(_), Rounding::Short) if is_small => 2 * TOGETHER,
        _ => TOGETHER,
    };
    tokens > max_by_rows
}

/// Whether activations of 8 bits are faster than those of 16. Short chains take longer to add up.
pub(super) fn takes_bytes(level: Level, format: Format) -> bool {
    Int8::of(level).is_some_and(|int8| int8.longest_chain(bits(format)) >= 2)
}

fn bits(format: Format) -> u32 {
    with_block!(format, B => B::BITS, _ => unreachable!("floats have their own method"))
}

/// Each tile is the largest whose sums stay in registers.
pub(super) fn multiply(level: Level, tokens: &[&[f32]], rounding: Rounding, tasks: &mut [Task<'_>]) {
    let digits = if rounding == Rounding::Byte { 1 } else { 2 };
    match Int8::of(level) {
        #[cfg(target_arch = "x86_64")]
        Some(Int8::Vnni(simd)) => match digits {
            1 => Tile::<_, 6, 2, 32, BYTE_WORDS, 1> { simd }.multiply(tokens, tasks),
            _ => Tile::<_, 6, 2, 32, BYTE_WORDS, 2> { simd }.multiply(tokens, tasks),
        },
        // Here two digits overflow for wide quants, and int16 takes as few instructions.
        #[cfg(target_arch = "x86_64")]
        Some(Int8::Avx2(simd)) => match (digits, tokens.len()) {
            (1, ..=8) => Tile::<_, 8, 1, 8, BYTE_WORDS, 1> { simd }.multiply(tokens, tasks),
            (1, _) => Tile::<_, 4, 2, 16, BYTE_WORDS, 1> { simd }.multiply(tokens, tasks),
            _ => Tile::<_, 4, 2, 16, SHORT_WORDS, 1> { simd }.multiply(tokens, tasks),
        },
        #[cfg(target_arch = "aarch64")]
        Some(Int8::Sdot(simd)) => match digits {
            1 => Tile::<_, 3, 4, 16, BYTE_WORDS, 1> { simd }.multiply(tokens, tasks),
            _ => Tile::<_, 3, 4, 16, BYTE_WORDS, 2> { simd }.multiply(tokens, tasks),
        },
        None => dispatch!(level, simd => multiply_without_int8(simd, tokens, tasks)),
    }
}

fn multiply_without_int8<S: Simd>(simd: S, tokens: &[&[f32]], tasks: &mut [Task<'_>]) {
    if const { S::i32s::LEN == 4 } {
        Tile::<_, 4, 2, 8, SHORT_WORDS, 1> { simd }.multiply(tokens, tasks);
    } else {
        unreachable!("every CPU with wider vectors has int8");
    }
}

/// ROWS rows by VECTORS of the CPU's vectors, which have LANES lanes between them. A group has WORDS words, and a
/// token DIGITS lanes.
#[derive(Clone, Copy)]
struct Tile<
    S,
    const ROWS: usize,
    const VECTORS: usize,
    const LANES: usize,
    const WORDS: usize,
    const DIGITS: usize,
> {
    simd: S,
}

/// What a tile must know of a format.
#[derive(Clone, Copy)]
struct Quants {
    bits: u32,
    /// Whether bytes were made unsigned, by adding half of their range.
    are_lifted: bool,
    have_offsets: bool,
}

/// The columns that share a scale: run `run` of a slice's group `index`, and the same group of a panel.
#[derive(Clone, Copy)]
struct Run<'a, const ROWS: usize, const LANES: usize, const WORDS: usize> {
    slice: &'a Slice<ROWS>,
    index: usize,
    run: usize,
    group: &'a Group<LANES, WORDS>,
}

/// [row][token]
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Sums<const ROWS: usize, const LANES: usize>([[f32; LANES]; ROWS]);

impl<
    S: Simd,
    const ROWS: usize,
    const VECTORS: usize,
    const LANES: usize,
    const WORDS: usize,
    const DIGITS: usize,
> Tile<S, ROWS, VECTORS, LANES, WORDS, DIGITS>
{
    const TOKENS: usize = LANES / DIGITS;
    const ROUNDING: Rounding = if WORDS * DIGITS == BYTE_WORDS { Rounding::Byte } else { Rounding::Short };

    fn multiply(self, tokens: &[&[f32]], tasks: &mut [Task<'_>]) {
        assert_eq!(VECTORS * S::i32s::LEN, LANES);
        let panel = |tokens| {
            self.simd.vectorize(
                #[inline(always)]
                || Panel::new(self.simd, tokens, Self::ROUNDING),
            )
        };
        let panels: Vec<Panel<LANES, WORDS>> = tokens.par_chunks(Self::TOKENS).map(panel).collect();
        in_parallel(tasks, |task| UNPACKED.with_borrow_mut(|unpacked| self.run(task, &panels, unpacked)));
    }

    fn run(
        self,
        Task { matrix, bytes, outputs, .. }: &mut Task<'_>,
        panels: &[Panel<LANES, WORDS>],
        unpacked: &mut Vec<Line>,
    ) {
        let row_bytes = matrix.row_bytes();
        let (unpack, runs, quants): (fn(_, _, _, &mut _), _, _) = with_block!(matrix.format, B => {
            let are_lifted = WORDS == BYTE_WORDS && Int8::lift::<B>() > 0;
            (unpack::<S, B, ROWS, WORDS>, B::RUNS, Quants { bits: B::BITS, are_lifted, have_offsets: B::HAS_OFFSETS })
        }, _ => unreachable!("floats have their own method"));
        let sums = if runs == 1 { Self::sums::<1> } else { Self::sums::<2> };
        // A lone panel needs each tile only once, so the same place serves for all of them.
        let tiles = bytes.chunks(ROWS * row_bytes);
        let slices = matrix.columns.div_ceil(SLICE_GROUPS * GROUP);
        let kept = if panels.len() == 1 { 1 } else { tiles.len() };
        unpacked.resize(unpacked.len().max(kept * slices * ROWS), Line::zeroed());
        for (index, (panel, outputs)) in panels.iter().zip(outputs.chunks_mut(Self::TOKENS)).enumerate() {
            for (tile, bytes) in tiles.clone().enumerate() {
                let unpacked = &mut unpacked.as_chunks_mut().0[tile.min(kept - 1) * slices..][..slices];
                let fresh = if index == 0 { bytes } else { &[] };
                unpack(self.simd, fresh, row_bytes, unpacked);
                let Sums(sums) = sums(self, quants, unpacked, panel, fresh);
                for (token, output) in outputs.iter_mut().enumerate() {
                    let column = sums.each_ref().map(|sums| sums[token]);
                    let output = &mut output[tile * ROWS..];
                    match output.first_chunk_mut() {
                        Some(whole) => *whole = column,
                        None => output.copy_from_slice(&column[..output.len()]),
                    }
                }
            }
        }
    }

    /// Meanwhile it asks for the weights that follow `fresh`, which are the next tile's.
    fn sums<const RUNS: usize>(
        self,
        quants: Quants,
        slices: &[Slice<ROWS>],
        panel: &Panel<LANES, WORDS>,
        fresh: &[u8],
    ) -> Sums<ROWS, LANES> {
        self.simd.vectorize(
            #[inline(always)]
            || {
                let mut totals = [Sums([[0.0; LANES]; ROWS]); TOTALS + 1];
                let mut ahead = fresh.chunks((fresh.len() / panel.groups.len() + 1).next_multiple_of(64));
                for (slice, groups) in slices.iter().zip(panel.groups.chunks(SLICE_GROUPS)) {
                    let is_whole = groups.len() == SLICE_GROUPS;
                    for (index, group) in (0..SLICE_GROUPS).zip(groups) {
                        prefetch(ahead.next().unwrap_or_default(), fresh.len());
                        for run in 0..RUNS {
                            let turn = if is_whole { (index * RUNS + run) % TOTALS } else { TOTALS };
                            self.add_run::<RUNS>(quants, Run { slice, index, run, group }, &mut totals[turn]);
                        }
                    }
                }
                let mut results = Sums([[0.0; LANES]; ROWS]);
                for (row, results) in results.0.iter_mut().enumerate() {
                    for at in (0..Self::TOKENS / 8).map(|eights| 8 * eights) {
                        let mut parts = [f32x8::splat(self.simd, 0.0); TOTALS];
                        for (part, totals) in parts.iter_mut().zip(&totals) {
                            *part = f32x8::from_slice(self.simd, &totals.0[row][at..at + 8]);
                        }
                        let rest = f32x8::from_slice(self.simd, &totals[TOTALS].0[row][at..at + 8]);
                        let units = f32x8::from_slice(self.simd, &panel.units[at..at + 8]);
                        ((totals::join(parts) + rest) * units).store_slice(&mut results[at..at + 8]);
                    }
                }
                results
            },
        )
    }

    #[inline(always)]
    fn add_run<const RUNS: usize>(
        self,
        quants: Quants,
        at: Run<'_, ROWS, LANES, WORDS>,
        totals: &mut Sums<ROWS, LANES>,
    ) {
        // Asked again here, where the answer is a constant.
        let int8 = if WORDS == BYTE_WORDS { Some(Int8::assumed(self.simd.level())) } else { None };
        let products =
            match int8.map_or(usize::MAX, |int8| int8.longest_chain(quants.bits)).saturating_mul(RUNS) {
                BYTE_WORDS.. => self.products::<RUNS, 1>(int8, at),
                _ => self.products::<RUNS, 2>(int8, at),
            };
        for vector in 0..VECTORS / DIGITS {
            let mut joined = [products[0][0]; ROWS];
            for (joined, products) in joined.iter_mut().zip(&products) {
                *joined = match DIGITS {
                    1 => products[vector],
                    _ => (products[vector] << 8) + products[VECTORS / 2 + vector],
                };
            }
            self.add_vector::<RUNS, _, S::f32s>(quants, at, joined, vector * S::i32s::LEN, totals);
        }
    }

    /// Adds each row's products with a vector of tokens, from token `first` on.
    #[inline(always)]
    fn add_vector<const RUNS: usize, I, F>(
        self,
        quants: Quants,
        Run { slice, index, run, group }: Run<'_, ROWS, LANES, WORDS>,
        products: [I; ROWS],
        first: usize,
        Sums(totals): &mut Sums<ROWS, LANES>,
    ) where
        I: SimdInt<S, Element = i32>,
        F: SimdFloat<S, Element = f32> + SimdCvtFloat<I>,
    {
        let simd = self.simd;
        let at = index * RUNS + run;
        let sums = I::from_slice(simd, &group.sums[if RUNS == 1 { 2 } else { run }][first..][..I::LEN]);
        let units = match Self::ROUNDING {
            Rounding::Byte => F::from_slice(simd, &group.units[first..][..F::LEN]),
            Rounding::Short => F::splat(simd, 1.0),
        };
        if quants.have_offsets {
            let worths = sums.to_float::<F>() * units;
            for row in 0..ROWS {
                let place = &mut totals[row][first..][..F::LEN];
                let shifted =
                    totals::shift(F::from_slice(simd, place), worths, F::splat(simd, slice[row].offsets[at]));
                let products = products[row].to_float::<F>();
                totals::add(shifted, products, units * slice[row].scales[at]).store_slice(place);
            }
            return;
        }
        let lifts = if WORDS == BYTE_WORDS && quants.are_lifted {
            sums << (quants.bits - 1)
        } else {
            I::splat(simd, 0)
        };
        for row in 0..ROWS {
            let place = &mut totals[row][first..][..F::LEN];
            let products = (products[row] - lifts).to_float::<F>();
            totals::add(F::from_slice(simd, place), products, units * slice[row].scales[at])
                .store_slice(place);
        }
    }

    /// A run's whole-number products, added up in CHAINS chains. Without `int8`, words hold shorts.
    #[inline(always)]
    fn products<const RUNS: usize, const CHAINS: usize>(
        self,
        int8: Option<Int8>,
        Run { slice, index, run, group }: Run<'_, ROWS, LANES, WORDS>,
    ) -> [[S::i32s; VECTORS]; ROWS] {
        let simd = self.simd;
        let zeros = [[S::i32s::splat(simd, 0); VECTORS]; ROWS];
        let links = WORDS / RUNS / CHAINS;
        let mut products = zeros;
        for chain in 0..CHAINS {
            let mut chained = zeros;
            for link in 0..links {
                let word = (run * CHAINS + chain) * links + link;
                for (sums, line) in chained.iter_mut().zip(slice) {
                    let quants = S::i32s::splat(simd, line.quants[index * WORDS + word]);
                    for (sum, inputs) in sums.iter_mut().zip(group.words[word].chunks_exact(S::i32s::LEN)) {
                        let inputs = S::i32s::from_slice(simd, inputs);
                        *sum = match int8 {
                            Some(int8) => int8.multiply_add(*sum, quants, inputs),
                            None => int16::multiply_add::<S>(*sum, quants, inputs),
                        };
                    }
                }
            }
            for (product, chained) in products.as_flattened_mut().iter_mut().zip(chained.as_flattened()) {
                *product += match int8 {
                    Some(int8) => int8.widened(*chained),
                    None => *chained,
                };
            }
        }
        products
    }
}
