//! Gives a number to each run of whole pages from a sequence's start.

use std::collections::{HashMap, HashSet};

use keel_shaders::layout::PAGE_TOKENS;

use crate::image::{Digest, Tile, digests};

/// Names the exact tokens from a sequence's start to the end of one of its pages, with the digests of their tiles. It
/// is no hash, so two can never be confused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Prefix(u64);

impl Prefix {
    /// Keys that were turned by other RoPE factors start from another root, so they are never shared.
    pub(super) fn root(is_long: bool) -> Self {
        Self(is_long.into())
    }
}

const ROOTS: u64 = 2;
const MIN_SWEPT: usize = 64;

#[derive(Default)]
pub(super) struct Prefixes {
    known: HashMap<(Prefix, [u32; PAGE_TOKENS], Vec<Digest>), Prefix>,
    made: u64,
    left_by_last_sweep: usize,
}

impl Prefixes {
    pub(super) fn find(&self, before: Prefix, tokens: &[u32; PAGE_TOKENS], tiles: &[Tile]) -> Option<Prefix> {
        self.known.get(&(before, *tokens, digests(tokens, tiles))).copied()
    }

    pub(super) fn extend(&mut self, before: Prefix, tokens: &[u32; PAGE_TOKENS], tiles: &[Tile]) -> Prefix {
        self.made += 1;
        *self.known.entry((before, *tokens, digests(tokens, tiles))).or_insert(Prefix(ROOTS + self.made))
    }

    /// Forgets those that lead to none `in_use`, once enough have been added to pay for the search.
    pub(super) fn sweep(&mut self, in_use: impl Iterator<Item = Prefix>) {
        if self.known.len() < 2 * self.left_by_last_sweep + MIN_SWEPT {
            return;
        }
        let parents: HashMap<_, _> =
            self.known.iter().map(|((before, ..), prefix)| (*prefix, *before)).collect();
        let mut kept = HashSet::new();
        for mut prefix in in_use {
            while let Some(&before) = parents.get(&prefix).filter(|_| kept.insert(prefix)) {
                prefix = before;
            }
        }
        self.known.retain(|_, prefix| kept.contains(prefix));
        self.left_by_last_sweep = self.known.len();
    }
}
