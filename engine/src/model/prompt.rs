//! Turns a request's input into the tokens that the model sees.

use std::sync::Arc;

use crate::error::{Error, Problem, Result};
use crate::format::{Checkpoint, Notices};
use crate::generate::{Input, Message, Request};
use crate::text::{ChatTemplate, Tokenizer, Vocabulary};

/// Text up to this long is always tokenized, so that a refusal can give the exact count.
const ALWAYS_COUNTED: usize = 1 << 20;

pub(super) struct Prompter {
    pub tokenizer: Arc<Tokenizer>,
    pub has_template: bool,
    pub notices: Notices,
    template: ChatTemplate,
    /// Rows of the embedding table.
    rows: usize,
}

impl Prompter {
    pub(super) fn new(checkpoint: &Checkpoint, rows: usize) -> Result<Self, Problem> {
        let mut vocabulary = Vocabulary::read(checkpoint)?;
        let source = vocabulary.template.take();
        let notices = std::mem::take(&mut vocabulary.notices);
        let tokenizer = Tokenizer::new(vocabulary)?;
        let template = ChatTemplate::new(source.as_deref(), tokenizer.markers());
        Ok(Self { tokenizer: Arc::new(tokenizer), has_template: source.is_some(), notices, template, rows })
    }

    pub(super) fn warn_of_template(&self) {
        if !self.has_template {
            log::warn!("the model has no chat template, so chats are written as ChatML and may ramble");
        } else if let Err(error) = self.render(&[Message::user("Hello")]) {
            log::warn!("chats will be refused, because {error}");
        }
    }

    pub(super) fn tokens(&self, request: &Request, context: usize) -> Result<Vec<u32>> {
        let tokens = match &request.input {
            Input::Chat(messages) if messages.is_empty() => Vec::new(),
            Input::Chat(messages) => self.encode(&request.history, &self.render(messages)?, context)?,
            Input::Text(text) => self.encode(&request.history, text, context)?,
            Input::Tokens(tokens) => [&request.history[..], tokens].concat(),
        };
        if let Some(id) = tokens.iter().find(|&&id| id as usize >= self.rows) {
            return Err(Error::Invalid(format!(
                "the prompt has the token {id}, and the model has only {} tokens",
                self.rows
            )));
        }
        match tokens.len() {
            0 => Err(Error::Invalid("the prompt is empty".into())),
            length if length >= context => Err(Error::PromptTooLong { tokens: length, context }),
            _ => Ok(tokens),
        }
    }

    fn render(&self, messages: &[Message]) -> Result<String> {
        match messages {
            [earlier @ .., last] if last.role == "assistant" && !earlier.is_empty() => {
                Ok(self.template.render(&earlier, None)? + &last.content)
            }
            _ => self.template.render(&messages, None),
        }
    }

    /// A model that expects a BOS gets exactly one, whether or not the text or its template has any.
    fn encode(&self, history: &[u32], text: &str, context: usize) -> Result<Vec<u32>> {
        if text.len() > ALWAYS_COUNTED && text.len() / self.tokenizer.longest_token().max(1) > context {
            let bytes = text.len();
            return Err(Error::Invalid(format!(
                "the prompt has {bytes} bytes, far more than a context of {context} tokens holds"
            )));
        }
        let bos = self.tokenizer.leading_token();
        let parts = [history, &self.tokenizer.encode(text, true)];
        let rest = parts.into_iter().flat_map(|part| part.iter().copied().skip_while(|&id| Some(id) == bos));
        Ok(bos.into_iter().chain(rest).collect())
    }
}
