//! Finds a model's vocabulary in whichever files it has, and fits it to the embedding table.

use super::token::{Token, TokenKind};
use super::vocabulary::{Vocabulary, needs_tokenizer};
use super::{from_folder, from_gguf};
use crate::error::Problem;
use crate::format::hugging_face::Folder;
use crate::format::{Checkpoint, Location, Metadata};

impl Vocabulary {
    pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Self, Problem> {
        let keys = match &checkpoint.metadata {
            Metadata::Gguf(keys) => keys,
            Metadata::HuggingFace(folder) => return Self::in_folder(folder),
        };
        let supplied = checkpoint.supplied_tokenizer.as_ref().map(from_folder::read).transpose()?;
        let vocabulary = from_gguf::read(keys, &checkpoint.architecture, supplied)?;
        let rows = checkpoint.tensors.get("token_embd.weight").and_then(|table| table.shape.first().copied());
        // Ollama's Gemma 3 files keep the image tokens of a table that was cut down to the text's.
        vocabulary.cut_to(rows, checkpoint.architecture == "gemma3")?.check_special_ids(rows)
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
        let rows = rows[0].or(rows[1]).map(|rows| rows as usize);
        from_folder::read(folder)?.cut_to(rows, false)?.check_special_ids(rows)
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
