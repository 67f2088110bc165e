//! A grammar as rules over bytes and tokens, with no groups or repetitions left in it.

use std::ops::RangeInclusive;

use regex_syntax::hir::ClassUnicode;
use regex_syntax::utf8::Utf8Sequences;

use crate::error::Error;

/// Repetitions count as written out.
pub(super) const MAX_SYMBOLS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub(super) enum Symbol {
    /// One byte, from the first to the second.
    Byte(u8, u8),
    /// One token of the set with this number.
    Token(usize),
    Rule(usize),
    /// A rule that spells one character. It is entered only once its first byte is known, which keeps the stacks few.
    Character(usize),
    /// It ends each alternative.
    End,
}

pub(super) struct TokenSet {
    pub ranges: Vec<RangeInclusive<u32>>,
    pub is_negated: bool,
}

impl TokenSet {
    pub(super) fn has(&self, token: u32) -> bool {
        self.ranges.iter().any(|range| range.contains(&token)) != self.is_negated
    }
}

#[derive(Default)]
pub(crate) struct Rules {
    /// Every alternative, one after another.
    pub(super) symbols: Vec<Symbol>,
    /// For each rule, where its alternatives start.
    pub(super) starts: Vec<Vec<usize>>,
    /// The rules that the grammar names.
    pub(super) names: Vec<(usize, String)>,
    pub(super) token_sets: Vec<TokenSet>,
    pub(super) root: usize,
}

impl Rules {
    pub(super) fn declare(&mut self) -> usize {
        self.starts.push(Vec::new());
        self.starts.len() - 1
    }

    pub(super) fn define(&mut self, rule: usize, alternatives: Vec<Vec<Symbol>>) -> Symbol {
        self.starts[rule].clear();
        for alternative in alternatives {
            self.starts[rule].push(self.symbols.len());
            self.symbols.extend(alternative.into_iter().chain([Symbol::End]));
        }
        Symbol::Rule(rule)
    }

    pub(super) fn any_of(&mut self, alternatives: Vec<Vec<Symbol>>) -> Symbol {
        if let [only] = &alternatives[..]
            && let [symbol] = only[..]
        {
            return symbol;
        }
        let rule = self.declare();
        self.define(rule, alternatives)
    }

    pub(super) fn character_in(&mut self, class: &ClassUnicode) -> Symbol {
        let sequences = class.iter().flat_map(|range| Utf8Sequences::new(range.start(), range.end()));
        let spelled =
            sequences.map(|bytes| bytes.as_slice().iter().map(|it| Symbol::Byte(it.start, it.end)).collect());
        let rule = self.declare();
        self.define(rule, spelled.collect());
        Symbol::Character(rule)
    }

    pub(super) fn token_in(&mut self, ranges: Vec<RangeInclusive<u32>>, is_negated: bool) -> Symbol {
        self.token_sets.push(TokenSet { ranges, is_negated });
        Symbol::Token(self.token_sets.len() - 1)
    }

    /// For each byte, the first that no symbol tells from it.
    pub(super) fn byte_classes(&self) -> [u8; 256] {
        let mut starts_class = [false; 257];
        for symbol in &self.symbols {
            if let Symbol::Byte(first, last) = *symbol {
                (starts_class[usize::from(first)], starts_class[usize::from(last) + 1]) = (true, true);
            }
        }
        let mut class = 0;
        std::array::from_fn(|byte| {
            class = if starts_class[byte] { byte as u8 } else { class };
            class
        })
    }

    /// Each optional turn lies inside the one before, so that a text has only one way to be counted.
    pub(super) fn repeated(&mut self, symbol: Symbol, least: usize, most: Option<usize>) -> Symbol {
        let rest = match most {
            None => {
                let rule = self.declare();
                Some(self.define(rule, vec![vec![symbol, Symbol::Rule(rule)], Vec::new()]))
            }
            Some(most) => (least..most).fold(None, |rest, _| {
                Some(self.any_of(vec![[symbol].into_iter().chain(rest).collect(), Vec::new()]))
            }),
        };
        self.any_of(vec![std::iter::repeat_n(symbol, least).chain(rest).collect()])
    }
}

pub(super) fn failure(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the grammar cannot be followed: {cause}"))
}
