//! Reads SentencePiece's `tokenizer.model`. The messages here are the parts of `sentencepiece_model.proto` that matter.

use prost::Message;

use super::token::{Matching, Token, TokenKind};
use super::vocabulary::{Scheme, SpacePrefix, Vocabulary};
use crate::error::{Problem, ProblemKind};

const BPE: u64 = 2;

#[derive(Message)]
struct ModelProto {
    #[prost(message, repeated, tag = 1)]
    pieces: Vec<Piece>,
    #[prost(message, optional, tag = 2)]
    trainer: Option<TrainerSpec>,
    #[prost(message, optional, tag = 3)]
    normaliser: Option<NormalizerSpec>,
}

#[derive(Message)]
struct Piece {
    #[prost(bytes = "vec", optional, tag = 1)]
    spelling: Option<Vec<u8>>,
    #[prost(float, tag = 2)]
    score: f32,
    #[prost(uint64, tag = 3)]
    kind: u64,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(uint64, tag = 3)]
    model_type: u64,
    #[prost(bool, tag = 24)]
    treat_whitespace_as_suffix: bool,
    #[prost(int64, tag = 40)]
    unk_id: i64,
    #[prost(int64, optional, tag = 41)]
    bos_id: Option<i64>,
    #[prost(int64, optional, tag = 42)]
    eos_id: Option<i64>,
}

#[derive(Message)]
struct NormalizerSpec {
    #[prost(bytes = "vec", tag = 2)]
    precompiled_charsmap: Vec<u8>,
    #[prost(bool, optional, tag = 3)]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = 4)]
    remove_extra_whitespaces: Option<bool>,
}

fn parse(file: &[u8]) -> Option<(Vec<Token>, TrainerSpec, NormalizerSpec)> {
    let token = |piece: Piece| {
        let kind = TokenKind::numbered(piece.kind);
        let matching = Matching { normalised: kind == TokenKind::Added, ..Matching::default() };
        Some(Token { spelling: piece.spelling?, kind, score: piece.score, matching })
    };
    let model = ModelProto::decode(file).ok()?;
    Some((model.pieces.into_iter().map(token).collect::<Option<_>>()?, model.trainer?, model.normaliser?))
}

pub(super) fn read(file: &[u8]) -> Result<Vocabulary, Problem> {
    let (tokens, trainer, normaliser) = parse(file).ok_or_else(|| {
        let cause = "this is not a SentencePiece model, or is cut short";
        Problem::new(ProblemKind::Damaged, cause, "download it again, or use the model's tokenizer.json")
    })?;
    let refusals = [
        (trainer.model_type != BPE, "a SentencePiece model that is not BPE"),
        (trainer.treat_whitespace_as_suffix, "a SentencePiece model that ends words with spaces"),
        (!normaliser.precompiled_charsmap.is_empty(), "a SentencePiece character map"),
        (normaliser.remove_extra_whitespaces != Some(false), "a SentencePiece model that collapses spaces"),
    ];
    if let Some((_, what)) = refusals.iter().find(|(applies, _)| *applies) {
        return Err(Problem::unsupported(what, "SentencePiece BPE that leaves text as it is"));
    }
    // An id of -1, for none, does not fit.
    let id = |id: i64| u32::try_from(id).ok();
    let prefix =
        if normaliser.add_dummy_prefix.unwrap_or(true) { SpacePrefix::Always } else { SpacePrefix::Never };
    Ok(Vocabulary {
        unknown: id(trainer.unk_id),
        bos: id(trainer.bos_id.unwrap_or(1)),
        eos: id(trainer.eos_id.unwrap_or(2)),
        opening: id(trainer.bos_id.unwrap_or(1)),
        ..Vocabulary::new(tokens, Scheme::Characters { prefix })
    })
}
