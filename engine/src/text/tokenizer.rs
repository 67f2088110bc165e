//! Turns text into tokens, and tokens into bytes.

use std::borrow::Cow;

use aho_corasick::{AhoCorasick, MatchKind};
use rustc_hash::FxHashMap;
use unicode_normalization::UnicodeNormalization;

use super::byte_alphabet;
use super::merge::{Symbol, merge};
use super::vocabulary::{Scheme, SpacePrefix, Token, TokenKind, Vocabulary};
use crate::error::Problem;

/// Tokens that end a turn in the model families that have them. Files often name only one of a
/// model's several, or mark them as plain text.
const TURN_ENDS: &[&str] = &[
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|EOT|>",
    "<EOT>",
    "▁<EOT>",
    "<｜end▁of▁sentence｜>",
];

pub(crate) struct Tokenizer {
    tokens: Vec<Token>,
    /// The bytes that each token stands for.
    pieces: Vec<Vec<u8>>,
    scheme: Scheme,
    /// The tokens that merging may make: by their bytes in BPE, by their spelling in SentencePiece.
    ids: FxHashMap<Vec<u8>, u32>,
    byte_ids: [Option<u32>; 256],
    /// The rank of each pair, and the token that it makes. Without these, scores decide.
    merges: Option<FxHashMap<(u32, u32), (u32, u32)>>,
    added: Literals,
    added_and_control: Literals,
    bos: Option<u32>,
    eos: Option<u32>,
    unknown: Option<u32>,
    adds_bos: bool,
    ends: Vec<u32>,
}

/// Tokens that are found in the text as they are spelled.
struct Literals {
    finder: AhoCorasick,
    ids: Vec<u32>,
}

impl Literals {
    fn new(tokens: &[Token], kinds: &[TokenKind]) -> Result<Self, Problem> {
        let wanted = |token: &Token| {
            kinds.contains(&token.kind) && str::from_utf8(&token.spelling).is_ok_and(|text| !text.is_empty())
        };
        let ids: Vec<u32> = (0..).zip(tokens).filter(|(_, token)| wanted(token)).map(|(id, _)| id).collect();
        let spellings = ids.iter().map(|&id| &tokens[id as usize].spelling);
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings);
        Ok(Self {
            finder: finder.map_err(|error| Problem::damaged(format!("its special tokens: {error}")))?,
            ids,
        })
    }
}

impl Tokenizer {
    pub(crate) fn new(vocabulary: Vocabulary) -> Result<Self, Problem> {
        let Vocabulary { mut tokens, scheme, merges, bos, eos, unknown, adds_bos, mut ends, .. } = vocabulary;
        ends.extend(eos);
        for (id, token) in (0..).zip(&mut tokens) {
            if TURN_ENDS.iter().any(|end| end.as_bytes() == token.spelling) {
                token.kind = TokenKind::Control;
                ends.push(id);
            }
        }
        let exists = |id: &u32| (*id as usize) < tokens.len();
        if adds_bos && bos.is_some_and(|id| !exists(&id)) {
            return Err(Problem::damaged("the BOS token's id is beyond the vocabulary"));
        }

        let byte_level = matches!(scheme, Scheme::Bytes { .. });
        let key =
            |spelling: &[u8]| if byte_level { byte_alphabet::decode(spelling) } else { spelling.to_vec() };
        let pieces: Vec<Vec<u8>> = tokens.iter().map(|token| piece(token, byte_level)).collect();
        let (mut ids, mut byte_ids) = (FxHashMap::default(), [None; 256]);
        ids.reserve(tokens.len());
        for ((id, token), piece) in (0..).zip(&tokens).zip(&pieces) {
            if token.kind == TokenKind::Normal || (token.kind == TokenKind::Added && !byte_level) {
                ids.insert(if byte_level { piece.clone() } else { token.spelling.clone() }, id);
            }
            if let [byte] = piece[..]
                && token.kind == if byte_level { TokenKind::Normal } else { TokenKind::Byte }
            {
                byte_ids[usize::from(byte)] = Some(id);
            }
        }
        // In reverse, so that a pair listed twice keeps its first rank.
        let merges = merges.map(|merges| {
            let ranked = merges.iter().enumerate().rev().filter_map(|(rank, (left, right))| {
                let (left, right) = (key(left), key(right));
                let pair = (*ids.get(&left)?, *ids.get(&right)?);
                Some((pair, (rank as u32, *ids.get(&[left, right].concat())?)))
            });
            ranked.collect()
        });
        Ok(Self {
            added: Literals::new(&tokens, &[TokenKind::Added])?,
            added_and_control: Literals::new(&tokens, &[TokenKind::Added, TokenKind::Control])?,
            bos: bos.filter(exists),
            eos: eos.filter(exists),
            unknown: unknown.filter(exists),
            tokens,
            pieces,
            scheme,
            ids,
            byte_ids,
            merges,
            adds_bos,
            ends,
        })
    }

    /// The most bytes of text that one token can stand for.
    pub(crate) fn longest_token(&self) -> usize {
        self.tokens.iter().map(|token| token.spelling.len()).max().unwrap_or(0)
    }

    /// The token that the model expects every sequence to start with.
    pub(crate) fn leading_token(&self) -> Option<u32> {
        self.bos.filter(|_| self.adds_bos)
    }

    /// How a template spells the BOS and EOS tokens.
    pub(crate) fn markers(&self) -> [String; 2] {
        [self.bos, self.eos]
            .map(|id| id.map_or(Cow::from(""), |id| String::from_utf8_lossy(self.piece(id))).into())
    }

    pub(crate) fn ends_turn(&self, id: u32) -> bool {
        self.ends.contains(&id)
    }

    pub(crate) fn is_control(&self, id: u32) -> bool {
        self.tokens.get(id as usize).is_some_and(|token| token.kind == TokenKind::Control)
    }

    /// A token's bytes. The model may have more logits than there are tokens; those have none.
    pub(crate) fn piece(&self, id: u32) -> &[u8] {
        self.pieces.get(id as usize).map_or(&[], Vec::as_slice)
    }

    /// The tokens of `text`, with no BOS added. Control tokens are recognised only if `parse_control`.
    pub(crate) fn encode(&self, text: &str, parse_control: bool) -> Vec<u32> {
        let literals = if parse_control { &self.added_and_control } else { &self.added };
        let (mut output, mut done) = (Vec::new(), 0);
        for found in literals.finder.find_iter(text) {
            // It lies in white space that the token before it swallowed.
            if found.start() < done {
                continue;
            }
            let id = literals.ids[found.pattern()];
            let (strips_before, strips_after) = self.tokens[id as usize].strips;
            let before = &text[done..found.start()];
            self.encode_plain(if strips_before { before.trim_end() } else { before }, done == 0, &mut output);
            output.push(id);
            let after = &text[found.end()..];
            done = text.len() - if strips_after { after.trim_start() } else { after }.len();
        }
        self.encode_plain(&text[done..], done == 0, &mut output);
        output
    }

    fn encode_plain(&self, text: &str, at_start: bool, output: &mut Vec<u32>) {
        if text.is_empty() {
            return;
        }
        match &self.scheme {
            Scheme::Bytes { splitter, whole_words, composes } => {
                let text = if *composes { Cow::Owned(text.nfc().collect()) } else { Cow::Borrowed(text) };
                splitter.split(&text, &mut |word| match self.ids.get(word.as_bytes()) {
                    Some(&id) if *whole_words => output.push(id),
                    _ => {
                        let symbol = |(start, byte)| Symbol {
                            start,
                            end: start + 1,
                            id: self.byte_ids[usize::from(byte)],
                        };
                        self.merge_into(
                            word.as_bytes(),
                            word.bytes().enumerate().map(symbol).collect(),
                            output,
                        );
                    }
                });
            }
            Scheme::Characters { prefix } => {
                let mut text = text.replace(' ', "▁");
                let prefixed = match prefix {
                    SpacePrefix::Never => false,
                    SpacePrefix::Always => true,
                    SpacePrefix::IfAbsent => !text.starts_with('▁'),
                    SpacePrefix::IfAbsentAtStart => at_start && !text.starts_with('▁'),
                };
                if prefixed {
                    text.insert(0, '▁');
                }
                let symbols = text.char_indices().map(|(start, character)| {
                    let end = start + character.len_utf8();
                    Symbol { start, end, id: self.ids.get(&text.as_bytes()[start..end]).copied() }
                });
                self.merge_into(text.as_bytes(), symbols.collect(), output);
            }
        }
    }

    fn merge_into(&self, text: &[u8], mut symbols: Vec<Symbol>, output: &mut Vec<u32>) {
        merge(&mut symbols, |left, right| match &self.merges {
            Some(merges) => merges.get(&(left.id?, right.id?)).copied(),
            None => {
                let id = *self.ids.get(&text[left.start..right.end])?;
                Some((rank_of_score(self.tokens[id as usize].score), id))
            }
        });
        for symbol in symbols {
            let bytes = text[symbol.start..symbol.end].iter();
            match symbol.id {
                Some(id) => output.push(id),
                None => {
                    output.extend(bytes.filter_map(|&byte| self.byte_ids[usize::from(byte)].or(self.unknown)))
                }
            }
        }
    }
}

/// A number that falls as the score rises.
fn rank_of_score(score: f32) -> u32 {
    let bits = score.to_bits();
    if score < 0.0 { bits } else { 0x7fff_ffff - (bits & 0x7fff_ffff) }
}

fn piece(token: &Token, byte_level: bool) -> Vec<u8> {
    let text = String::from_utf8_lossy(&token.spelling);
    let byte = || u8::from_str_radix(text.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok();
    match token.kind {
        TokenKind::Normal if byte_level => byte_alphabet::decode(&token.spelling),
        TokenKind::Normal | TokenKind::Added if !byte_level => text.replace('▁', " ").into(),
        TokenKind::Byte => byte().into_iter().collect(),
        TokenKind::Unused => Vec::new(),
        _ => token.spelling.clone(),
    }
}
