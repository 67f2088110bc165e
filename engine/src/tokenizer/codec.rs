//! Turns text into tokens, and tokens into bytes.

use std::borrow::Cow;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use unicode_normalization::UnicodeNormalization;

use super::byte_alphabet;
use super::controls::Controls;
use super::literals::{self, Literals, Part};
use super::merge::{Symbol, merge_in_windows};
use super::token::{Token, TokenKind};
use super::vocabulary::{Scheme, SpacePrefix, Vocabulary};
use crate::error::Problem;

/// A longer word is merged in windows of this many bytes, since merging takes some 70 bytes for each.
const WINDOW_BYTES: usize = 1 << 15;

/// Most are held in the table itself, which saves each lookup a cache miss. Those lookups are much of a load.
type Key = SmallVec<[u8; 16]>;

/// Where merges may make a control token, as they do of Code Llama's " <PRE>".
#[derive(Clone, Copy)]
enum Merged<'a> {
    Anywhere,
    /// Only where it ends this many bytes before the end of the normalised text. They are in order.
    EndingAt(&'a [usize]),
}

/// The tokens that a model expects around a text, or a pair of them: `[CLS]` and `[SEP]`, or BOS and EOS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Framing {
    pub opening: Option<u32>,
    /// Ends the first text of a pair, and counts as part of it.
    pub separator: Option<u32>,
    /// Starts the second. XLM-RoBERTa has this in place of segments.
    pub reopening: Option<u32>,
    pub closing: Option<u32>,
}

impl Framing {
    pub(crate) fn around(self, texts: &[&[u32]]) -> Vec<u32> {
        let between = [self.separator.as_slice(), self.reopening.as_slice()].concat();
        [self.opening.as_slice(), &texts.join(&between[..]), self.closing.as_slice()].concat()
    }
}

pub(crate) struct Tokenizer {
    tokens: Vec<Token>,
    /// The bytes that each token stands for.
    pieces: Vec<Vec<u8>>,
    scheme: Scheme,
    /// The tokens that merging may make: by their bytes in BPE, by their spelling in SentencePiece.
    ids: FxHashMap<Key, u32>,
    byte_ids: [Option<u32>; 256],
    /// The rank of each pair, and the token that it makes. Without these, scores decide.
    merges: Option<FxHashMap<(u32, u32), (u32, u32)>>,
    added: Literals,
    added_and_control: Literals,
    /// Added tokens that are found only once the text is normalised.
    normalised: Literals,
    controls: Controls,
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
        let append_key: fn(&mut Vec<u8>, &[u8]) =
            if byte_level { byte_alphabet::decode_onto } else { Vec::extend_from_slice };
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
                ids.insert(Key::from_slice(if byte_level { piece } else { &token.spelling }), id);
            }
            if let [byte] = piece[..]
                && token.kind == if byte_level { TokenKind::Normal } else { TokenKind::Byte }
            {
                byte_ids[usize::from(byte)] = Some(id);
            }
        }
        // Merges are read in reverse, so that a pair listed twice keeps its first rank.
        let merges = merges.map(|merges| {
            let mut ranks = FxHashMap::with_capacity_and_hasher(merges.len(), Default::default());
            let mut joined = Vec::new();
            ranks.extend(merges.iter().enumerate().rev().filter_map(|(rank, (left, right))| {
                joined.clear();
                append_key(&mut joined, left);
                let middle = joined.len();
                append_key(&mut joined, right);
                let pair = (*ids.get(&joined[..middle])?, *ids.get(&joined[middle..])?);
                Some((pair, (rank as u32, *ids.get(&joined[..])?)))
            }));
            ranks
        });
        ends.extend(eos);
        for (id, token) in (0..).zip(&mut tokens) {
            let is_end = token.is_known_end();
            if is_end || token.is_known_start() {
                token.kind = TokenKind::Control;
                token.matching.normalised = false;
            }
            ends.extend(is_end.then_some(id));
        }
        let is_added = |token: &Token| token.kind == TokenKind::Added && !token.matching.normalised;
        Ok(Self {
            added: Literals::new(&tokens, is_added)?,
            added_and_control: Literals::new(&tokens, |token| {
                is_added(token) || token.kind == TokenKind::Control
            })?,
            normalised: Literals::new(&tokens, |token| token.matching.normalised)?,
            controls: Controls::new(&tokens, |token| !byte_level && ids.contains_key(&token.spelling[..])),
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
        let separator = self.closing.or(self.eos);
        let reopening = separator.filter(|_| matches!(self.scheme, Scheme::Unigram(_)));
        Framing { opening: self.opening, separator, reopening, closing: self.closing }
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

    /// Whether a token that ends a turn is this word in brackets of some kind.
    pub(crate) fn names_an_end(&self, word: &str) -> bool {
        let mut spellings = self.ends.iter().map(|id| String::from_utf8_lossy(self.piece(*id)));
        spellings
            .any(|end| end.trim_matches(|letter: char| !letter.is_alphanumeric()).eq_ignore_ascii_case(word))
    }

    /// Where `text` spells control tokens, in order.
    pub(crate) fn control_spans(&self, text: &str) -> Vec<Range<usize>> {
        let literals =
            self.added_and_control.find(text, 0..text.len()).filter(|found| self.is_control(found.id));
        let mut spans: Vec<_> =
            literals.map(|found| found.span).chain(self.controls.merged_in(text)).collect();
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|later, earlier| later.start < earlier.end);
        spans
    }

    /// Whether `text` ends with the start of a control token.
    pub(crate) fn begins_control(&self, text: &str) -> bool {
        self.controls.is_begun_in(text)
    }

    /// The tokens of `text`, with no BOS added. Control tokens are recognised only if `parse_control`.
    pub(crate) fn encode(&self, text: &str, parse_control: bool) -> Vec<u32> {
        if !parse_control {
            return self.encode_with_controls(text, &[]);
        }
        let mut output = Vec::new();
        literals::split(text, self.added_and_control.find(text, 0..text.len()), |part| match part {
            Part::Token(id) => output.push(id),
            Part::Text(span) => self.encode_between(text, span, Merged::Anywhere, &mut output),
        });
        output
    }

    /// Like [`Self::encode`], but only those of its [`Self::control_spans`] that are among `spans` are control tokens.
    pub(crate) fn encode_with_controls(&self, text: &str, spans: &[Range<usize>]) -> Vec<u32> {
        let mut found = Vec::new();
        let mut merged_ends = Vec::new();
        let mut done = 0;
        for span in spans {
            match self
                .added_and_control
                .find(text, span.clone())
                .next()
                .filter(|control| control.span == *span)
            {
                Some(control) => {
                    found.extend(self.added.find(text, done..span.start).chain([control]));
                    done = span.end;
                }
                None => merged_ends.push(span.end),
            }
        }
        let mut output = Vec::new();
        literals::split(text, found.into_iter().chain(self.added.find(text, done..text.len())), |part| {
            match part {
                Part::Token(id) => output.push(id),
                Part::Text(span) => {
                    let [first, last] =
                        [span.start, span.end].map(|at| merged_ends.partition_point(|end| *end <= at));
                    let distances = distances_from_end(&text[..span.end], &merged_ends[first..last]);
                    self.encode_between(text, span, Merged::EndingAt(&distances), &mut output);
                }
            }
        });
        output
    }

    /// `span` lies between the tokens that stand in `text` as they are spelled.
    fn encode_between(&self, text: &str, span: Range<usize>, merged: Merged<'_>, output: &mut Vec<u32>) {
        let text = self.normalise(&text[span.clone()], span.start == 0);
        literals::split(&text, self.normalised.find(&text, 0..text.len()), |part| match part {
            Part::Token(id) => output.push(id),
            Part::Text(span) => self.encode_plain(&text[span], merged, output),
        });
    }

    fn normalise<'a>(&self, text: &'a str, is_first: bool) -> Cow<'a, str> {
        match &self.scheme {
            Scheme::Bytes { composes: false, .. } => text.into(),
            Scheme::Bytes { .. } => text.nfc().collect(),
            Scheme::Words(words) => words.normalise(text).into(),
            Scheme::Unigram(unigram) => unigram.normalise(text).into(),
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

    fn encode_plain(&self, text: &str, merged: Merged<'_>, output: &mut Vec<u32>) {
        let may_make = |id: u32, end: usize| match merged {
            Merged::Anywhere => true,
            Merged::EndingAt(distances) => {
                !self.is_control(id) || distances.binary_search(&(text.len() - end)).is_ok()
            }
        };
        let id_of =
            |piece: &str, end| self.ids.get(piece.as_bytes()).copied().filter(|id| may_make(*id, end));
        match &self.scheme {
            Scheme::Bytes { splitter, whole_words, .. } => {
                splitter.split(text, &mut |word| match id_of(word, 0) {
                    Some(id) if *whole_words => output.push(id),
                    _ => {
                        let symbol = |start: usize| Symbol {
                            start,
                            end: start + 1,
                            id: self.byte_ids[usize::from(word.as_bytes()[start])],
                        };
                        self.merge_into(word.as_bytes(), |span| span.map(symbol).collect(), may_make, output);
                    }
                })
            }
            Scheme::Characters { .. } => {
                let symbols = |span: Range<usize>| {
                    let characters = text[span.start..text.ceil_char_boundary(span.end)].char_indices();
                    let symbols = characters.map(|(offset, character)| {
                        let start = span.start + offset;
                        let end = start + character.len_utf8();
                        Symbol { start, end, id: id_of(&text[start..end], end) }
                    });
                    symbols.collect()
                };
                self.merge_into(text.as_bytes(), symbols, may_make, output);
            }
            Scheme::Unigram(unigram) => {
                let scored = |piece: &str| id_of(piece, 0).map(|id| (id, self.tokens[id as usize].score));
                unigram.encode(text, scored, self.unknown, output);
            }
            Scheme::Words(words) => words.encode(text, |piece| id_of(piece, 0), self.unknown, output),
        }
    }

    /// `symbols` gives those that start in a span of `text`. `may_make` judges a token by where it would end.
    fn merge_into(
        &self,
        text: &[u8],
        symbols: impl Fn(Range<usize>) -> Vec<Symbol>,
        may_make: impl Fn(u32, usize) -> bool,
        output: &mut Vec<u32>,
    ) {
        let join = |left: Symbol, right: Symbol| {
            let (rank, id) = match &self.merges {
                Some(merges) => *merges.get(&(left.id?, right.id?))?,
                None => {
                    let id = *self.ids.get(&text[left.start..right.end])?;
                    (rank_of_score(self.tokens[id as usize].score), id)
                }
            };
            may_make(id, right.end).then_some((rank, id))
        };
        // SentencePiece gives one unknown token for a whole run of characters that it lacks.
        let fuses = matches!(self.scheme, Scheme::Characters { .. });
        let before = output.len();
        let mut window = WINDOW_BYTES;
        while !merge_in_windows(text.len(), window, &symbols, join, |symbol| {
            let bytes = text[symbol.start..symbol.end].iter().map(|&byte| self.byte_ids[usize::from(byte)]);
            match symbol.id {
                Some(id) => output.push(id),
                None if bytes.clone().all(|id| id.is_some()) => output.extend(bytes.flatten()),
                None if fuses && output.last() == self.unknown.as_ref() => {}
                None => output.extend(self.unknown),
            }
        }) {
            output.truncate(before);
            window = window.saturating_mul(4);
        }
    }
}

/// How far each of `places` is from the end of `text`, nearest first, once spaces have become `▁`.
fn distances_from_end(text: &str, places: &[usize]) -> Vec<usize> {
    let mut after = text.len();
    let mut distance = 0;
    let distances = places.iter().rev().map(|&place| {
        let between = &text[place..std::mem::replace(&mut after, place)];
        distance += between.len() + between.matches(' ').count() * ('▁'.len_utf8() - 1);
        distance
    });
    distances.collect()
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
