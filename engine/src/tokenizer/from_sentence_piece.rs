//! Reads SentencePiece's `tokenizer.model`, which is a protocol buffer.

use super::token::{Matching, Token, TokenKind};
use super::vocabulary::{Scheme, SpacePrefix, Vocabulary};
use crate::error::{Problem, ProblemKind};

// Field numbers: of the model, of a piece, of the trainer's settings and of the normaliser's.
const PIECE: u64 = 1;
const TRAINER: u64 = 2;
const NORMALISER: u64 = 3;
const SPELLING: u64 = 1;
const SCORE: u64 = 2;
const KIND: u64 = 3;
const ALGORITHM: u64 = 3;
const SPACE_IS_SUFFIX: u64 = 24;
const UNKNOWN_ID: u64 = 40;
const BOS_ID: u64 = 41;
const EOS_ID: u64 = 42;
const CHARACTER_MAP: u64 = 2;
const ADDS_PREFIX: u64 = 3;
const COLLAPSES_SPACES: u64 = 4;

const BPE: u64 = 2;

/// A message's fields in the order they were written, each with its number.
struct Message<'a>(Vec<(u64, Field<'a>)>);

#[derive(Clone, Copy)]
enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Message<'a> {
    fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !rest.is_empty() {
            let tag = varint(&mut rest)?;
            let length = match tag & 7 {
                0 => {
                    fields.push((tag >> 3, Field::Number(varint(&mut rest)?)));
                    continue;
                }
                1 => 8,
                2 => varint(&mut rest)?.try_into().ok()?,
                5 => 4,
                _ => return None,
            };
            fields.push((tag >> 3, Field::Bytes(rest.split_off(..length)?)));
        }
        Some(Self(fields))
    }

    fn number(&self, wanted: u64) -> Option<u64> {
        self.0.iter().rev().find_map(|field| match *field {
            (number, Field::Number(value)) if number == wanted => Some(value),
            _ => None,
        })
    }

    fn all(&self, wanted: u64) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter_map(move |field| match *field {
            (number, Field::Bytes(bytes)) if number == wanted => Some(bytes),
            _ => None,
        })
    }

    fn bytes(&self, wanted: u64) -> Option<&'a [u8]> {
        self.all(wanted).last()
    }
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let length = rest.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    Some(rest.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn parse(file: &[u8]) -> Option<(Vec<Token>, Message<'_>, Message<'_>)> {
    let token = |piece: &[u8]| {
        let piece = Message::parse(piece)?;
        let kind = TokenKind::numbered(piece.number(KIND).unwrap_or(1));
        Some(Token {
            spelling: piece.bytes(SPELLING)?.into(),
            kind,
            score: f32::from_le_bytes(piece.bytes(SCORE).unwrap_or(&[0; 4]).try_into().ok()?),
            matching: Matching { normalised: kind == TokenKind::Added, ..Matching::default() },
        })
    };
    let model = Message::parse(file)?;
    let part = |number| Message::parse(model.bytes(number)?);
    Some((model.all(PIECE).map(token).collect::<Option<_>>()?, part(TRAINER)?, part(NORMALISER)?))
}

pub(super) fn read(file: &[u8]) -> Result<Vocabulary, Problem> {
    let (tokens, trainer, normaliser) = parse(file).ok_or_else(|| {
        let cause = "this is not a SentencePiece model, or is cut short";
        Problem::new(ProblemKind::Damaged, cause, "download it again, or use the model's tokenizer.json")
    })?;
    let refusals = [
        (trainer.number(ALGORITHM) != Some(BPE), "a SentencePiece model that is not BPE"),
        (trainer.number(SPACE_IS_SUFFIX) == Some(1), "a SentencePiece model that ends words with spaces"),
        (normaliser.bytes(CHARACTER_MAP).is_some_and(|map| !map.is_empty()), "a SentencePiece character map"),
        (normaliser.number(COLLAPSES_SPACES) != Some(0), "a SentencePiece model that collapses spaces"),
    ];
    if let Some((_, what)) = refusals.iter().find(|(applies, _)| *applies) {
        return Err(Problem::unsupported(what, "SentencePiece BPE that leaves text as it is"));
    }
    // An id of -1, for none, does not fit.
    let id = |number, default| u32::try_from(trainer.number(number).unwrap_or(default)).ok();
    let prefix =
        if normaliser.number(ADDS_PREFIX) == Some(0) { SpacePrefix::Never } else { SpacePrefix::Always };
    Ok(Vocabulary {
        unknown: id(UNKNOWN_ID, 0),
        bos: id(BOS_ID, 1),
        eos: id(EOS_ID, 2),
        opening: id(BOS_ID, 1),
        ..Vocabulary::new(tokens, Scheme::Characters { prefix })
    })
}
