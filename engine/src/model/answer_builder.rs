//! Sets up a request's answer: the tokens that it continues, and how it is read and constrained.

use std::sync::Arc;

use keel_core::ImageToken;

use super::album::leave_out;
use super::fit::fit;
use super::prompt::Prompter;
use crate::chat::{AnswerEnds, Dialect, Reader};
use crate::error::{Error, Result};
use crate::generate::{Answer, Event, Extent, Input, Opening, Prompt, Request, Rulebook};

const INFILL_ENDS: [&str; 4] = ["<|fim_pad|>", "<|file_sep|>", "<|file_separator|>", "<file_sep>"];

pub(super) struct AnswerBuilder {
    prompter: Arc<Prompter>,
    rulebook: Rulebook,
    pub ends: AnswerEnds,
    /// Rows of the embedding table.
    rows: usize,
}

impl AnswerBuilder {
    pub(super) fn new(prompter: Arc<Prompter>, rows: usize) -> Self {
        let ends = AnswerEnds::of(&prompter.tokenizer, rows);
        Self { rulebook: Rulebook::new(Arc::clone(&prompter.tokenizer)), ends, prompter, rows }
    }

    /// The tokens to continue, and the answer that takes the model's predictions.
    pub(super) fn build(
        &self,
        mut request: Request,
        extent: Extent,
        sink: impl FnMut(Result<Event>) + Send + 'static,
    ) -> Result<(Vec<u32>, Answer)> {
        request.validate()?;
        let album = self.prompter.album(&request, extent.context)?;
        let (text, whole) = self.prompter.whole(&request, album.as_ref(), extent.context)?;
        let biased = request.sampling.logit_bias.iter().map(|(id, _)| id);
        let own = whole.iter().filter(|&&id| album.is_none() || ImageToken::of(id).is_none());
        if let Some(id) = own.chain(&request.history).chain(biased).find(|&&id| id as usize >= self.rows) {
            return Err(Error::Invalid(format!(
                "the request has the token {id}, and the model has only {} tokens",
                self.rows
            )));
        }
        let length = whole.len();
        let (tokens, cuts) = fit(&self.prompter, &request, album.as_ref(), whole, extent.context)?;
        let tiles = match album.map_or(Ok(Vec::new()), |album| album.tiles(&tokens)) {
            Ok(tiles) => tiles,
            Err((image, _)) if leave_out(&mut request, &image) => return self.build(request, extent, sink),
            Err((image, cause)) => return Err(cause.of(&image.name)),
        };

        let dialect = self.prompter.dialect(&request);
        let max_calls = if request.parallel_tool_calls { usize::MAX } else { 1 };
        let shown = open_thinking(&request, &dialect).unwrap_or(&text);
        let is_thinking = dialect.starts_thinking(shown);
        let opening = self.prompter.optional_thinking(&request).filter(|_| !is_thinking).map(Opening::new);
        let rules = self.rulebook.rules(&request, dialect.marker(), is_thinking || opening.is_some())?;
        let reader = Reader::new(shown, &dialect, rules.tools(), max_calls);
        if let Input::Infill { .. } = request.input {
            request.stop.extend(
                INFILL_ENDS
                    .into_iter()
                    .chain(self.prompter.infill_marks.into_iter().flatten())
                    .map(String::from),
            );
        }
        let prompt = Prompt {
            tokens: self.prompter.shown(&tokens),
            tiles,
            truncated: length.saturating_sub(tokens.len()),
            reader,
            ends: self.ends.clone(),
            opening,
            rules,
            cuts,
        };
        Ok((tokens, Answer::new(request, prompt, Arc::clone(&self.prompter.tokenizer), extent, sink)))
    }
}

/// The opening tag, if the request has begun the assistant's message with thinking that it has not closed.
fn open_thinking<'a>(request: &Request, dialect: &'a Dialect) -> Option<&'a String> {
    let Input::Chat(messages) = &request.input else { return None };
    let begun = messages.last().filter(|last| last.role == "assistant" && !dialect.is_harmony())?;
    let [open, close] = dialect.thinking.as_ref()?;
    (begun.content.trim_start().starts_with(open) && !begun.content.contains(close)).then_some(open)
}
