//! Images, as the scheduler knows them: tiles, each of which stands for some tokens of a sequence.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A part of an image, or all of it, that is encoded at once.
#[derive(Clone, Debug)]
pub struct Tile {
    /// The same only for tiles that have the same pixels.
    pub digest: Digest,
    /// How many tokens it has across, and down.
    pub grid: [usize; 2],
    pub pixels: Arc<Pixels>,
}

pub type Digest = [u8; 32];

/// Red, green and blue, line by line from the top.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pixels {
    pub width: usize,
    pub height: usize,
    #[serde(with = "serde_bytes")]
    pub rgb: Vec<u8>,
}

/// A place in a sequence that a vector of a tile takes. It has an id beyond any vocabulary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageToken {
    /// Among the tiles of its sequence's client.
    pub tile: usize,
    pub index: usize,
}

impl ImageToken {
    pub const MAX_TILES: usize = 1 << 15;
    pub const MAX_IN_TILE: usize = 1 << 16;
    const FIRST_ID: u32 = 1 << 31;

    pub fn id(self) -> u32 {
        Self::FIRST_ID + (self.tile * Self::MAX_IN_TILE + self.index) as u32
    }

    pub fn of(id: u32) -> Option<Self> {
        let number = id.checked_sub(Self::FIRST_ID)? as usize;
        Some(Self { tile: number / Self::MAX_IN_TILE, index: number % Self::MAX_IN_TILE })
    }
}

/// How a language model treats the tokens of a tile.
#[derive(Clone, Copy, Debug, Default)]
pub struct ImageTraits {
    /// The numbers that the encoder gives for each token. Zero if there is no encoder.
    pub width: usize,
    /// The most tokens that a tile has.
    pub longest: usize,
    /// M-RoPE: whether they turn by their row and their column.
    pub has_axes: bool,
    /// Whether they see the later ones too, in layers with a full cache and in those with a window.
    pub is_two_way: [bool; 2],
}

impl ImageTraits {
    /// The most tokens that must share a step.
    pub fn longest_whole(self) -> usize {
        if self.is_two_way.contains(&true) { self.longest } else { 0 }
    }
}

/// Which tiles these tokens are from.
pub(crate) fn digests(tokens: &[u32], tiles: &[Tile]) -> Vec<Digest> {
    let mut numbers: Vec<usize> = tokens.iter().filter_map(|&id| Some(ImageToken::of(id)?.tile)).collect();
    numbers.dedup();
    numbers.into_iter().map(|number| tiles[number].digest).collect()
}
