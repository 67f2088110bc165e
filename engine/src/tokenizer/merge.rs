//! The loop that BPE and SentencePiece share: join the best pair of neighbours until none can be.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A stretch of the text, and its token if it is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Symbol {
    pub start: usize,
    pub end: usize,
    pub id: Option<u32>,
}

/// Joins pairs, lowest rank first and leftmost on a tie, in O(n log n).
/// `join` gives the rank of a pair that can be joined, and the token that it makes.
pub(super) fn merge(symbols: &mut Vec<Symbol>, join: impl Fn(Symbol, Symbol) -> Option<(u32, u32)>) {
    let count = symbols.len();
    // A linked list. An index of `count` or more is its end.
    let mut next: Vec<usize> = (1..=count).collect();
    let mut previous: Vec<usize> = (0..count).map(|index| index.wrapping_sub(1)).collect();
    let candidate = |symbols: &[Symbol], left: usize, right: usize| {
        let (rank, id) = join(*symbols.get(left)?, *symbols.get(right)?)?;
        Some(Reverse((rank, left, symbols[right].end, id)))
    };
    let mut queue: BinaryHeap<_> =
        (1..count).filter_map(|right| candidate(symbols, right - 1, right)).collect();

    while let Some(Reverse((_, left, end, id))) = queue.pop() {
        let right = next[left];
        // The pair is stale if either half has since been joined to something else.
        if symbols.get(right).is_none_or(|right| right.end != end) {
            continue;
        }
        symbols[left] = Symbol { start: symbols[left].start, end, id: Some(id) };
        symbols[right].start = end;
        next[left] = std::mem::replace(&mut next[right], count);
        if let Some(link) = previous.get_mut(next[left]) {
            *link = left;
        }
        queue.extend(candidate(symbols, previous[left], left));
        queue.extend(candidate(symbols, left, next[left]));
    }
    symbols.retain(|symbol| symbol.start < symbol.end);
}
