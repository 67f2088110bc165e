//! Finds the tokens that stand in text as they are spelled, and so are never merged or split.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use super::token::{Matching, Token};
use crate::error::Problem;

pub(super) struct Literals {
    finder: AhoCorasick,
    tokens: Vec<(u32, Matching)>,
}

/// Where a token is spelled.
pub(super) struct Found {
    pub span: Range<usize>,
    pub id: u32,
    matching: Matching,
}

pub(super) enum Part {
    /// Never empty.
    Text(Range<usize>),
    Token(u32),
}

impl Literals {
    pub(super) fn new(tokens: &[Token], wanted: impl Fn(&Token) -> bool) -> Result<Self, Problem> {
        let is_text = |token: &Token| str::from_utf8(&token.spelling).is_ok_and(|text| !text.is_empty());
        let chosen = || (0..).zip(tokens).filter(|(_, token)| wanted(token) && is_text(token));
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            // A DFA could take a kilobyte for each byte of a spelling.
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(chosen().map(|(_, token)| &token.spelling));
        Ok(Self {
            finder: finder.map_err(|error| Problem::damaged(format!("its special tokens: {error}")))?,
            tokens: chosen().map(|(id, token)| (id, token.matching)).collect(),
        })
    }

    pub(super) fn find<'a>(
        &'a self,
        text: &'a str,
        within: Range<usize>,
    ) -> impl Iterator<Item = Found> + 'a {
        self.finder.find_iter(Input::new(text).range(within)).map(|found| {
            let (id, matching) = self.tokens[found.pattern()];
            Found { span: found.range(), id, matching }
        })
    }
}

/// Cuts `text` at the tokens that were `found` in it.
pub(super) fn split(text: &str, found: impl Iterator<Item = Found>, mut visit: impl FnMut(Part)) {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut done = 0;
    for Found { span, id, matching } in found {
        let (before, after) = (&text[..span.start], &text[span.end..]);
        // The first is a match in white space that the token before it swallowed.
        if span.start < done || (matching.alone && (before.ends_with(is_word) || after.starts_with(is_word)))
        {
            continue;
        }
        let before = if matching.strips_before { before[done..].trim_end() } else { &before[done..] };
        if !before.is_empty() {
            visit(Part::Text(done..done + before.len()));
        }
        visit(Part::Token(id));
        done = text.len() - if matching.strips_after { after.trim_start() } else { after }.len();
    }
    if done < text.len() {
        visit(Part::Text(done..text.len()));
    }
}
