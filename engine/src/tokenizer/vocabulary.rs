//! What a model's files say about its text, before any tables are built from it.

use std::collections::BTreeMap;

use super::split::Splitter;
use super::token::Token;
use super::unigram::Unigram;
use super::word_piece::WordPiece;
use crate::error::{Problem, ProblemKind};
use crate::format::Notices;

/// GGUF's keys for special tokens, and the names that templates know those by.
pub(super) const NAMED_TOKENS: [(&str, &str); 5] = [
    ("unknown_token_id", "unk_token"),
    ("padding_token_id", "pad_token"),
    ("seperator_token_id", "sep_token"),
    ("cls_token_id", "cls_token"),
    ("mask_token_id", "mask_token"),
];

/// Pairs of spellings, in the order they are joined.
pub(super) type Merges = Vec<(Vec<u8>, Vec<u8>)>;

pub(crate) struct Vocabulary {
    pub(super) tokens: Vec<Token>,
    pub(super) scheme: Scheme,
    /// If there are no merges, scores decide.
    pub(super) merges: Option<Merges>,
    pub(super) bos: Option<u32>,
    pub(super) eos: Option<u32>,
    pub(super) unknown: Option<u32>,
    /// The token put before every input.
    pub(super) opening: Option<u32>,
    /// The token put after each segment of an input to embed.
    pub(super) closing: Option<u32>,
    /// Tokens that the files name as ending a turn, besides `eos`.
    pub(super) ends: Vec<u32>,
    /// Each id that the files give to a special token, after the name of the setting that gives it.
    pub(super) special_ids: Vec<(String, u64)>,
    pub template: Option<String>,
    /// The template named `tool_use`, for chats that have tools.
    pub tool_template: Option<String>,
    /// The special tokens that templates know by name, such as `pad_token`.
    pub named_tokens: BTreeMap<String, String>,
    pub notices: Notices,
}

pub(super) enum Scheme {
    /// Byte-level BPE: text is split into words, and a word's bytes are merged.
    Bytes {
        splitter: Splitter,
        /// A word that is a token is taken whole, whatever the merges would make of it.
        whole_words: bool,
        composes: bool,
    },
    /// SentencePiece: spaces become `▁`, characters are merged, and the rest fall back to bytes.
    Characters {
        prefix: SpacePrefix,
    },
    Unigram(Unigram),
    Words(WordPiece),
}

/// Which stretches of text between special tokens get a space put before them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SpacePrefix {
    Never,
    Always,
    IfAbsent,
    IfAbsentAtStart,
}

impl Vocabulary {
    pub(super) fn new(tokens: Vec<Token>, scheme: Scheme) -> Self {
        Self {
            tokens,
            scheme,
            merges: None,
            bos: None,
            eos: None,
            unknown: None,
            opening: None,
            closing: None,
            ends: Vec::new(),
            special_ids: Vec::new(),
            template: None,
            tool_template: None,
            named_tokens: BTreeMap::new(),
            notices: Notices::default(),
        }
    }
}

pub(super) fn needs_tokenizer(cause: impl Into<String>) -> Problem {
    let remedy = "give the tokenizer.json of the model that it was made from, with --tokenizer";
    Problem::new(ProblemKind::Damaged, cause, remedy)
}

/// Merges are saved as `"a b"`. The first character may itself be a space.
pub(super) fn split_merge(merge: &[u8]) -> Result<(Vec<u8>, Vec<u8>), Problem> {
    let space = merge.iter().skip(1).position(|&byte| byte == b' ').map(|at| at + 1);
    let space = space.ok_or_else(|| {
        needs_tokenizer(format!(
            "the merge \"{}\" is not a pair",
            merge[..merge.len().min(60)].escape_ascii()
        ))
    })?;
    Ok((merge[..space].to_vec(), merge[space + 1..].to_vec()))
}
