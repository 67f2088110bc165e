//! One kernel with its buffers, and the grid that it takes in a given step.

use std::ops::{Range, RangeInclusive};

use keel_core::Batch;
use keel_shaders::Variant;
use wgpu::Buffer;

use super::Requirement;
use super::context::{Access, Bindings, Pipeline};
use super::split::AttentionSplit;
use crate::graph::{Mask, Routing, Scope};

/// A buffer's number in its plan.
pub(super) type BufferId = usize;

pub(super) struct Dispatch {
    pub requirement: Requirement,
    pub variant: &'static Variant,
    pub parameters: BufferId,
    pub operands: Vec<(Access, BufferId)>,
    pub extent: Extent,
    pub segment: usize,
    /// Which of its subgraph's groups of nodes it works for.
    pub group: usize,
}

/// A dispatch on a device.
pub(super) struct Bound {
    pub dispatch: Dispatch,
    pub pipeline: Pipeline,
    pub bindings: Bindings,
}

/// How much a dispatch does.
#[derive(Clone)]
pub(super) struct Extent {
    /// Items across the grid, of which a workgroup takes its tile's width.
    pub items: usize,
    pub over: Over,
    /// It runs when the step has this many tokens, or outputs if it is over those.
    pub counts: RangeInclusive<usize>,
    /// Multiply-adds for each vector, or for each position attended to.
    pub work: usize,
    /// Of weights, or of the cache for each position.
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Over {
    Vectors(Scope),
    /// Each token, if any is an image's.
    Images,
    /// The whole step, in one workgroup.
    Step,
    /// The tokens of each sequence, together.
    Runs,
    /// The routes of each expert in use.
    Experts(Routing),
    /// The spans of each token that is decoded.
    Spans(Mask),
    /// Each token that is decoded, if any has several spans.
    Merges(Mask),
    Tiles(Mask),
}

impl Extent {
    pub(super) fn new(items: usize, over: Over) -> Self {
        Self { items, over, counts: 1..=usize::MAX, work: 0, bytes: 0 }
    }
}

/// A dispatch in one step.
pub(super) struct Launch<'a> {
    pub pipeline: &'a Pipeline,
    pub bindings: &'a Bindings,
    pub grid: [u32; 3],
    pub before: Vec<Tap>,
    pub after: Vec<Tap>,
}

/// Words that are copied aside for the audit, before a later dispatch overwrites them.
pub(super) struct Tap {
    pub buffer: Buffer,
    pub words: Range<usize>,
    pub to: usize,
}

impl<'a> Launch<'a> {
    pub(super) fn new(pipeline: &'a Pipeline, bindings: &'a Bindings, grid: [u32; 3]) -> Self {
        Self { pipeline, bindings, grid, before: Vec::new(), after: Vec::new() }
    }

    pub(super) fn workgroups(&self) -> usize {
        workgroups(self.grid)
    }

    pub(super) fn is_tapped(&self) -> bool {
        !self.before.is_empty() || !self.after.is_empty()
    }
}

pub(super) fn workgroups(grid: [u32; 3]) -> usize {
    grid.iter().map(|&side| side as usize).product()
}

/// What a launch costs.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub work: f64,
    pub bytes: f64,
    pub is_attention: bool,
}

impl Dispatch {
    /// None for the bindings before the operands'.
    pub(super) fn buffer_at(&self, binding: u32) -> Option<BufferId> {
        Some(self.operands.get(binding.checked_sub(3)? as usize)?.1)
    }

    /// None if it has nothing to do in this step.
    pub(super) fn grid(&self, batch: &Batch, split: &AttentionSplit) -> Option<([u32; 3], Cost)> {
        let &Extent { items, over, ref counts, work, bytes } = &self.extent;
        let tile = self.variant.tile;
        let tokens = batch.tokens.len();
        if !counts.contains(&if let Over::Vectors(Scope::Outputs) = over {
            batch.outputs.len()
        } else {
            tokens
        }) {
            return None;
        }
        let seen = |mask: Mask, token: u32| mask.of(batch.tokens[token as usize]).len();
        let singles = |mask| split.singles.iter().map(move |&token| seen(mask, token));
        let spans = |mask| singles(mask).max().unwrap_or(0).div_ceil(split.span);
        // Down the grid and deep into it; and how often the work is done, and the bytes are read.
        let (down, deep, works, reads) = match over {
            Over::Vectors(scope) => (scope.count_in(batch), 1, scope.count_in(batch), 1),
            Over::Images => (tokens, usize::from(!batch.images.is_empty()), 0, 0),
            Over::Step => (1, 1, 1, 1),
            Over::Runs => (batch.runs().count(), 1, tokens, batch.runs().count()),
            Over::Experts(Routing { experts, used, .. }) => {
                (tokens, experts.min(tokens * used), tokens * used, experts.min(tokens * used))
            }
            Over::Spans(mask) => (split.singles.len(), spans(mask), singles(mask).sum(), singles(mask).sum()),
            Over::Merges(mask) => (split.singles.len(), usize::from(spans(mask) > 1), 0, 0),
            Over::Tiles(mask) => {
                let tiles = || {
                    split.tiles.iter().map(|&[first, count]| (seen(mask, first + count - 1), count as usize))
                };
                (
                    split.tiles.len(),
                    1,
                    tiles().map(|(seen, count)| seen * count).sum(),
                    tiles().map(|(seen, _)| seen).sum(),
                )
            }
        };
        let grid = [(items as u32).div_ceil(tile.width), (down as u32).div_ceil(tile.tokens), deep as u32];
        let is_attention = matches!(over, Over::Spans(_) | Over::Tiles(_));
        let cost =
            Cost { work: work as f64 * works as f64, bytes: bytes as f64 * reads as f64, is_attention };
        (!grid.contains(&0)).then_some((grid, cost))
    }
}
