//! Rearranges a file's blocks into the planes that `shaders/formats/` read. Nothing is widened:
//! a block keeps its size, and only the order of its bits changes.

use keel_shaders::layout::{GROUP, INTERLEAVE, Slab};

use crate::format::Format;
use crate::format::blocks::k_factors;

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
        let (groups, blocks) = (columns.div_ceil(GROUP), columns / format.spec().block_weights);
        let (vectors_per_group, words_per_block, halves_per_block) = match format {
            Format::F32 => (8, 0, 0),
            Format::F16 | Format::Bf16 => (4, 0, 0),
            Format::Q8_0 => (2, 0, 1),
            Format::Q4_0 => (1, 0, 1),
            Format::Q5_0 => (1, 1, 1),
            Format::Q4K => (1, 4, 0),
            Format::Q6K => (1, 20, 1),
        };
        let row_items =
            [groups * vectors_per_group, blocks * words_per_block, (blocks * halves_per_block).div_ceil(2)];
        Self { format, rows, columns, row_items }
    }

    fn row_words(&self, plane: usize) -> usize {
        self.row_items[plane] * ITEM_WORDS[plane]
    }

    /// Where `row`, a multiple of the interleave, starts in `plane`.
    pub(super) fn word_of(&self, plane: usize, row: usize) -> usize {
        let earlier: usize = (0..plane).map(|earlier| self.row_words(earlier)).sum();
        earlier * self.rows.next_multiple_of(INTERLEAVE) + row * self.row_words(plane)
    }

    fn row_bytes(&self) -> usize {
        4 * (0..ITEM_WORDS.len()).map(|plane| self.row_words(plane)).sum::<usize>()
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.next_multiple_of(INTERLEAVE) * self.row_bytes()
    }

    /// How many rows fit in `bytes`: a multiple of the interleave, and never none.
    pub(super) fn rows_within(&self, bytes: usize) -> usize {
        (bytes / self.row_bytes() / INTERLEAVE).max(1) * INTERLEAVE
    }

    pub(super) fn parameters(&self) -> Slab {
        let [row_vectors, row_words, row_half_pairs] = self.row_items.map(|items| items as u32);
        Slab {
            rows: self.rows as u32,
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

/// The three planes of `rows`, interleaved, and padded with zeros.
pub(super) fn repack(layout: &SlabLayout, rows: &[&[u8]]) -> [Vec<u32>; 3] {
    let padded_rows = rows.len().next_multiple_of(INTERLEAVE);
    let mut planes = [0, 1, 2].map(|plane| vec![0u32; padded_rows * layout.row_words(plane)]);
    let mut row = Row::default();
    for (index, bytes) in rows.iter().enumerate() {
        row.split(layout.format, bytes);
        let [vectors, words, halves] = &mut planes;
        interleave::<16>(&mut row.vectors, layout.row_items[0], index, vectors);
        interleave::<4>(&mut row.words, layout.row_items[1], index, words);
        interleave::<4>(&mut row.halves, layout.row_items[2], index, halves);
    }
    planes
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
    fn split(&mut self, format: Format, row: &[u8]) {
        let blocks = row.chunks_exact(format.spec().block_bytes);
        match format {
            Format::F32 | Format::F16 | Format::Bf16 => self.vectors.extend(row),
            Format::Q8_0 | Format::Q4_0 => blocks.for_each(|block| {
                self.halves.extend(&block[..2]);
                self.vectors.extend(&block[2..]);
            }),
            Format::Q5_0 => blocks.for_each(|block| {
                self.halves.extend(&block[..2]);
                self.push_quants(format, block, 16, 1);
            }),
            Format::Q4K => blocks.for_each(|block| {
                self.push_quants(format, block, 0, 0);
                let factors = (0..8).map(|part| k_factors(block, part)).rev();
                let packed = factors.fold(0u128, |packed, (scale, offset)| {
                    packed << 12 | u128::from(offset) << 6 | u128::from(scale)
                });
                self.words.extend(&block[..4]);
                self.words.extend(&packed.to_le_bytes()[..12]);
            }),
            Format::Q6K => blocks.for_each(|block| {
                self.push_quants(format, block, 32, 2);
                self.words.extend(&block[192..208]);
                self.halves.extend(&block[208..]);
            }),
        }
    }

    /// Each group's quants, plus `zero`: a vector of low nibbles, and `top_bits` words for the rest.
    #[inline(always)]
    fn push_quants(&mut self, format: Format, block: &[u8], zero: u8, top_bits: usize) {
        format.for_each_group(block, |_, group| {
            let quants: [u32; 8] =
                bytemuck::cast(group.quants.map(|quant| quant.cast_unsigned().wrapping_add(zero)));
            let nibbles: [u32; 4] =
                std::array::from_fn(|i| quants[i] & 0x0f0f_0f0f | (quants[i + 4] & 0x0f0f_0f0f) << 4);
            self.vectors.extend(bytemuck::bytes_of(&nibbles));
            for run in quants.chunks(8 / top_bits.max(1)).take(top_bits) {
                let word = run
                    .iter()
                    .enumerate()
                    .fold(0, |word, (i, quad)| word | (quad >> 4 & 0x0303_0303) << (i * top_bits));
                self.words.extend(word.to_le_bytes());
            }
        });
    }
}
