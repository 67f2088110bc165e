//! The loop that BPE and SentencePiece share: join the best pair of neighbours until none can be.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// A stretch of the text, and its token if it is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Symbol {
    pub start: usize,
    pub end: usize,
    pub id: Option<u32>,
}

/// Visits what [`merge`] would make of a text of `length` bytes, but takes only a `window` of it at a time.
///
/// Tokens are the merge of their text if each two neighbours are the merge of theirs. That holds inside a window, and
/// across two if the second begins with the token that came next in the first. If it ever does not, this gives false.
pub(super) fn merge_in_windows(
    length: usize,
    window: usize,
    symbols_in: impl Fn(Range<usize>) -> Vec<Symbol>,
    join: impl Fn(Symbol, Symbol) -> Option<(u32, u32)>,
    mut visit: impl FnMut(Symbol),
) -> bool {
    let mut next: Option<Symbol> = None;
    loop {
        let start = next.map_or(0, |next| next.start);
        let end = length.min(start.saturating_add(window));
        let mut symbols = symbols_in(start..end);
        merge(&mut symbols, &join);
        if next.is_some_and(|next| symbols.first() != Some(&next)) {
            return false;
        }
        if end == length {
            symbols.into_iter().for_each(visit);
            return true;
        }
        // The tokens near its end may be others once more text follows them.
        let kept = symbols.partition_point(|symbol| symbol.end < end - window / 8);
        if kept == 0 {
            return false;
        }
        next = Some(symbols[kept]);
        symbols.into_iter().take(kept).for_each(&mut visit);
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_give_the_merge_of_the_whole_text_or_give_up() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut agreed = 0;
        for _ in 0..2000 {
            // Any two of the first few tokens may make any later one, at any rank.
            let table: Vec<_> = (0..36)
                .map(|pair| random.bool().then(|| (random.u32(..9), random.u32(pair / 6 + 1..9))))
                .collect();
            let join = |left: Symbol, right: Symbol| {
                *table.get((6 * left.id? + right.id.filter(|id| *id < 6)?) as usize)?
            };
            let text: Vec<u32> = (0..random.usize(..300)).map(|_| random.u32(..3)).collect();
            let symbols = |span: Range<usize>| -> Vec<_> {
                span.map(|start| Symbol { start, end: start + 1, id: Some(text[start]) }).collect()
            };
            let mut whole = symbols(0..text.len());
            merge(&mut whole, join);
            let mut found = Vec::new();
            if merge_in_windows(text.len(), random.usize(8..40), symbols, join, |symbol| found.push(symbol)) {
                assert_eq!(found, whole);
                agreed += 1;
            }
        }
        assert!((500..2000).contains(&agreed), "{agreed}");
    }
}
