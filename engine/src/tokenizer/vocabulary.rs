//! What a model's files say about its text, before any tables are built from it.

use super::split::Splitter;
use super::word_piece::WordPiece;
use super::{from_folder, from_gguf};
use crate::error::{Problem, ProblemKind};
use crate::format::hugging_face::Folder;
use crate::format::{Checkpoint, Location, Metadata, Notices};

/// Pairs of spellings, in the order they are joined.
pub(super) type Merges = Vec<(Vec<u8>, Vec<u8>)>;

pub(crate) struct Vocabulary {
    pub(super) tokens: Vec<Token>,
    pub(super) scheme: Scheme,
    /// Without them, scores decide.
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
    pub template: Option<String>,
    pub notices: Notices,
}

#[derive(Clone, Default)]
pub(super) struct Token {
    pub spelling: Vec<u8>,
    pub kind: TokenKind,
    pub score: f32,
    pub matching: Matching,
}

/// How an added or control token is found in text.
#[derive(Clone, Copy, Default)]
pub(super) struct Matching {
    pub strips_before: bool,
    pub strips_after: bool,
    /// Only where no letter or digit touches it.
    pub alone: bool,
    /// In the text as the scheme has rewritten it, rather than as it was given.
    pub normalised: bool,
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

impl TokenKind {
    /// GGUF took its numbers from SentencePiece.
    pub(super) fn numbered(number: u64) -> Self {
        match number {
            2 | 3 => Self::Control,
            4 => Self::Added,
            5 => Self::Unused,
            6 => Self::Byte,
            _ => Self::Normal,
        }
    }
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
            template: None,
            notices: Notices::default(),
        }
    }

    pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Self, Problem> {
        let keys = match &checkpoint.metadata {
            Metadata::Gguf(keys) => keys,
            Metadata::HuggingFace(folder) => return Self::in_folder(folder),
        };
        let supplied = checkpoint.supplied_tokenizer.as_ref().map(from_folder::read).transpose()?;
        let vocabulary = from_gguf::read(keys, &checkpoint.architecture, supplied)?;
        let rows = checkpoint.tensors.get("token_embd.weight").and_then(|table| table.shape.first().copied());
        // Ollama's Gemma 3 files keep the image tokens of a table that was cut down to the text's.
        vocabulary.cut_to(rows, checkpoint.architecture == "gemma3")
    }

    /// Like [`Vocabulary::read`], but a folder needs no weights, and a tokenizer's own file will do.
    pub(crate) fn open(location: &Location) -> Result<Self, Problem> {
        match Folder::for_tokenizer(location)? {
            Some(folder) => Self::in_folder(&folder),
            None => Self::read(&Checkpoint::open(location)?),
        }
    }

    /// The chat template of a model whose vocabulary may not be readable.
    pub(crate) fn template_in(checkpoint: &Checkpoint) -> Option<String> {
        match &checkpoint.metadata {
            Metadata::Gguf(keys) => from_gguf::template(keys),
            Metadata::HuggingFace(folder) => from_folder::template(folder).ok()?,
        }
    }

    fn in_folder(folder: &Folder) -> Result<Self, Problem> {
        let rows =
            [&folder.config["text_config"], &folder.config].map(|config| config["vocab_size"].as_u64());
        from_folder::read(folder)?.cut_to(rows[0].or(rows[1]).map(|rows| rows as usize), false)
    }

    /// Drops the tokens that the embedding table has no row for, if ordinary text never needs them.
    fn cut_to(mut self, rows: Option<usize>, whatever_they_are: bool) -> Result<Self, Problem> {
        let count = self.tokens.len();
        let Some(rows) = rows.filter(|rows| *rows < count) else { return Ok(self) };
        let is_needed = |token: &Token| matches!(token.kind, TokenKind::Normal | TokenKind::Byte);
        if !whatever_they_are && self.tokens[rows..].iter().any(is_needed) {
            let cause = format!("the tokenizer has {count} tokens, and the embedding table only {rows} rows");
            return Err(needs_tokenizer(cause));
        }
        self.tokens.truncate(rows);
        self.notices
            .repairs
            .push(format!("dropped the {} tokens beyond the embedding table's {rows} rows", count - rows));
        Ok(self)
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
