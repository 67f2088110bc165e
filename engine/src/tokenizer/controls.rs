//! How text can spell a control token, or the start of one.

use std::ops::Range;

use super::token::{Token, TokenKind};

pub(super) struct Controls {
    /// In order, so that those with one start are neighbours.
    spellings: Vec<Vec<u8>>,
    longest: usize,
    /// Code Llama's templates write `<PRE>` after a space, and merges make `▁<PRE>` of that.
    merged: Vec<String>,
}

impl Controls {
    pub(super) fn new(tokens: &[Token], can_be_merged: impl Fn(&Token) -> bool) -> Self {
        let controls = || tokens.iter().filter(|token| token.kind == TokenKind::Control);
        let mut spellings: Vec<_> = controls().map(|token| token.spelling.clone()).collect();
        spellings.sort_unstable();
        let merged = controls()
            .filter(|token| can_be_merged(token))
            .filter_map(|token| str::from_utf8(&token.spelling).ok()?.strip_prefix('▁'))
            .filter(|bare| !bare.is_empty());
        Self {
            longest: spellings.iter().map(Vec::len).max().unwrap_or(0),
            merged: merged.map(|bare| bare.replace('▁', " ")).collect(),
            spellings,
        }
    }

    /// Whether something after `text` could finish a control token that begins in it.
    pub(super) fn is_begun_in(&self, text: &str) -> bool {
        (text.len().saturating_sub(self.longest)..text.len()).any(|start| {
            let begun = &text.as_bytes()[start..];
            let after = self.spellings.partition_point(|spelling| spelling.as_slice() <= begun);
            self.spellings.get(after).is_some_and(|spelling| spelling.starts_with(begun))
        })
    }

    /// Where `text` has what merges can make a control token of.
    pub(super) fn merged_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.merged
            .iter()
            .flat_map(move |bare| text.match_indices(bare).map(|(at, bare)| at..at + bare.len()))
    }
}
