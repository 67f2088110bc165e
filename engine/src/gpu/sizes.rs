//! The size in bytes of each buffer on a GPU. The memory plan adds up the same figures.

use std::collections::HashSet;

use keel_shaders::CacheFormat;
use keel_shaders::layout::{GROUP, MAX_CANDIDATES, PAGE_TOKENS, SPAN_TOKENS};

use super::repack::SlabLayout;
use crate::graph::{Capacity, Graph, Heads, Routing, Shape};

const WORD: usize = size_of::<u32>();

/// Values are padded with zeros to whole groups, so that kernels need no tail.
pub(super) fn stride(width: usize) -> usize {
    width.next_multiple_of(GROUP)
}

pub(super) fn octets(heads: Heads) -> usize {
    heads.size.div_ceil(8)
}

pub(super) fn value(shape: Shape, capacity: Capacity) -> usize {
    capacity.count(shape.scope) * stride(shape.width) * WORD
}

/// Of one position's keys, or of its values.
pub(super) fn cached_position(heads: Heads, format: CacheFormat) -> usize {
    let words = match format {
        CacheFormat::F32 => 8 * octets(heads),
        CacheFormat::F16 => 4 * octets(heads),
        CacheFormat::Q8 => 2 * octets(heads) + octets(heads).div_ceil(4),
    };
    heads.kv * words * WORD
}

pub(super) fn cache_plane(heads: Heads, capacity: Capacity) -> usize {
    capacity.pages * PAGE_TOKENS * cached_position(heads, capacity.cache)
}

pub(super) fn queries(heads: Heads, capacity: Capacity) -> usize {
    capacity.tokens * stride(heads.query * octets(heads) * 8) * WORD
}

pub(super) fn max_spans(capacity: Capacity) -> usize {
    capacity.context.div_ceil(SPAN_TOKENS)
}

pub(super) fn partials(heads: Heads, capacity: Capacity) -> usize {
    capacity.outputs * heads.query * max_spans(capacity) * (heads.size + 2) * WORD
}

pub(super) fn members(routing: Routing, capacity: Capacity) -> usize {
    routing.experts * (2 + capacity.tokens) * WORD
}

pub(super) fn candidates(capacity: Capacity) -> usize {
    capacity.outputs * 2 * MAX_CANDIDATES * WORD
}

pub(super) fn weights(graph: &Graph) -> usize {
    let mut seen = HashSet::new();
    let matrices = graph.nodes.iter().flat_map(|node| node.op.matrices());
    let distinct = matrices.filter(|matrix| seen.insert(matrix.data.identity()));
    distinct.map(|matrix| SlabLayout::new(matrix.format, matrix.rows, matrix.columns).bytes()).sum()
}

/// A graph's weights, its KV cache, and its scratch.
pub(crate) fn footprint(graph: &Graph, capacity: Capacity) -> [usize; 3] {
    let caches = graph.caches().into_iter().map(|heads| 2 * cache_plane(heads, capacity));
    let values = graph.buffers.iter().map(|&shape| value(shape, capacity));
    let attention =
        graph.attentions().map(|one| queries(one.heads, capacity) + partials(one.heads, capacity));
    let readback = graph.logits().map_or(0, |logits| value(graph.shape(logits), capacity));
    [weights(graph), caches.sum(), values.sum::<usize>() + attention.max().unwrap_or(0) + readback]
}
