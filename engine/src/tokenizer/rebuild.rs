//! Recovers byte-level BPE's merges from a vocabulary whose ids follow the order they were learned in.

use rustc_hash::FxHashMap;

use super::families::Known;
use super::merge::{Symbol, merge};
use super::token::{Token, TokenKind};
use super::vocabulary::Merges;

/// These were published as ranks alone, and their merges are every way to cut each token in two.
const PUBLISHED_AS_RANKS: &[&str] = &["llama-bpe", "tekken"];

type Ids<'a> = FxHashMap<&'a str, u32>;

/// The merges that the ids imply, or none if their order cannot be that of merges.
pub(super) fn merges(tokens: &[Token], known: Option<&Known>) -> Option<Merges> {
    let learned = (0..).zip(tokens).filter(|(_, token)| token.kind == TokenKind::Normal);
    let learned = learned.map(|(id, token)| Some((str::from_utf8(&token.spelling).ok()?, id)));
    let mut learned: Vec<(&str, u32)> = learned.collect::<Option<_>>()?;
    let ids: Ids<'_> = learned.iter().copied().collect();
    learned.retain(|(spelling, _)| spelling.chars().nth(1).is_some());
    let pair = |(left, right): (&str, &str)| (left.into(), right.into());

    if known.is_some_and(|known| PUBLISHED_AS_RANKS.contains(&known.pre)) {
        return Some(learned.iter().flat_map(|(spelling, _)| every_cut(spelling, &ids)).map(pair).collect());
    }
    // Sorting by length also puts parts before wholes, and training all but never gives that order.
    if learned.len() > 32 && learned.is_sorted_by_key(|(spelling, _)| spelling.chars().count()) {
        return None;
    }
    learned.iter().map(|&(spelling, id)| last_merge(spelling, id, &ids).map(pair)).collect()
}

fn every_cut<'a>(spelling: &'a str, ids: &Ids<'_>) -> Vec<(&'a str, &'a str)> {
    let cuts = spelling.char_indices().skip(1).map(|(at, _)| spelling.split_at(at));
    let mut cuts: Vec<_> =
        cuts.filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right)).collect();
    cuts.sort_by_key(|(left, right)| (ids[left], ids[right]));
    cuts
}

/// When a token was learned, the merges before it left its text in exactly two parts.
fn last_merge<'a>(spelling: &'a str, id: u32, ids: &Ids<'_>) -> Option<(&'a str, &'a str)> {
    let symbol = |(start, character): (usize, char)| {
        let end = start + character.len_utf8();
        Some(Symbol { start, end, id: Some(*ids.get(&spelling[start..end])?) })
    };
    let mut symbols: Vec<Symbol> = spelling.char_indices().map(symbol).collect::<Option<_>>()?;
    merge(&mut symbols, |left, right| {
        ids.get(&spelling[left.start..right.end]).filter(|earlier| **earlier < id).map(|&id| (id, id))
    });
    (symbols.len() == 2).then(|| spelling.split_at(symbols[0].end))
}
