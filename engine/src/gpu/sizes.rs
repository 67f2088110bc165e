//! The size in bytes of each buffer on a GPU. The memory plan adds up the same figures.
//!
//! A browser counts in 32 bits. There a size that is beyond any binding saturates, and sums are taken in 64.

use std::collections::HashSet;

use keel_core::CacheGroup;
use keel_shaders::CacheFormat;
use keel_shaders::layout::{self, BAND, CACHE_GROUPS, GROUP, INTERLEAVE, MAX_CANDIDATES, PAGE_TOKENS};

use super::adapter::AdapterInfo;
use super::repack::SlabLayout;
use super::split::max_spans;
use crate::graph::{Attention, CacheShape, Capacity, Heads, Mask, Op, Routing, Shape, Subgraph};

const WORD: usize = size_of::<u32>();
/// Mesa's software driver silently ends a lane's loops after 65,535 turns, which attention would
/// pass in a longer context.
pub(super) const MAX_SOFTWARE_CONTEXT: usize = 32_768;

/// Along one side of a grid, where each token may have its own.
const MAX_WORKGROUPS: usize = 65_535;

/// Values are padded with zeros to whole groups, so that kernels need no tail.
pub(super) fn stride(width: usize) -> usize {
    width.next_multiple_of(GROUP)
}

pub(super) fn octets(heads: Heads) -> usize {
    layout::octets(heads.size)
}

pub(super) fn value(shape: Shape, capacity: Capacity) -> usize {
    capacity.count(shape.scope).saturating_mul(stride(shape.width) * WORD)
}

/// The largest input of a product, as f16. As int8 it is smaller.
pub(super) fn prepared(graph: &Subgraph, capacity: Capacity) -> usize {
    let products = graph.nodes.iter().filter(|node| matches!(node.op, Op::MatMul { .. }));
    let bytes = |Shape { width, scope }| capacity.count(scope).next_multiple_of(BAND) * stride(width) * 2;
    products.map(|node| bytes(graph.shape(node.inputs[0]))).max().unwrap_or(0)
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

/// Each buffer of a cache: its keys and its values, or its states.
pub(super) fn cache_planes(shape: CacheShape, capacity: Capacity) -> Vec<usize> {
    match shape {
        CacheShape::KeysAndValues(heads, group) => {
            vec![
                capacity.pages[group].saturating_mul(PAGE_TOKENS * cached_position(heads, capacity.cache));
                2
            ]
        }
        CacheShape::State(size) => vec![capacity.pages[CacheGroup::State].saturating_mul(size * WORD)],
    }
}

/// Besides its own words, a token may have a tile and an image's vector, and an output a place among the singles and a page table.
pub(super) fn step(capacity: Capacity) -> usize {
    let table = CACHE_GROUPS * capacity.context.div_ceil(PAGE_TOKENS);
    let words = capacity.tokens * (layout::TOKEN_WORDS + 2 + capacity.image_width)
        + capacity.outputs * (layout::OUTPUT_WORDS + 1 + table);
    size_of::<layout::Step>() + words * WORD
}

pub(super) fn queries(heads: Heads, capacity: Capacity) -> usize {
    capacity.tokens * stride(heads.query * octets(heads) * 8) * WORD
}

pub(super) fn partials(Attention { heads, mask, .. }: Attention, capacity: Capacity) -> usize {
    let seen = if let Mask::Window(window) = mask { window } else { usize::MAX };
    let longest = seen.min(capacity.context).min(capacity.pages[mask.group()] * PAGE_TOKENS);
    max_spans(longest).saturating_mul(capacity.outputs * heads.query * (heads.size + 2) * WORD)
}

pub(super) fn members(routing: Routing, capacity: Capacity) -> usize {
    routing.experts * (2 + capacity.tokens) * WORD
}

pub(super) fn candidates(capacity: Capacity) -> usize {
    capacity.outputs * 2 * MAX_CANDIDATES * WORD
}

pub(super) fn weights(graph: &Subgraph) -> u64 {
    let mut seen = HashSet::new();
    let distinct =
        graph.nodes.iter().flat_map(|node| node.op.weights()).filter(|weight| seen.insert(&weight.name));
    distinct
        .map(|weight| {
            SlabLayout::new(
                weight.format,
                weight.experts * weight.rows.next_multiple_of(INTERLEAVE),
                weight.columns,
            )
            .bytes() as u64
        })
        .sum()
}

/// A subgraph's weights, its caches, and its scratch.
pub(crate) fn footprint(graph: &Subgraph, capacity: Capacity) -> [u64; 3] {
    let caches = graph.caches.iter().flat_map(|&shape| cache_planes(shape, capacity));
    let values = graph.buffers.iter().map(|&shape| value(shape, capacity));
    let attention =
        graph.attentions().map(|one| queries(one.heads, capacity).saturating_add(partials(one, capacity)));
    let readback = graph.pick().map_or(0, |pick| value(graph.shape(pick.inputs[0]), capacity));
    let images = capacity.tokens * capacity.image_width * WORD;
    let scratch = values.chain([attention.max().unwrap_or(0), prepared(graph, capacity), readback, images]);
    [weights(graph), caches.map(|bytes| bytes as u64).sum(), scratch.map(|bytes| bytes as u64).sum()]
}

/// The largest of the buffers that grow. One at a time is held twice over, while it is copied.
pub(crate) fn largest_growth(graph: &Subgraph, capacity: Capacity) -> usize {
    let caches = graph.caches.iter().flat_map(|&shape| cache_planes(shape, capacity));
    caches.chain(graph.attentions().map(|attention| partials(attention, capacity))).max().unwrap_or(0)
}

/// Whether an adapter can take a step of all these tokens, as an image's patches must come.
pub(crate) fn takes_at_once(graph: &Subgraph, capacity: Capacity, adapter: &AdapterInfo) -> bool {
    let largest = graph.buffers.iter().map(|&shape| value(shape, capacity)).max().unwrap_or(0);
    capacity.tokens <= MAX_WORKGROUPS
        && largest as u64 <= adapter.largest_binding()
        && is_within_limits(graph, capacity, adapter)
}

/// Whether an adapter can take this context and these caches, given the memory. A layer's keys are one binding.
pub(crate) fn is_within_limits(graph: &Subgraph, capacity: Capacity, adapter: &AdapterInfo) -> bool {
    let largest = largest_growth(graph, capacity).max(step(capacity));
    largest as u64 <= adapter.largest_binding()
        && (!adapter.is_software() || capacity.context <= MAX_SOFTWARE_CONTEXT)
}
