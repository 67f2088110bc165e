//! Turns a request into the tokens that the model sees, and the rules for what follows them.

use std::sync::{Arc, OnceLock};

use super::Features;
use super::fit::fit;
use crate::chat::{ChatTemplate, Conversation, Dialect, PLAIN_MARKER, Reader, Template, Writer};
use crate::constrain::{Calls, Constraint, Lexicon, grammar};
use crate::conversation::{Message, Think, ToolChoice};
use crate::error::{Error, Problem, Result};
use crate::format::{Checkpoint, Notices};
use crate::generate::{Answer, Contract, Event, Extent, Input, Prompt, Request};
use crate::tokenizer::{Tokenizer, Vocabulary};

/// Text up to this long is always tokenized, so that it can be shortened, or refused with its exact count.
const ALWAYS_COUNTED: usize = 4 << 20;
/// What code models put before a prefix, before a suffix, and before the text between them.
const INFILL_MARKS: [[&str; 3]; 4] = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
    ["▁<PRE>", "▁<SUF>", "▁<MID>"],
];
const INFILL_ENDS: [&str; 4] = ["<|fim_pad|>", "<|file_sep|>", "<|file_separator|>", "<file_sep>"];

pub(super) struct Prompter {
    pub tokenizer: Arc<Tokenizer>,
    pub notices: Notices,
    pub template: Option<ChatTemplate>,
    dialect: Dialect,
    infill_marks: Option<[&'static str; 3]>,
    lexicon: OnceLock<Result<Arc<Lexicon>>>,
    /// Rows of the embedding table.
    rows: usize,
}

impl Prompter {
    pub(super) fn new(checkpoint: &Checkpoint, rows: usize) -> Result<Self, Problem> {
        let mut vocabulary = Vocabulary::read(checkpoint)?;
        let source = vocabulary.template.take();
        let notices = std::mem::take(&mut vocabulary.notices);
        let tokenizer = Tokenizer::new(vocabulary)?;
        let is_token = |mark: &&str| tokenizer.encode(mark, true).len() == 1;
        Ok(Self {
            notices,
            template: source.as_deref().map(|source| ChatTemplate::new(source, tokenizer.markers())),
            dialect: Dialect::of_jinja(source.as_deref().unwrap_or_default()),
            infill_marks: INFILL_MARKS.into_iter().find(|marks| marks.iter().all(is_token)),
            lexicon: OnceLock::new(),
            tokenizer: Arc::new(tokenizer),
            rows,
        })
    }

    pub(super) fn features(&self, template: Option<&Template>) -> Features {
        let given = template.map(|template| &template.parsed.dialect);
        Features {
            tools: self.dialect.calls.is_some() || given.is_some_and(|given| given.calls.is_some()),
            thinking: given.unwrap_or(&self.dialect).thinking.is_some(),
            infill: self.infill_marks.is_some() || given.is_some_and(|given| given.infills),
        }
    }

    /// The request's own template, unless only the model's can describe the request's tools.
    fn writer<'a>(&'a self, request: &'a Request) -> Writer<'a> {
        let needs_own = |given: &Dialect| {
            !request.offered_tools().is_empty() && given.calls.is_none() && self.dialect.calls.is_some()
        };
        match (&request.template, &self.template) {
            (Some(given), _) if !needs_own(&given.parsed.dialect) => Writer::Go(&given.parsed),
            (_, Some(own)) => Writer::Jinja(own, &self.dialect),
            (_, None) => Writer::plain(),
        }
    }

    /// The tags of the thinking that is to be told from the answer. Some models think though they are asked not to.
    fn thinking_tags<'a>(&'a self, request: &'a Request) -> Option<&'a [String; 2]> {
        self.writer(request).dialect().thinking.as_ref().filter(|_| matches!(request.input, Input::Chat(_)))
    }

    pub(super) fn render(&self, request: &Request) -> Result<String> {
        match (&request.input, &request.template, self.infill_marks) {
            (Input::Chat(messages), ..) => self.write(request, messages),
            (Input::Text(text), ..) => Ok(text.clone()),
            (Input::Tokens(tokens), ..) => Ok(self.tokenizer.decode(tokens)),
            (Input::Infill { prefix, suffix }, Some(template), _) if template.parsed.dialect.infills => {
                template.parsed.render_infill(prefix, suffix)
            }
            (Input::Infill { prefix, suffix }, _, Some([first, second, third])) => {
                Ok([first, prefix, second, suffix, third].concat())
            }
            (Input::Infill { .. }, ..) => Err(Error::Invalid(
                "the model cannot fill in before a suffix: neither its template nor its vocabulary marks one"
                    .into(),
            )),
        }
    }

    fn write(&self, request: &Request, messages: &[Message]) -> Result<String> {
        if messages.is_empty() {
            return Err(Error::Invalid("the prompt is empty".into()));
        }
        let tags = self.thinking_tags(request).filter(|_| request.think.as_ref().is_none_or(Think::is_on));
        let think = request.think.as_ref().or(tags.map(|_| &Think::On));
        let mut text =
            self.writer(request).write(Conversation { messages, tools: request.offered_tools(), think })?;
        // A constraint starts where the thinking ends, so there must be some.
        if let Some([open, _]) =
            tags.filter(|[open, _]| request.is_constrained() && !text.trim_end().ends_with(open))
        {
            text.extend([open, "\n"]);
        }
        Ok(text)
    }

    /// The tokens to continue, and the answer that takes the model's predictions.
    pub(super) fn begin(
        &self,
        mut request: Request,
        extent: Extent,
        sink: impl FnMut(Result<Event>) + Send + 'static,
    ) -> Result<(Vec<u32>, Answer)> {
        request.validate()?;
        let (text, whole) = self.whole(&request, extent.context)?;
        let biased = request.sampling.logit_bias.iter().map(|(id, _)| id);
        if let Some(id) = whole.iter().chain(biased).find(|&&id| id as usize >= self.rows) {
            return Err(Error::Invalid(format!(
                "the request has the token {id}, and the model has only {} tokens",
                self.rows
            )));
        }
        let length = whole.len();
        let (tokens, cuts) = fit(self, &request, whole, extent.context)?;

        let marker = self.writer(&request).dialect().calls.clone().unwrap_or(PLAIN_MARKER.into());
        let tags = self.thinking_tags(&request).cloned();
        let max_calls = if request.parallel_tool_calls { usize::MAX } else { 1 };
        let reader = Reader::new(&text, tags, marker.clone(), request.offered_tools().into(), max_calls);
        let constraint = self.constraint(&request, &marker, reader.is_thinking())?;
        let has_strict_tools = constraint.is_none() && request.offered_tools().iter().any(|tool| tool.strict);
        if let Input::Infill { .. } = request.input {
            request.stop.extend(
                INFILL_ENDS.into_iter().chain(self.infill_marks.into_iter().flatten()).map(String::from),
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
        Ok((tokens, Answer::new(request, prompt, Arc::clone(&self.tokenizer), extent, sink)))
    }

    /// The request's text and its tokens, however many they are.
    pub(super) fn whole(&self, request: &Request, context: usize) -> Result<(String, Vec<u32>)> {
        if let Input::Tokens(tokens) = &request.input {
            return Ok((String::new(), [&request.history[..], tokens].concat()));
        }
        let text = self.render(request)?;
        if text.len() > ALWAYS_COUNTED && text.len() / self.tokenizer.longest_token().clamp(1, 16) > context {
            let bytes = text.len();
            return Err(Error::Invalid(format!(
                "the prompt has {bytes} bytes, far more than a context of {context} tokens holds"
            )));
        }
        let tokens = self.encode(&request.history, &text);
        Ok((text, tokens))
    }

    /// A model that expects a BOS gets exactly one, whether or not the text or its template has any.
    fn encode(&self, history: &[u32], text: &str) -> Vec<u32> {
        let bos = self.tokenizer.leading_token();
        let parts = [history, &self.tokenizer.encode(text, true)];
        let rest = parts.into_iter().flat_map(|part| part.iter().copied().skip_while(|&id| Some(id) == bos));
        bos.into_iter().chain(rest).collect()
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
        let grammar = grammar(schema, calls, after_thinking, &self.tokenizer)?;
        Constraint::new(&*self.lexicon()?, grammar).map(Some)
    }

    fn lexicon(&self) -> Result<Arc<Lexicon>> {
        self.lexicon.get_or_init(|| Lexicon::new(&self.tokenizer).map(Arc::new)).clone()
    }
}
