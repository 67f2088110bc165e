//! Rearranges a file's blocks into the planes that `shaders/formats/` read. Nothing is widened:
//! a block keeps its size, and only the order of its bits changes.

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use keel_shaders::layout::{GROUP, INTERLEAVE, Slab};

use crate::format::blocks::{self, Block, k_factors, q3_k_scales, word_at};
use crate::format::codebooks::{self, Gathered};
use crate::format::{Format, Matrix};

/// Words in an item of each plane: vectors, words, and pairs of halves.
const ITEM_WORDS: [usize; 3] = [4, 1, 1];

/// Where a slab's rows lie in its buffer; see `weights.wgsl`.
#[derive(Clone, Copy)]
pub(super) struct SlabLayout {
    format: Format,
    rows: usize,
    columns: usize,
    /// Items per row, in each plane.
    row_items: [usize; 3],
}

impl SlabLayout {
    pub(super) fn new(format: Format, rows: usize, columns: usize) -> Self {
        let blocks = columns.next_multiple_of(GROUP) / format.spec().block_weights.max(GROUP);
        let (vectors, words, bytes) = match format {
            Format::F32 => (8, 0, 0),
            Format::F16 | Format::Bf16 => (4, 0, 0),
            Format::Q8_0 => (2, 0, 2),
            Format::Q4_0 | Format::Iq4Nl => (1, 0, 2),
            Format::Q4_1 => (1, 1, 0),
            Format::Q5_0 => (1, 1, 2),
            Format::Q5_1 => (1, 2, 0),
            Format::Q2K => (4, 5, 0),
            Format::Q3K => (4, 11, 2),
            Format::Q4K => (8, 4, 0),
            Format::Q5K => (8, 12, 0),
            Format::Q6K => (8, 20, 2),
            Format::Iq1S => (0, 12, 2),
            Format::Iq1M => (0, 14, 0),
            Format::Iq2Xxs => (0, 16, 2),
            Format::Iq2Xs => (0, 18, 2),
            Format::Iq2S => (0, 20, 2),
            Format::Iq3Xxs => (0, 24, 2),
            Format::Iq3S => (0, 27, 2),
            Format::Iq4Xs => (8, 2, 0),
            Format::Mxfp4 => (1, 0, 1),
        };
        let row_items = [blocks * vectors, blocks * words, (blocks * bytes).div_ceil(4)];
        Self { format, rows, columns, row_items }
    }

    fn row_words(&self, plane: usize) -> usize {
        self.row_items[plane] * ITEM_WORDS[plane]
    }

    /// Where `row`, a multiple of the interleave, starts in `plane`.
    pub(super) fn word_of(&self, plane: usize, row: usize) -> usize {
        let earlier: usize = (0..plane).map(|earlier| self.row_words(earlier)).sum();
        let codebook = if plane > 0 { Entries::of(self.format).words() } else { 0 };
        codebook + earlier * self.rows.next_multiple_of(INTERLEAVE) + row * self.row_words(plane)
    }

    fn row_bytes(&self) -> usize {
        4 * (0..ITEM_WORDS.len()).map(|plane| self.row_words(plane)).sum::<usize>()
    }

    pub(super) fn bytes(&self) -> usize {
        4 * self.word_of(ITEM_WORDS.len() - 1, self.rows.next_multiple_of(INTERLEAVE))
    }

    /// How many rows fit in `bytes`: a multiple of the interleave, and never none.
    pub(super) fn rows_within(&self, bytes: usize) -> usize {
        let room = bytes.saturating_sub(4 * Entries::of(self.format).words());
        (room / self.row_bytes() / INTERLEAVE).max(1) * INTERLEAVE
    }

    pub(super) fn parameters(&self) -> Slab {
        let [row_vectors, row_words, row_half_pairs] = self.row_items.map(|items| items as u32);
        Slab {
            rows: self.rows as u32,
            columns: self.columns as u32,
            groups: self.columns.div_ceil(GROUP) as u32,
            row_vectors,
            row_words,
            row_half_pairs,
            words_at: self.word_of(1, 0) as u32,
            halves_at: self.word_of(2, 0) as u32,
            ..Slab::default()
        }
    }
}

/// A format's codebook, which takes the place of its first plane; see `codebook.wgsl`.
enum Entries {
    None,
    Quads(&'static [u8]),
    /// With the least that any weight is.
    Octets(&'static [u8], i8),
}

impl Entries {
    fn of(format: Format) -> Self {
        match format {
            Format::Iq1S | Format::Iq1M => Self::Octets(&codebooks::IQ1.0, -8),
            Format::Iq2Xxs => Self::Octets(&codebooks::IQ2_XXS.0, 8),
            Format::Iq2Xs => Self::Octets(&codebooks::IQ2_XS.0, 8),
            Format::Iq2S => Self::Octets(&codebooks::IQ2_S.0, 8),
            Format::Iq3Xxs => Self::Quads(&codebooks::IQ3_XXS.0),
            Format::Iq3S => Self::Quads(&codebooks::IQ3_S.0),
            _ => Self::None,
        }
    }

    fn words(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Quads(bytes) => bytes.len() / 4,
            Self::Octets(bytes, _) => bytes.len() / 8,
        }
    }

    fn word(&self, entry: usize) -> u32 {
        match *self {
            Self::None => 0,
            Self::Quads(bytes) => word_at(bytes, 4 * entry),
            Self::Octets(bytes, least) => {
                let above = |at: usize| bytes[8 * entry + at].wrapping_sub(least as u8);
                u32::from_le_bytes(std::array::from_fn(|at| above(at) | above(at + 4) << 2))
            }
        }
    }
}

pub(super) type Planes = [Vec<u32>; 3];

pub(super) fn rows(matrices: &[Matrix]) -> Vec<&[u8]> {
    matrices.iter().flat_map(|matrix| matrix.data.chunks(matrix.row_bytes())).collect()
}

/// Fills `planes` with a slab's first `rows`, and with its codebook if it has one.
pub(super) fn repack(layout: &SlabLayout, rows: &[&[u8]], planes: &mut Planes) {
    repack_rows(layout, rows, planes);
    let entries = Entries::of(layout.format);
    planes[0].extend((0..entries.words()).map(|entry| entries.word(entry)));
}

/// Fills `planes` with `rows`, interleaved, and padded with zeros.
pub(super) fn repack_rows(layout: &SlabLayout, rows: &[&[u8]], planes: &mut Planes) {
    for (plane, words) in planes.iter_mut().enumerate() {
        // Whole bands of rows are written over, and need no clearing.
        words.truncate(rows.len() / INTERLEAVE * INTERLEAVE * layout.row_words(plane));
        words.resize(rows.len().next_multiple_of(INTERLEAVE) * layout.row_words(plane), 0);
    }
    let mut row = Row::default();
    for (index, bytes) in rows.iter().enumerate() {
        dispatch!(Level::new(), simd => row.split(simd, layout.format, bytes));
        let [vectors, words, halves] = planes;
        interleave::<16>(&mut row.vectors, layout.row_items[0], index, vectors);
        interleave::<4>(&mut row.words, layout.row_items[1], index, words);
        interleave::<4>(&mut row.halves, layout.row_items[2], index, halves);
    }
}

fn interleave<const ITEM: usize>(bytes: &mut Vec<u8>, row_items: usize, row: usize, plane: &mut [u32]) {
    bytes.resize(row_items * ITEM, 0);
    let items = bytemuck::cast_slice_mut::<u32, u8>(plane).as_chunks_mut::<ITEM>().0;
    let places = items[row / INTERLEAVE * INTERLEAVE * row_items..].chunks_exact_mut(INTERLEAVE);
    for (item, place) in bytes.as_chunks().0.iter().zip(places) {
        place[row % INTERLEAVE] = *item;
    }
    bytes.clear();
}

/// One row's bytes for each plane.
#[derive(Default)]
struct Row {
    vectors: Vec<u8>,
    words: Vec<u8>,
    halves: Vec<u8>,
}

impl Row {
    #[inline(always)]
    fn split<S: Simd>(&mut self, simd: S, format: Format, row: &[u8]) {
        let blocks = row.chunks_exact(format.spec().block_bytes);
        match format {
            Format::F32 | Format::F16 | Format::Bf16 => self.vectors.extend(row),
            Format::Q8_0 => blocks.for_each(|block| self.push_as_is::<2, 0, 32>(block)),
            Format::Q4_0 | Format::Iq4Nl => blocks.for_each(|block| self.push_as_is::<2, 0, 16>(block)),
            Format::Q4_1 => blocks.for_each(|block| self.push_as_is::<0, 4, 16>(block)),
            Format::Iq4Xs => blocks.for_each(|block| self.push_as_is::<0, 8, 128>(block)),
            Format::Mxfp4 => blocks.for_each(|block| self.push_as_is::<1, 0, 16>(block)),
            Format::Iq1S => blocks.for_each(|block| self.push_as_is::<2, 48, 0>(block)),
            Format::Iq1M => blocks.for_each(|block| self.push_as_is::<0, 56, 0>(block)),
            Format::Iq2Xxs => {
                for block in blocks {
                    let signs = gathered::<S, blocks::Iq2Xxs>(simd, block).signs;
                    self.push_groups(block, |part| {
                        [word_at(block, 2 + 8 * part), hiding(signs[part], block[9 + 8 * part] >> 4)]
                    });
                }
            }
            Format::Iq2Xs => {
                for block in blocks {
                    let Gathered { names, signs } = gathered::<S, blocks::Iq2Xs>(simd, block);
                    self.push_groups(block, |part| {
                        let name = |i: usize| names[4 * part + i].to_le_bytes();
                        let ninths = (0..4).map(|i| (name(i)[1] & 1) << i).sum();
                        [u32::from_le_bytes(std::array::from_fn(|i| name(i)[0])), hiding(signs[part], ninths)]
                    });
                    self.words.extend(&block[66..]);
                }
            }
            Format::Iq2S => {
                for block in blocks {
                    self.push_groups(block, |part| {
                        [word_at(block, 2 + 4 * part), by_byte(word_at(block, 34 + 4 * part))]
                    });
                    self.words.extend((0..8).flat_map(|part| [block[66 + part], block[74 + part]]));
                }
            }
            Format::Iq3Xxs => {
                for block in blocks {
                    let signs = gathered::<S, blocks::Iq3Xxs>(simd, block).signs;
                    self.push_groups(block, |part| {
                        let signs = hiding(signs[part], block[69 + 4 * part] >> 4);
                        [word_at(block, 2 + 8 * part), word_at(block, 6 + 8 * part), signs]
                    });
                }
            }
            Format::Iq3S => {
                for block in blocks {
                    self.push_groups(block, |part| {
                        let signs = by_byte(word_at(block, 74 + 4 * part));
                        [word_at(block, 2 + 8 * part), word_at(block, 6 + 8 * part), signs]
                    });
                    self.words.extend(&block[66..74]);
                    self.words.extend(&block[106..]);
                }
            }
            Format::Q5_0 => {
                for block in blocks {
                    self.halves.extend(&block[..2]);
                    self.push_quants::<S, blocks::Q5_0, 4, 1>(simd, block, 16);
                }
            }
            Format::Q5_1 => {
                for block in blocks {
                    self.words.extend(&block[..4]);
                    self.push_quants::<S, blocks::Q5_1, 4, 1>(simd, block, 0);
                }
            }
            Format::Q2K => {
                for block in blocks {
                    self.words.extend(&block[80..]);
                    self.words.extend(&block[..16]);
                    self.push_quants::<S, blocks::Q2K, 2, 0>(simd, block, 0);
                }
            }
            Format::Q3K => {
                for block in blocks {
                    self.halves.extend(&block[108..]);
                    self.push_factors(q3_k_scales(block), |part| [2 * part, 2 * part + 1]);
                    self.push_quants::<S, blocks::Q3K, 2, 1>(simd, block, 4);
                }
            }
            Format::Q4K => {
                for block in blocks {
                    self.words.extend(&block[..4]);
                    self.push_factors(k_factors(simd, block).into(), |part| [part, 8 + part]);
                    self.push_quants::<S, blocks::Q4K, 4, 0>(simd, block, 0);
                }
            }
            Format::Q5K => {
                for block in blocks {
                    self.words.extend(&block[..4]);
                    self.push_factors(k_factors(simd, block).into(), |part| [part, 8 + part]);
                    self.push_quants::<S, blocks::Q5K, 4, 1>(simd, block, 0);
                }
            }
            Format::Q6K => {
                for block in blocks {
                    self.push_quants::<S, blocks::Q6K, 4, 2>(simd, block, 32);
                    self.words.extend(&block[192..208]);
                    self.halves.extend(&block[208..]);
                }
            }
        }
    }

    /// A block that already has this many bytes for each plane, in turn.
    fn push_as_is<const HALVES: usize, const WORDS: usize, const VECTORS: usize>(&mut self, block: &[u8]) {
        self.halves.extend(&block[..HALVES]);
        self.words.extend(&block[HALVES..][..WORDS]);
        self.vectors.extend(&block[HALVES + WORDS..][..VECTORS]);
    }

    /// The half that the block starts with, and the words of each of its eight groups.
    #[inline(always)]
    fn push_groups<const WORDS: usize>(&mut self, block: &[u8], words: impl Fn(usize) -> [u32; WORDS]) {
        self.halves.extend(&block[..2]);
        let groups: [[u32; WORDS]; 8] = std::array::from_fn(words);
        self.words.extend(bytemuck::cast_slice::<u32, u8>(groups.as_flattened()));
    }

    /// Two 6-bit factors for each of eight groups, end to end.
    fn push_factors(&mut self, factors: [u8; 16], places: impl Fn(usize) -> [usize; 2]) {
        let packed = (0..8).rev().map(places).fold(0u128, |packed, [first, second]| {
            packed << 12 | u128::from(factors[second]) << 6 | u128::from(factors[first])
        });
        self.words.extend(&packed.to_le_bytes()[..12]);
    }

    /// Each group's quants, plus `zero`: their LOW bits in vectors, and their TOP bits in words.
    #[inline(always)]
    fn push_quants<S: Simd, B: Block, const LOW: usize, const TOP: usize>(
        &mut self,
        simd: S,
        block: &[u8],
        zero: u8,
    ) {
        let (mut vector, gathered) = ([0u32; 4], gathered::<S, B>(simd, block));
        for part in 0..B::GROUPS {
            let quants = B::quants(simd, block, part, &gathered);
            let quads: [u32; 8] = bytemuck::cast(<[u8; GROUP]>::from(quants.to_bytes() + zero));
            let mask = 0x0101_0101 * ((1 << LOW) - 1);
            let shift = part * 2 * LOW % 8;
            for (i, word) in vector.iter_mut().enumerate() {
                *word |= (quads[i] & mask | (quads[i + 4] & mask) << LOW) << shift;
            }
            if shift + 2 * LOW == 8 {
                self.vectors.extend(bytemuck::bytes_of(&std::mem::take(&mut vector)));
            }
            for run in quads.chunks(8 / TOP.max(1)).take(TOP) {
                let top = |(i, quad): (usize, &u32)| (quad & !mask) >> LOW << (i * TOP);
                self.words.extend(run.iter().enumerate().map(top).sum::<u32>().to_le_bytes());
            }
        }
    }
}

/// Moves the sign of weight `8i + 4h + j` to bit `4h + i` of byte `j`, where one mask gives those of four weights.
#[inline(always)]
fn by_byte(signs: u32) -> u32 {
    let swapped = |bits: u32, mask: u32, distance: u32| {
        let differing = (bits ^ bits >> distance) & mask;
        bits ^ differing ^ differing << distance
    };
    swapped(swapped(signs, 0x00aa_00aa, 7), 0x0000_cccc, 14)
}

/// The signs that a file only implies end up in the top nibble, where they can hide another.
#[inline(always)]
fn hiding(signs: u32, nibble: u8) -> u32 {
    by_byte(signs) ^ u32::from(nibble) << 28
}

#[inline(always)]
fn gathered<S: Simd, B: Block>(simd: S, block: &[u8]) -> Gathered {
    let mut gathered = Gathered::zeroed();
    B::gather(simd, block, &mut gathered);
    gathered
}

#[cfg(test)]
mod tests {
    use keel_shaders::Kernel;

    use super::*;
    use crate::gpu::Requirement;

    /// A model that is chosen to fit a card must fit it.
    #[test]
    fn a_slab_is_as_large_as_its_blocks_and_a_small_codebook() {
        for &format in Format::ALL {
            let layout = SlabLayout::new(format, 64, 2048);
            let extra = layout.bytes() - format.bytes_for(64 * 2048);
            assert!(extra <= 8 << 10, "{format:?} takes {extra} more bytes");
            assert_eq!([layout.bytes(), layout.bytes() - 1].map(|bytes| layout.rows_within(bytes)), [64, 56]);
        }
    }

    /// A decoder that claimed more would touch memory beyond its slab.
    #[test]
    fn each_decoder_knows_how_many_bits_are_in_its_vectors() {
        for &format in Format::ALL {
            let requirement = Requirement::weights(Kernel::MatVec, format);
            let source = requirement.wgsl(requirement.variants().next().unwrap()).unwrap();
            let bits = SlabLayout::new(format, 1, 256).row_words(0) * 32 / 256;
            assert!(source.contains(&format!("const VECTOR_BITS = {bits}u;")), "{format:?}");
        }
    }
}
