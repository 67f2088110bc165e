//! The tokens that each family puts around an image's own.

use std::ops::Range;

use crate::imaging::Layout;

#[derive(Clone, Copy)]
pub(crate) struct Markup {
    /// What the family's chat template writes for an image.
    pub placeholder: &'static str,
    /// Tokens that the vocabulary must have. The first stands for an image's own wherever ids are shown.
    pub tokens: &'static [&'static str],
    pub spell: fn(Layout) -> Vec<Piece>,
}

pub(crate) enum Piece {
    Text(String),
    /// Some of the tokens of the image's tile with this number.
    Tokens(usize, Range<usize>),
}

impl Piece {
    pub(super) fn tile(number: usize, Layout { grid: [across, down], .. }: Layout) -> Self {
        Self::Tokens(number, 0..across * down)
    }

    /// An image that is one tile.
    pub(super) fn between([before, after]: [&str; 2], layout: Layout) -> Vec<Self> {
        vec![Self::Text(before.into()), Self::tile(0, layout), Self::Text(after.into())]
    }
}
