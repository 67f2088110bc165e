//! Finds the tokens that stand in text as they are spelled, and so are never merged or split.

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::token::{Matching, Token};
use crate::error::Problem;

pub(super) struct Literals {
    finder: AhoCorasick,
    tokens: Vec<(u32, Matching)>,
}

pub(super) enum Part<'a> {
    /// Never empty.
    Text {
        text: &'a str,
        is_first: bool,
    },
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

    pub(super) fn split<'a>(&self, text: &'a str, mut visit: impl FnMut(Part<'a>)) {
        let is_word = |character: char| character.is_alphanumeric() || character == '_';
        let mut done = 0;
        for found in self.finder.find_iter(text) {
            let (id, matching) = self.tokens[found.pattern()];
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            // The first is a match in white space that the token before it swallowed.
            if found.start() < done
                || (matching.alone && (before.ends_with(is_word) || after.starts_with(is_word)))
            {
                continue;
            }
            let before = if matching.strips_before { before[done..].trim_end() } else { &before[done..] };
            if !before.is_empty() {
                visit(Part::Text { text: before, is_first: done == 0 });
            }
            visit(Part::Token(id));
            done = text.len() - if matching.strips_after { after.trim_start() } else { after }.len();
        }
        if done < text.len() {
            visit(Part::Text { text: &text[done..], is_first: done == 0 });
        }
    }
}
