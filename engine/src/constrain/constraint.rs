//! Constrained decoding: which tokens a grammar allows next.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{SimpleVob, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use super::gbnf::{self, Automaton};
use super::grammar::MAX_OPEN_KEYS;
use crate::error::{Error, Result};
use crate::platform::on_deep_stack;
use crate::tokenizer::Tokenizer;

/// The most that the parser notes for each property that may come next.
const ITEMS_A_KEY: usize = 8;
/// How often it may do so for one mask, which bounds how long that holds up the engine.
const ROWS_A_MASK: usize = 16;

/// A vocabulary, indexed for constraints. Indexing takes a while, so a model does it once.
pub(crate) struct Lexicon(ParserFactory);

struct Pieces(TokTrie);

impl TokenizerEnv for Pieces {
    fn tok_trie(&self) -> &TokTrie {
        &self.0
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.0.greedy_tokenize(bytes)
    }

    /// It is not, so that the model chooses among all the ways to spell a text.
    fn tokenize_is_canonical(&self) -> bool {
        false
    }
}

impl Lexicon {
    pub(crate) fn new(tokenizer: &Tokenizer) -> Result<Self> {
        let count = tokenizer.count() as u32;
        let word = |id| match tokenizer.is_control(id) || tokenizer.ends_turn(id) {
            true => [&[TokTrie::SPECIAL_TOKEN_MARKER], tokenizer.piece(id)].concat(),
            false => tokenizer.piece(id).to_vec(),
        };
        // The end is a token that no model has, so that a model needs none.
        let words: Vec<_> = (0..count).map(word).chain([b"\xff<end>".to_vec()]).collect();
        let pieces: TokEnv = Arc::new(Pieces(TokTrie::from(&TokRxInfo::new(count + 1, count), &words)));
        let mut factory = ParserFactory::new_simple(&pieces).map_err(failure)?;
        let limits = factory.quiet().limits_mut();
        limits.verbose_errors = false;
        limits.max_items_in_row = ITEMS_A_KEY * MAX_OPEN_KEYS;
        limits.step_max_items = ITEMS_A_KEY * MAX_OPEN_KEYS * ROWS_A_MASK;
        Ok(Self(factory))
    }
}

/// A clone goes on from the same place by itself, and shares the compiled grammar.
#[derive(Clone)]
pub(crate) struct Constraint {
    follower: Follower,
    pieces: TokEnv,
}

#[derive(Clone)]
enum Follower {
    Lark(Box<Matcher>),
    Gbnf(Box<Automaton>),
}

/// The tokens that may come next.
pub(crate) struct Allowed {
    tokens: SimpleVob,
    pub end: bool,
}

impl Allowed {
    pub(crate) fn has(&self, token: u32) -> bool {
        // The last is the lexicon's own end.
        (token as usize) < self.tokens.len() - 1 && self.tokens.is_allowed(token)
    }
}

impl Constraint {
    pub(crate) fn new(lexicon: &Lexicon, grammar: String) -> Result<Self> {
        let compile = || Matcher::new(lexicon.0.create_parser(TopLevelGrammar::from_lark(grammar)));
        let mut matcher = on_deep_stack(compile).map_err(failure)?;
        matcher.compute_mask().map_err(failure)?;
        Ok(Self { follower: Follower::Lark(Box::new(matcher)), pieces: lexicon.0.tok_env().clone() })
    }

    /// The tokens of `opening` come before the grammar's text.
    pub(crate) fn of_gbnf(
        lexicon: &Lexicon,
        source: &str,
        opening: &[u32],
        tokenizer: &Tokenizer,
    ) -> Result<Self> {
        let automaton = Automaton::new(gbnf::parse(source, opening, tokenizer)?)?;
        Ok(Self { follower: Follower::Gbnf(Box::new(automaton)), pieces: lexicon.0.tok_env().clone() })
    }

    pub(crate) fn allowed(&mut self) -> Result<Allowed> {
        let trie = self.pieces.tok_trie();
        let (mut tokens, end) = match &mut self.follower {
            Follower::Lark(matcher) => {
                let tokens = matcher.compute_mask().map_err(failure)?;
                let end = tokens.is_allowed(trie.eos_token());
                (tokens, end)
            }
            Follower::Gbnf(automaton) => (automaton.allowed(trie)?, automaton.may_end()),
        };
        if tokens.len() != trie.vocab_size() {
            tokens =
                SimpleVob::from_slice(&(0..trie.vocab_size()).map(|id| tokens.get(id)).collect::<Vec<_>>());
        }
        Ok(Allowed { tokens, end })
    }

    pub(crate) fn take(&mut self, token: u32) -> Result<()> {
        match &mut self.follower {
            Follower::Lark(matcher) => matcher.consume_token(token).map_err(failure),
            Follower::Gbnf(automaton) => automaton.take(token, self.pieces.tok_trie().token(token)),
        }
    }

    /// Catches up with text that was written before the constraint began.
    pub(crate) fn take_text(&mut self, text: &str) -> Result<()> {
        self.pieces
            .tok_trie()
            .greedy_tokenize(text.as_bytes())
            .into_iter()
            .try_for_each(|token| self.take(token))
    }

    /// Whether nothing can follow.
    pub(crate) fn is_complete(&self) -> bool {
        match &self.follower {
            Follower::Lark(matcher) => matcher.is_stopped(),
            Follower::Gbnf(automaton) => automaton.is_complete(),
        }
    }
}

fn failure(error: impl ToString) -> Error {
    // The other lines quote the grammar.
    let words = error.to_string();
    let lines =
        words.lines().take(1).chain(words.lines().skip(1).filter_map(|line| line.strip_prefix("error:")));
    let cause: String = lines.flat_map(str::chars).take(300).collect();
    Error::Invalid(format!("the JSON Schema cannot be followed: {cause}"))
}
