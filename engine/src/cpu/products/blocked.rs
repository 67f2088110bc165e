//! Products for many tokens in int8. A task unpacks its quants to bytes once, and multiplies them by
//! each [`Panel`] of the input, a tile of registers at a time.

use std::cell::RefCell;

use fearless_simd::Level;
use fearless_simd::prelude::*;
use keel_shaders::layout::GROUP;
use rayon::prelude::*;

use super::int8::Int8;
use super::panel::{Group, Panel, WORDS};
use super::task::{TOGETHER, Task, in_parallel, prefetch};
use super::unpacked::{Line, SLICE_GROUPS, Slice, unpack};
use crate::format::Format;
use crate::format::blocks::{Block, with_block};

/// Lanes in the narrowest panel.
pub(super) const MIN_LANES: usize = 16;

thread_local! {
    /// Kept, since clearing it would cost a small product a tenth of its time.
    static UNPACKED: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) };
}

/// Whether the CPU can do it, and faster than in any other way.
pub(super) fn pays(level: Level, format: Format, tokens: usize, digits: usize) -> bool {
    let Some(int8) = Int8::of(level) else { return false };
    let (bits, groups) = with_block!(format, B => (B::BITS, B::GROUPS), _ => return false);
    // Small blocks take longer to unpack, and short chains longer to add up.
    let max_by_rows = if groups > 1 { TOGETHER } else { 2 * TOGETHER };
    let shortest_chain = if digits == 1 { 2 } else { WORDS };
    tokens > max_by_rows && int8.longest_chain(bits) >= shortest_chain
}

/// Each tile is the largest whose sums stay in registers.
pub(super) fn multiply(level: Level, tokens: &[&[f32]], digits: usize, tasks: &mut [Task<'_>]) {
    match Int8::assumed(level) {
        #[cfg(target_arch = "x86_64")]
        Int8::Vnni(simd) if tokens.len() * digits <= MIN_LANES => {
            Tile::<_, 12, 1, 16> { simd }.multiply(tokens, digits, tasks);
        }
        #[cfg(target_arch = "x86_64")]
        Int8::Vnni(simd) => Tile::<_, 6, 2, 32> { simd }.multiply(tokens, digits, tasks),
        #[cfg(target_arch = "x86_64")]
        Int8::Avx2(simd) => Tile::<_, 4, 2, 16> { simd }.multiply(tokens, digits, tasks),
        #[cfg(target_arch = "aarch64")]
        Int8::Sdot(simd) => Tile::<_, 3, 4, 16> { simd }.multiply(tokens, digits, tasks),
    }
}

/// ROWS rows by VECTORS of the CPU's vectors, which have LANES lanes between them.
#[derive(Clone, Copy)]
struct Tile<S, const ROWS: usize, const VECTORS: usize, const LANES: usize> {
    simd: S,
}

/// The columns that share a scale: run `run` of a slice's group `index`, and the same group of a panel.
#[derive(Clone, Copy)]
struct Run<'a, const ROWS: usize, const LANES: usize> {
    slice: &'a Slice<ROWS>,
    index: usize,
    run: usize,
    group: &'a Group<LANES>,
}

impl<S: Simd, const ROWS: usize, const VECTORS: usize, const LANES: usize> Tile<S, ROWS, VECTORS, LANES> {
    fn multiply(self, tokens: &[&[f32]], digits: usize, tasks: &mut [Task<'_>]) {
        const { assert!(VECTORS * S::i32s::LEN == LANES) };
        let panel = |tokens| {
            self.simd.vectorize(
                #[inline(always)]
                || Panel::new(self.simd, tokens, digits),
            )
        };
        let panels: Vec<Panel<LANES>> = tokens.par_chunks(LANES / digits).map(panel).collect();
        in_parallel(tasks, |task| UNPACKED.with_borrow_mut(|unpacked| self.run(task, &panels, unpacked)));
    }

    fn run(
        self,
        Task { matrix, bytes, outputs, .. }: &mut Task<'_>,
        panels: &[Panel<LANES>],
        unpacked: &mut Vec<Line>,
    ) {
        let (row_bytes, digits) = (matrix.row_bytes(), panels[0].digits);
        let (unpack, runs, bits): (fn(_, _, _, &mut _), _, _) = with_block!(matrix.format, B => (unpack::<S, B, ROWS>, B::RUNS, B::BITS), _ => unreachable!("int8 does not pay for floats"));
        let sums = match (runs, digits) {
            (1, 1) => Self::sums::<1, true>,
            (1, _) => Self::sums::<1, false>,
            (_, 1) => Self::sums::<2, true>,
            _ => Self::sums::<2, false>,
        };
        // A lone panel needs each tile only once, so the same place serves for all of them.
        let (tiles, slices) = (bytes.chunks(ROWS * row_bytes), matrix.columns.div_ceil(SLICE_GROUPS * GROUP));
        let kept = if panels.len() == 1 { 1 } else { tiles.len() };
        unpacked.resize(unpacked.len().max(kept * slices * ROWS), Line::default());
        for (index, (panel, outputs)) in panels.iter().zip(outputs.chunks_mut(LANES / digits)).enumerate() {
            for (tile, bytes) in tiles.clone().enumerate() {
                let unpacked = &mut unpacked.as_chunks_mut().0[tile.min(kept - 1) * slices..][..slices];
                let fresh = if index == 0 { bytes } else { &[] };
                unpack(self.simd, fresh, row_bytes, unpacked);
                let sums = sums(self, bits, unpacked, panel, fresh);
                for (token, output) in outputs.iter_mut().enumerate() {
                    let (column, output) =
                        (sums.each_ref().map(|sums| sums[token]), &mut output[tile * ROWS..]);
                    match output.first_chunk_mut() {
                        Some(whole) => *whole = column,
                        None => output.copy_from_slice(&column[..output.len()]),
                    }
                }
            }
        }
    }

    /// [row][token]. Meanwhile it asks for the weights that follow `fresh`, which are the next tile's.
    fn sums<const RUNS: usize, const ONE_DIGIT: bool>(
        self,
        bits: u32,
        slices: &[Slice<ROWS>],
        panel: &Panel<LANES>,
        fresh: &[u8],
    ) -> [[f32; LANES]; ROWS] {
        self.simd.vectorize(
            #[inline(always)]
            || {
                let mut totals = [[S::f32s::splat(self.simd, 0.0); VECTORS]; ROWS];
                let mut ahead = fresh.chunks((fresh.len() / panel.groups.len() + 1).next_multiple_of(64));
                for (slice, groups) in slices.iter().zip(panel.groups.chunks(SLICE_GROUPS)) {
                    for (index, group) in (0..SLICE_GROUPS).zip(groups) {
                        prefetch(ahead.next().unwrap_or_default(), fresh.len());
                        for run in 0..RUNS {
                            self.add_run::<RUNS, ONE_DIGIT>(
                                bits,
                                Run { slice, index, run, group },
                                &mut totals,
                            );
                        }
                    }
                }
                let mut results = [[0.0; LANES]; ROWS];
                for (result, totals) in results.iter_mut().zip(&totals) {
                    for (vector, total) in totals.iter().enumerate() {
                        total.store_slice(&mut result[vector * S::f32s::LEN..][..S::f32s::LEN]);
                    }
                    if !ONE_DIGIT {
                        panel.join_digits(self.simd, result);
                    }
                }
                results
            },
        )
    }

    #[inline(always)]
    fn add_run<const RUNS: usize, const ONE_DIGIT: bool>(
        self,
        bits: u32,
        at: Run<'_, ROWS, LANES>,
        totals: &mut [[S::f32s; VECTORS]; ROWS],
    ) {
        // Asked again here, where the answer is a constant.
        let int8 = Int8::assumed(self.simd.level());
        let mut products = match int8.longest_chain(bits).saturating_mul(RUNS) {
            WORDS.. => self.products::<RUNS, 1>(int8, at),
            _ => self.products::<RUNS, 2>(int8, at),
        };
        // Digits in vectors of their own are joined at once, which halves the work below.
        let joined = if ONE_DIGIT { 0 } else { VECTORS / 2 };
        for products in &mut products {
            for high in 0..joined {
                products[joined + high] = (products[high] << 8) + products[joined + high];
            }
        }
        let (Run { slice, index, run, group }, width) = (at, S::f32s::LEN);
        for vector in joined..VECTORS {
            let sums = &group.sums[if RUNS == 1 { 2 } else { run }];
            let sums = -S::f32s::from_slice(self.simd, &sums[vector * width..][..width]);
            let units = S::f32s::from_slice(self.simd, &group.units[vector * width..][..width]);
            for (row, totals) in totals.iter_mut().enumerate() {
                let products = products[row][vector].to_float::<S::f32s>();
                let products = if ONE_DIGIT { products * units } else { products };
                let shifted = sums.mul_add(slice[row].offsets[index * RUNS + run], totals[vector]);
                totals[vector] = products.mul_add(slice[row].scales[index * RUNS + run], shifted);
            }
        }
    }

    /// A run's whole-number products, added up in CHAINS chains.
    #[inline(always)]
    fn products<const RUNS: usize, const CHAINS: usize>(
        self,
        int8: Int8,
        Run { slice, index, run, group }: Run<'_, ROWS, LANES>,
    ) -> [[S::i32s; VECTORS]; ROWS] {
        let (simd, width, zeros) = (self.simd, S::i32s::LEN, [[S::i32s::splat(self.simd, 0); VECTORS]; ROWS]);
        let (links, mut products) = (WORDS / RUNS / CHAINS, zeros);
        for chain in 0..CHAINS {
            let mut chained = zeros;
            for link in 0..links {
                let word = (run * CHAINS + chain) * links + link;
                for (sums, line) in chained.iter_mut().zip(slice) {
                    let quants = S::i32s::splat(simd, line.quants[index][word]);
                    for (sum, digits) in sums.iter_mut().zip(group.words[word].chunks_exact(width)) {
                        *sum = int8.multiply_add(*sum, quants, S::i32s::from_slice(simd, digits));
                    }
                }
            }
            for (product, chained) in products.as_flattened_mut().iter_mut().zip(chained.as_flattened()) {
                *product += int8.widened(*chained);
            }
        }
        products
    }
}
