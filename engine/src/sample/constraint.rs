//! Constrained decoding: which tokens a grammar allows next, and how to finish in time.

use std::collections::VecDeque;
use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{SimpleVob, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use crate::error::{Error, Result};
use crate::text::Tokenizer;

/// With fewer tokens left than this, each is checked to leave room for an ending.
const LONGEST_ENDING: usize = 96;
/// Room for the deepest schema that is let through, whatever the stack of the caller.
const COMPILERS_STACK: usize = 64 << 20;
/// The bytes that lead out of a JSON value soonest, best first.
const CLOSERS: &[u8] = b"\"}]:,0";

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

    /// So the model chooses among all the ways to spell a text.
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
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self(factory))
    }
}

pub(crate) struct Constraint {
    matcher: Matcher,
    pieces: TokEnv,
    /// The tokens that must come next, once there is no room for others.
    ending: VecDeque<u32>,
    pub was_hurried: bool,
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
        let compiled = std::thread::scope(|scope| {
            std::thread::Builder::new()
                .stack_size(COMPILERS_STACK)
                .spawn_scoped(scope, compile)
                .map(|thread| thread.join())
        });
        let mut matcher = compiled.map_err(failure)?.map_err(|_| failure("it does not compile"))?;
        matcher.compute_mask().map_err(failure)?;
        Ok(Self { matcher, pieces: lexicon.0.tok_env().clone(), ending: VecDeque::new(), was_hurried: false })
    }

    pub(crate) fn allowed(&mut self) -> Result<Allowed> {
        let mut tokens = self.matcher.compute_mask().map_err(failure)?;
        let trie = self.pieces.tok_trie();
        let end = tokens.is_allowed(trie.eos_token());
        if tokens.len() != trie.vocab_size() {
            tokens =
                SimpleVob::from_slice(&(0..trie.vocab_size()).map(|id| tokens.get(id)).collect::<Vec<_>>());
        }
        Ok(Allowed { tokens, end })
    }

    /// Takes the model's choice, or the next token of the shortest ending if the choice would leave no
    /// room for one. `room` counts this token too.
    pub(crate) fn take(&mut self, mut token: u32, room: usize) -> Result<u32> {
        if self.ending.is_empty() && room <= LONGEST_ENDING {
            let mut tried = self.matcher.deep_clone();
            tried.consume_token(token).map_err(failure)?;
            if self.ending_from(tried, room - 1).is_none() {
                self.ending = self.ending_from(self.matcher.deep_clone(), room).unwrap_or_default().into();
            }
        }
        if let Some(forced) = self.ending.pop_front() {
            self.was_hurried |= forced != token;
            token = forced;
        }
        self.matcher.consume_token(token).map_err(failure).map(|()| token)
    }

    /// Whether nothing can follow.
    pub(crate) fn is_complete(&self) -> bool {
        self.matcher.is_stopped()
    }

    /// A way to complete the text in at most `most` tokens.
    fn ending_from(&self, mut matcher: Matcher, most: usize) -> Option<Vec<u32>> {
        let (trie, mut ending) = (self.pieces.tok_trie(), Vec::new());
        while ending.len() <= most {
            if matcher.is_stopped() || matcher.is_accepting().ok()? {
                return Some(ending).filter(|_| !matcher.is_error());
            }
            let forced = matcher.compute_ff_bytes();
            let mut next =
                trie.greedy_tokenize(forced.split(|byte| *byte == TokTrie::SPECIAL_TOKEN_MARKER).next()?);
            if next.is_empty() {
                let bytes = CLOSERS.iter().copied().chain((b'!'..=b'~').chain(0x80..=0xbf).chain(*b"\n "));
                let mut singles = bytes.filter_map(|byte| trie.token_id(&[byte]));
                let single =
                    singles.find(|token| matcher.validate_tokens(&[*token]).is_ok_and(|count| count == 1));
                next.push(single.or_else(|| Some(matcher.compute_mask().ok()?.first_bit_set()? as u32))?);
            }
            matcher.consume_tokens(&next).ok()?;
            ending.extend(next);
        }
        None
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
