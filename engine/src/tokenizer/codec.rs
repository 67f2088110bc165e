//! Turns text into tokens, and tokens into bytes.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use unicode_normalization::UnicodeNormalization;

use super::byte_alphabet;
use super::literals::{Literals, Part};
use super::merge::{Symbol, merge};
use super::token::{Token, TokenKind};
use super::vocabulary::{Scheme, SpacePrefix, Vocabulary};
use crate::error::Problem;

/// Tokens that end a turn in the model families that have them. Files often name only one of a
/// model's several, or mark them as plain text.
const TURN_ENDS: &[&str] = &[
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<eos>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|EOT|>",
    "<EOT>",
    "▁<EOT>",
    "<｜end▁of▁sentence｜>",
];

/// The tokens that a model expects around a text, or a pair of them: `[CLS]` and `[SEP]`, or BOS and EOS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Framing {
    pub opening: Option<u32>,
    /// Ends the first text of a pair, and counts as part of it.
    pub separator: Option<u32>,
    pub closing: Option<u32>,
}

impl Framing {
    pub(crate) fn around(self, texts: &[&[u32]]) -> Vec<u32> {
        [self.opening.as_slice(), &texts.join(self.separator.as_slice()), self.closing.as_slice()].concat()
    }
}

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
    /// Added tokens that are found only once the text is normalised.
    normalised: Literals,
    bos: Option<u32>,
    eos: Option<u32>,
    unknown: Option<u32>,
    opening: Option<u32>,
    closing: Option<u32>,
    ends: Vec<u32>,
}

impl Tokenizer {
    pub(crate) fn new(vocabulary: Vocabulary) -> Result<Self, Problem> {
        let Vocabulary { mut tokens, scheme, merges, bos, eos, unknown, opening, closing, mut ends, .. } =
            vocabulary;
        let count = tokens.len();
        let exists = |id: &u32| (*id as usize) < count;
        if let Some(id) = opening.into_iter().chain(closing).find(|id| !exists(id)) {
            return Err(Problem::damaged(format!(
                "every input is to start or end with the token {id}, and there are only {count} tokens"
            )));
        }

        let byte_level = matches!(scheme, Scheme::Bytes { .. });
        let key =
            |spelling: &[u8]| if byte_level { byte_alphabet::decode(spelling) } else { spelling.to_vec() };
        let pieces: Vec<Vec<u8>> = tokens.iter().map(|token| piece(token, byte_level)).collect();
        let mut ids = FxHashMap::default();
        let mut byte_ids = [None; 256];
        ids.reserve(tokens.len());
        for ((id, token), piece) in (0..).zip(&tokens).zip(&pieces) {
            let can_be_made = match (token.kind, &scheme) {
                (TokenKind::Normal, _) | (TokenKind::Added, Scheme::Characters { .. }) => true,
                // Code Llama's `▁<PRE>` is markup, and is also what merges make of " <PRE>".
                (TokenKind::Control, Scheme::Characters { .. }) => merges.is_some(),
                _ => false,
            };
            if can_be_made {
                ids.insert(if byte_level { piece.clone() } else { token.spelling.clone() }, id);
            }
            if let [byte] = piece[..]
                && token.kind == if byte_level { TokenKind::Normal } else { TokenKind::Byte }
            {
                byte_ids[usize::from(byte)] = Some(id);
            }
        }
        // Merges are read in reverse, so that a pair listed twice keeps its first rank.
        let merges = merges.map(|merges| {
            let ranked = merges.iter().enumerate().rev().filter_map(|(rank, (left, right))| {
                let (left, right) = (key(left), key(right));
                let pair = (*ids.get(&left)?, *ids.get(&right)?);
                Some((pair, (rank as u32, *ids.get(&[left, right].concat())?)))
            });
            ranked.collect()
        });
        ends.extend(eos);
        for (id, token) in (0..).zip(&mut tokens) {
            if TURN_ENDS.iter().any(|end| end.as_bytes() == token.spelling) {
                token.kind = TokenKind::Control;
                token.matching.normalised = false;
                ends.push(id);
            }
        }
        let is_added = |token: &Token| token.kind == TokenKind::Added && !token.matching.normalised;
        Ok(Self {
            added: Literals::new(&tokens, is_added)?,
            added_and_control: Literals::new(&tokens, |token| {
                is_added(token) || token.kind == TokenKind::Control
            })?,
            normalised: Literals::new(&tokens, |token| token.matching.normalised)?,
            bos: bos.filter(exists),
            eos: eos.filter(exists),
            unknown: unknown.filter(exists),
            tokens,
            pieces,
            scheme,
            ids,
            byte_ids,
            merges,
            opening,
            closing,
            ends,
        })
    }

    /// The most bytes of text that one token can stand for.
    pub(crate) fn longest_token(&self) -> usize {
        self.tokens.iter().map(|token| token.spelling.len()).max().unwrap_or(0)
    }

    /// The token that the model expects every sequence to start with.
    pub(crate) fn leading_token(&self) -> Option<u32> {
        self.opening
    }

    pub(crate) fn framing(&self) -> Framing {
        Framing { opening: self.opening, separator: self.closing.or(self.eos), closing: self.closing }
    }

    pub(crate) fn count(&self) -> usize {
        self.tokens.len()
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

    /// The text of `ids`, less the space that encoding put before it.
    pub(crate) fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.piece(id)).copied().collect();
        let prefixed =
            !matches!(self.scheme, Scheme::Bytes { .. } | Scheme::Characters { prefix: SpacePrefix::Never });
        String::from_utf8_lossy(bytes.strip_prefix(b" ").filter(|_| prefixed).unwrap_or(&bytes)).into_owned()
    }

    /// The tokens of `text`, with no BOS added. Control tokens are recognised only if `parse_control`.
    pub(crate) fn encode(&self, text: &str, parse_control: bool) -> Vec<u32> {
        let literals = if parse_control { &self.added_and_control } else { &self.added };
        let mut output = Vec::new();
        literals.split(text, |part| match part {
            Part::Token(id) => output.push(id),
            Part::Text { text, is_first } => {
                self.normalised.split(&self.normalise(text, is_first), |part| match part {
                    Part::Token(id) => output.push(id),
                    Part::Text { text, .. } => self.encode_plain(text, &mut output),
                });
            }
        });
        output
    }

    fn normalise<'a>(&self, text: &'a str, is_first: bool) -> Cow<'a, str> {
        match &self.scheme {
            Scheme::Bytes { composes: false, .. } => text.into(),
            Scheme::Bytes { .. } => text.nfc().collect(),
            Scheme::Words(words) => words.normalise(text).into(),
            Scheme::Characters { prefix } => {
                let is_absent = !text.starts_with([' ', '▁']);
                let prefixed = match prefix {
                    SpacePrefix::Never => false,
                    SpacePrefix::Always => true,
                    SpacePrefix::IfAbsent => is_absent,
                    SpacePrefix::IfAbsentAtStart => is_first && is_absent,
                };
                [if prefixed { "▁" } else { "" }, &text.replace(' ', "▁")].concat().into()
            }
        }
    }

    fn encode_plain(&self, text: &str, output: &mut Vec<u32>) {
        let id_of = |text: &str| self.ids.get(text.as_bytes()).copied();
        match &self.scheme {
            Scheme::Bytes { splitter, whole_words, .. } => {
                splitter.split(text, &mut |word| match id_of(word) {
                    Some(id) if *whole_words => output.push(id),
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
                })
            }
            Scheme::Characters { .. } => {
                let symbols = text.char_indices().map(|(start, character)| {
                    let end = start + character.len_utf8();
                    Symbol { start, end, id: id_of(&text[start..end]) }
                });
                self.merge_into(text.as_bytes(), symbols.collect(), output);
            }
            Scheme::Words(words) => words.encode(text, id_of, self.unknown, output),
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
        // SentencePiece gives one unknown token for a whole run of characters that it lacks.
        let fuses = matches!(self.scheme, Scheme::Characters { .. });
        for symbol in symbols {
            let bytes = text[symbol.start..symbol.end].iter().map(|&byte| self.byte_ids[usize::from(byte)]);
            match symbol.id {
                Some(id) => output.push(id),
                None if bytes.clone().all(|id| id.is_some()) => output.extend(bytes.flatten()),
                None if fuses && output.last() == self.unknown.as_ref() => {}
                None => output.extend(self.unknown),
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
