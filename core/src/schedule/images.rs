//! Where a sequence has images, and what they make of its tokens in a step.

use std::ops::Range;
use std::sync::Arc;

use super::gallery::Gallery;
use crate::batch::{Batch, ImageVector};
use crate::image::{ImageToken, ImageTraits, Tile};

/// Neighbouring tokens of one tile.
struct Run {
    positions: Range<usize>,
    tile: usize,
    /// How far M-RoPE's count is behind the position after it, since a tile takes only as many places as its longer side.
    lag: usize,
}

pub(super) struct Images {
    runs: Vec<Run>,
    /// The vectors of the tiles in its next chunk, which the gallery may meanwhile drop.
    held: Vec<(usize, Arc<[f32]>)>,
    /// The first position in that chunk whose tile has none.
    lacking: Option<usize>,
}

impl Images {
    pub(super) fn of(tokens: &[u32], tiles: &[Tile]) -> Self {
        let tile_of = |id: &u32| Some(ImageToken::of(*id)?.tile);
        let (mut runs, mut end, mut lag) = (Vec::new(), 0, 0);
        for alike in tokens.chunk_by(|one, next| tile_of(one) == tile_of(next)) {
            end += alike.len();
            if let Some(tile) = tile_of(&alike[0]) {
                let [across, down] = tiles[tile].grid;
                lag += alike.len().saturating_sub(across.max(down));
                runs.push(Run { positions: end - alike.len()..end, tile, lag });
            }
        }
        Self { runs, held: Vec::new(), lacking: None }
    }

    /// Takes hold of the vectors for these positions, as far as the first tile that has none. It gives that one.
    pub(super) fn gather(
        &mut self,
        chunk: Range<usize>,
        tiles: &[Tile],
        gallery: &mut Gallery,
    ) -> Option<Tile> {
        let before = std::mem::take(&mut self.held);
        self.lacking = None;
        let later = &self.runs[self.ended_by(chunk.start)..];
        for Run { positions, tile, .. } in later.iter().take_while(|run| run.positions.start < chunk.end) {
            let Some(vectors) = find(&before, *tile).cloned().or_else(|| gallery.find(tiles[*tile].digest))
            else {
                self.lacking = Some(positions.start.max(chunk.start));
                return Some(tiles[*tile].clone());
            };
            self.held.push((*tile, vectors));
        }
        None
    }

    pub(super) fn let_go(&mut self) {
        self.held.clear();
    }

    /// The position at which a run has to stop, for want of vectors.
    pub(super) fn ready(&self) -> usize {
        self.lacking.unwrap_or(usize::MAX)
    }

    /// The positions of the tile that a run would end inside of, if it stopped before `end`.
    pub(super) fn cut_by(&self, end: usize) -> Option<Range<usize>> {
        Some(self.runs.get(self.ended_by(end))?.positions.clone()).filter(|positions| positions.start < end)
    }

    /// Gives the batch's tokens from `first` on their axes, and those of tiles their vectors.
    pub(super) fn place(&self, batch: &mut Batch, first: usize, tiles: &[Tile], traits: ImageTraits) {
        for (at, token) in batch.tokens.iter_mut().enumerate().skip(first) {
            let position = token.position as usize;
            let ended = self.ended_by(position);
            let lag = self.runs[..ended].last().filter(|_| traits.has_axes).map_or(0, |run| run.lag);
            token.axes = [(position - lag) as u32; 3];
            let Some(ImageToken { tile, index }) = ImageToken::of(token.id) else { continue };
            if traits.has_axes {
                let across = tiles[tile].grid[0];
                token.axes =
                    [0, index / across, index % across].map(|own| (position - lag - index + own) as u32);
            }
            let later = (self.runs[ended].positions.end - 1 - position) as u32;
            token.ahead = traits.is_two_way.map(|is_two_way| if is_two_way { later } else { 0 });
            // Gemma 4 looks up its padding for these.
            token.id = 0;
            let vectors = find(&self.held, tile).expect("a run stops before a tile that has no vectors");
            let values = vectors[index * traits.width..][..traits.width].into();
            batch.images.push(ImageVector { token: at as u32, values });
        }
    }

    /// How many runs lie wholly before this position.
    fn ended_by(&self, position: usize) -> usize {
        self.runs.partition_point(|run| run.positions.end <= position)
    }
}

fn find(held: &[(usize, Arc<[f32]>)], tile: usize) -> Option<&Arc<[f32]>> {
    held.iter().find(|(number, _)| *number == tile).map(|(_, vectors)| vectors)
}
