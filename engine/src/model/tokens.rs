//! A model's text as tokens, and back, for callers.

use std::sync::Arc;

use super::Model;
use crate::error::{Error, Result};
use crate::format::{Source, Watch};
use crate::tokenizer::{self, Vocabulary};

/// How to tokenize. By default nothing is added, and all of the text is plain text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TokenizeOptions {
    /// Add the tokens that the model expects around an input, such as BOS, or `[CLS]` and `[SEP]`.
    pub add_special: bool,
    /// Read markup such as `<|im_end|>` as its token. Leave this off for text that users wrote.
    pub parse_special: bool,
}

/// A model's tokenizer. Clones share it.
#[derive(Clone)]
pub struct Tokenizer(Arc<tokenizer::Tokenizer>);

impl Tokenizer {
    /// Reads the tokenizer of a GGUF file or a folder, or a `tokenizer.json` or `tokenizer.model`.
    /// It needs no weights and no device, and the architecture need not be one that Keel runs.
    pub fn load(source: impl Into<Source>) -> Result<Self> {
        let location = source.into().0;
        let failed = |problem| Error::Model { path: location.path().into(), problems: vec![problem] };
        let vocabulary = Watch::during(&location, |_| Vocabulary::open(&location).map_err(failed))?;
        vocabulary.notices.announce();
        Ok(Self(Arc::new(tokenizer::Tokenizer::new(vocabulary).map_err(failed)?)))
    }

    /// The token ids of `text`.
    pub fn tokenize(&self, text: &str, options: &TokenizeOptions) -> Vec<u32> {
        let ids = self.0.encode(text, options.parse_special);
        if options.add_special { self.0.framing().around(&[&ids]) } else { ids }
    }

    /// The bytes of one token, which may be only part of a character. An id that there is no token for has none.
    pub fn piece(&self, id: u32) -> &[u8] {
        self.0.piece(id)
    }

    pub(crate) fn inner(&self) -> &tokenizer::Tokenizer {
        &self.0
    }

    /// The text of `ids`, special tokens included. Bytes that make no character become U+FFFD.
    pub fn detokenize(&self, ids: &[u32]) -> Result<String> {
        let count = self.0.count();
        match ids.iter().find(|id| **id as usize >= count) {
            Some(id) => {
                Err(Error::Invalid(format!("there is no token {id}; ids go from 0 to below {count}")))
            }
            None => Ok(self.0.decode(ids)),
        }
    }
}

impl Model {
    /// The model's tokenizer, which outlives the model if it is kept.
    pub fn tokenizer(&self) -> Tokenizer {
        Tokenizer(Arc::clone(&self.prompter.tokenizer))
    }
}
