//! The dimensions of a seeded problem.

use serde::{Deserialize, Serialize};

/// Each kernel's graph takes those that it has a use for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Sizes {
    /// Of a matrix, or of each expert's.
    pub rows: usize,
    /// The same, and the width of a vector.
    pub columns: usize,
    pub kv_heads: usize,
    /// How many workgroups share the query heads of one KV head.
    pub shares: usize,
    /// For the kernels that are not compiled for one.
    pub head_size: usize,
    pub experts: usize,
    pub used_experts: usize,
}

impl Sizes {
    /// Every graph can be made with this many rows and columns.
    pub(crate) const LEAST: usize = 8;

    pub(crate) fn new(rows: usize, columns: usize) -> Self {
        let [rows, columns] = [rows, columns].map(|side| side.max(Self::LEAST));
        Self { rows, columns, kv_heads: 2, shares: 1, head_size: 20, experts: 6, used_experts: 2 }
    }
}
