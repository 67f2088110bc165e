//! Sets up a request's answer: the tokens that it continues, and how it is read and constrained.

use std::sync::{Arc, OnceLock};

use super::fit::fit;
use super::prompt::Prompter;
use crate::chat::{PLAIN_MARKER, Reader};
use crate::constrain::{Calls, Constraint, Lexicon, grammar};
use crate::conversation::ToolChoice;
use crate::error::{Error, Result};
use crate::generate::{Answer, Contract, Event, Extent, Input, Prompt, Request};

const INFILL_ENDS: [&str; 4] = ["<|fim_pad|>", "<|file_sep|>", "<|file_separator|>", "<file_sep>"];

pub(super) struct AnswerBuilder {
    prompter: Arc<Prompter>,
    /// The first request that is constrained builds it.
    lexicon: OnceLock<Result<Arc<Lexicon>>>,
    /// Rows of the embedding table.
    rows: usize,
}

impl AnswerBuilder {
    pub(super) fn new(prompter: Arc<Prompter>, rows: usize) -> Self {
        Self { prompter, lexicon: OnceLock::new(), rows }
    }

    /// The tokens to continue, and the answer that takes the model's predictions.
    pub(super) fn build(
        &self,
        mut request: Request,
        extent: Extent,
        sink: impl FnMut(Result<Event>) + Send + 'static,
    ) -> Result<(Vec<u32>, Answer)> {
        request.validate()?;
        let (text, whole) = self.prompter.whole(&request, extent.context)?;
        let biased = request.sampling.logit_bias.iter().map(|(id, _)| id);
        if let Some(id) = whole.iter().chain(biased).find(|&&id| id as usize >= self.rows) {
            return Err(Error::Invalid(format!(
                "the request has the token {id}, and the model has only {} tokens",
                self.rows
            )));
        }
        let length = whole.len();
        let (tokens, cuts) = fit(&self.prompter, &request, whole, extent.context)?;

        let marker = self.prompter.writer(&request).dialect().calls.clone().unwrap_or(PLAIN_MARKER.into());
        let tags = self.prompter.thinking_tags(&request).cloned();
        let max_calls = if request.parallel_tool_calls { usize::MAX } else { 1 };
        let reader = Reader::new(&text, tags, marker.clone(), request.offered_tools().into(), max_calls);
        let constraint = self.constraint(&request, &marker, reader.is_thinking())?;
        let has_strict_tools = constraint.is_none() && request.offered_tools().iter().any(|tool| tool.strict);
        if let Input::Infill { .. } = request.input {
            request.stop.extend(
                INFILL_ENDS
                    .into_iter()
                    .chain(self.prompter.infill_marks.into_iter().flatten())
                    .map(String::from),
            );
        }
        let prompt = Prompt {
            tokens: tokens.clone(),
            truncated: length.saturating_sub(tokens.len()),
            reader,
            constraint,
            contract: Contract::of(&request)?,
            lexicon: has_strict_tools.then(|| self.lexicon()).transpose()?,
            cuts,
        };
        Ok((tokens, Answer::new(request, prompt, Arc::clone(&self.prompter.tokenizer), extent, sink)))
    }

    fn constraint(
        &self,
        request: &Request,
        marker: &str,
        after_thinking: bool,
    ) -> Result<Option<Constraint>> {
        if !request.is_constrained() {
            return Ok(None);
        }
        let offered = request.offered_tools().iter();
        let (tools, several): (Vec<_>, _) = match &request.tool_choice {
            ToolChoice::Named(name) => (offered.filter(|tool| tool.name == *name).collect(), false),
            _ => (offered.collect(), request.parallel_tool_calls),
        };
        let calls = (!tools.is_empty()).then_some(Calls { tools, marker, several });
        let schema = request.schema.as_ref().filter(|_| !request.must_call());
        let grammar = grammar(schema, calls, after_thinking, &self.prompter.tokenizer)?;
        Constraint::new(&*self.lexicon()?, grammar).map(Some)
    }

    fn lexicon(&self) -> Result<Arc<Lexicon>> {
        self.lexicon.get_or_init(|| Lexicon::new(&self.prompter.tokenizer).map(Arc::new)).clone()
    }
}
