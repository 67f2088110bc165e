//! Input that may be given as text, as token ids, or as a mixture: a raw prompt, or what a bias applies to.

use keel_engine::{Input, TokenizeOptions, Tokenizer};
use serde_json::Value;

use super::error::ApiError;

/// For the text that the server tokenizes itself. The engine has its own limit for a prompt that is all text.
const MAX_TEXT_BYTES: usize = 8 << 20;

#[derive(Clone)]
enum Piece {
    Text(String),
    Token(u32),
}

#[derive(Clone, Default)]
pub(super) struct Pieces(Vec<Piece>);

impl Pieces {
    pub(super) fn text(text: String) -> Self {
        Self(vec![Piece::Text(text)])
    }

    /// `field` names it in an error.
    pub(super) fn read(value: Value, field: &str) -> Result<Self, ApiError> {
        let piece = |value: Value| match value {
            Value::String(text) => Some(Piece::Text(text)),
            _ => Some(Piece::Token(value.as_u64()?.try_into().ok()?)),
        };
        let pieces = match value {
            Value::Array(items) => items.into_iter().map(piece).collect(),
            Value::Object(mut fields) => {
                let media = fields.get("multimodal_data").and_then(Value::as_array);
                ApiError::refuse_if(
                    media.is_some_and(|media| !media.is_empty()),
                    "images in multimodal_data; use /v1/chat/completions",
                )?;
                fields.remove("prompt_string").and_then(piece).map(|piece| vec![piece])
            }
            one => piece(one).map(|piece| vec![piece]),
        };
        let invalid =
            || ApiError::bad_request(format!("{field} must be text, or a list of texts and token ids"));
        pieces.map(Self).ok_or_else(invalid)
    }

    /// A list is of several prompts, unless it has a token id of its own.
    pub(super) fn read_prompts(value: Value) -> Result<Vec<Self>, ApiError> {
        match value {
            Value::Array(items) if !items.is_empty() && !items.iter().any(Value::is_number) => {
                items.into_iter().map(|item| Self::read(item, "prompt")).collect()
            }
            Value::Number(_) => Err(ApiError::bad_request("prompt must be text or a list")),
            one => Ok(vec![Self::read(one, "prompt")?]),
        }
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        if let [Piece::Text(text)] = &self.0[..] { Some(text) } else { None }
    }

    /// Special tokens are added only around a text that comes first.
    pub(super) fn tokens(
        &self,
        tokenizer: &Tokenizer,
        mut options: TokenizeOptions,
    ) -> Result<Vec<u32>, ApiError> {
        let bytes = self.0.iter().map(|piece| if let Piece::Text(text) = piece { text.len() } else { 0 });
        require_countable(bytes.sum())?;
        let mut tokens = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => tokens.extend(tokenizer.tokenize(text, &options)),
                Piece::Token(id) => tokens.push(*id),
            }
            options.add_special = false;
        }
        Ok(tokens)
    }

    pub(super) fn into_input(mut self, tokenizer: &Tokenizer) -> Result<Input, ApiError> {
        match &mut self.0[..] {
            [Piece::Text(text)] => Ok(Input::Text(std::mem::take(text))),
            _ => self.tokens(tokenizer, with_special(true, true)).map(Input::Tokens),
        }
    }

    pub(super) fn spelled(&self, tokenizer: &Tokenizer) -> Result<String, ApiError> {
        match self.as_text() {
            Some(text) => Ok(text.into()),
            None => Ok(spelled(&self.tokens(tokenizer, with_special(false, true))?, tokenizer)),
        }
    }
}

pub(super) fn with_special(adds: bool, parses: bool) -> TokenizeOptions {
    let mut options = TokenizeOptions::default();
    (options.add_special, options.parse_special) = (adds, parses);
    options
}

/// A model may have more rows than tokens, and those spell nothing.
pub(super) fn spelled(tokens: &[u32], tokenizer: &Tokenizer) -> String {
    let known: Vec<_> = tokens.iter().copied().filter(|id| !tokenizer.piece(*id).is_empty()).collect();
    tokenizer.detokenize(&known).unwrap_or_default()
}

pub(super) fn require_countable(bytes: usize) -> Result<(), ApiError> {
    match bytes {
        ..=MAX_TEXT_BYTES => Ok(()),
        _ => Err(ApiError::bad_request(format!("content can have at most {MAX_TEXT_BYTES} bytes"))),
    }
}
