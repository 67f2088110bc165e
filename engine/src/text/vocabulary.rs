//! What a model's files say about its text, before any tables are built from it.

use super::split::Splitter;
use super::{from_gguf, from_json};
use crate::error::Problem;
use crate::format::{Checkpoint, Metadata};

pub(crate) struct Vocabulary {
    pub(super) tokens: Vec<Token>,
    pub(super) scheme: Scheme,
    /// Pairs of spellings, in the order they are joined. Without them, scores decide.
    pub(super) merges: Option<Vec<(Vec<u8>, Vec<u8>)>>,
    pub(super) bos: Option<u32>,
    pub(super) eos: Option<u32>,
    pub(super) unknown: Option<u32>,
    pub(super) adds_bos: bool,
    /// Tokens that the files name as ending a turn, besides `eos`.
    pub(super) ends: Vec<u32>,
    pub template: Option<String>,
}

#[derive(Clone, Default)]
pub(super) struct Token {
    pub spelling: Vec<u8>,
    pub kind: TokenKind,
    pub score: f32,
    /// Whether an added token swallows the white space before it, and after it.
    pub strips: (bool, bool),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum TokenKind {
    Normal,
    /// Markup, such as the end of a turn. It is never part of an answer's text.
    Control,
    /// Text that is always one token, wherever it stands.
    Added,
    /// One byte, spelled `<0x41>`.
    Byte,
    #[default]
    Unused,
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
    Characters { prefix: SpacePrefix },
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
    pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Self, Problem> {
        match &checkpoint.metadata {
            Metadata::Gguf(keys) => from_gguf::read(keys, &checkpoint.architecture),
            Metadata::HuggingFace(folder) => from_json::read(folder),
        }
    }
}

/// Merges are saved as `"a b"`. The first character may itself be a space.
pub(super) fn split_merge(merge: &[u8]) -> Result<(Vec<u8>, Vec<u8>), Problem> {
    let space = merge.iter().skip(1).position(|&byte| byte == b' ').map(|at| at + 1);
    let space = space
        .ok_or_else(|| Problem::damaged(format!("the merge \"{}\" is not a pair", merge.escape_ascii())))?;
    Ok((merge[..space].to_vec(), merge[space + 1..].to_vec()))
}
