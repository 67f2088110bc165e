//! Renders a request as the text and the tokens that the model sees.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Features;
use super::album::Album;
use super::sight::Sight;
use crate::arch::Vision;
use crate::chat::{
    ChatTemplate, Conversation, Dialect, ImageTags, Marks, Template, Writer, Written, harmless,
    harmless_value,
};
use crate::conversation::{Message, Think, Tool};
use crate::error::{Error, Problem, Result};
use crate::format::{Checkpoint, Notices};
use crate::generate::{Input, Request};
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

pub(super) struct Prompter {
    pub tokenizer: Arc<Tokenizer>,
    pub notices: Notices,
    pub template: Option<(ChatTemplate, Dialect)>,
    /// It takes that one's place when there are tools.
    tool_template: Option<(ChatTemplate, Dialect)>,
    named_tokens: BTreeMap<String, String>,
    pub infill_marks: Option<[&'static str; 3]>,
    /// Or why it sees no images.
    sight: Result<Sight, Problem>,
}

impl Prompter {
    pub(super) fn new(checkpoint: &Checkpoint, vision: Result<&Vision, &Problem>) -> Result<Self, Problem> {
        let mut vocabulary = Vocabulary::read(checkpoint)?;
        let sources = [vocabulary.template.take(), vocabulary.tool_template.take()];
        let named_tokens = std::mem::take(&mut vocabulary.named_tokens);
        let mut notices = std::mem::take(&mut vocabulary.notices);
        let tokenizer = Tokenizer::new(vocabulary)?;
        let is_token = |mark: &&str| tokenizer.encode(mark, true).len() == 1;
        let [template, tool_template] = sources.map(|source| {
            let template =
                ChatTemplate::new(source.as_ref()?, tokenizer.markers()).with_tokens(named_tokens.clone());
            Some((template, Dialect::of_jinja(&source?)))
        });
        let sight = vision.map_err(Problem::clone).and_then(|vision| Sight::new(vision, &tokenizer));
        let blindness = sight.as_ref().err().filter(|_| checkpoint.encoder.is_some());
        notices
            .warnings
            .extend(blindness.map(|problem| problem.clone().in_file("the model takes text only")));
        Ok(Self {
            sight,
            notices,
            template,
            tool_template,
            named_tokens,
            infill_marks: INFILL_MARKS.into_iter().find(|marks| marks.iter().all(is_token)),
            tokenizer: Arc::new(tokenizer),
        })
    }

    /// Writes every chat with this Jinja template.
    pub(super) fn replace_template(&mut self, source: &str) {
        let template =
            ChatTemplate::new(source, self.tokenizer.markers()).with_tokens(self.named_tokens.clone());
        (self.template, self.tool_template) = (Some((template, Dialect::of_jinja(source))), None);
    }

    pub(super) fn limit_images(&mut self, tokens: usize) {
        self.sight.iter_mut().for_each(|sight| sight.processor = sight.processor.limited_to(tokens));
    }

    pub(super) fn blindness(&self) -> Option<&Problem> {
        self.sight.as_ref().err()
    }

    /// None if the request has no images.
    pub(super) fn album(&self, request: &Request, context: usize) -> Result<Option<Album<'_>>> {
        let blind =
            |problem: &Problem| Error::Invalid(format!("this model does not support images: {problem}"));
        request
            .all_images()
            .next()
            .map(|_| Album::new(self.sight.as_ref().map_err(blind)?, request, context))
            .transpose()
    }

    /// With an id of the vocabulary for each that is an image's.
    pub(super) fn shown(&self, tokens: &[u32]) -> Vec<u32> {
        self.sight.as_ref().map_or_else(|_| tokens.into(), |sight| sight.shown(tokens))
    }

    pub(super) fn features(&self, template: Option<&Template>) -> Features {
        let dialect = self.writer(template, false).dialect;
        Features {
            tools: self.writer(template, true).dialect.calls.is_some(),
            thinking: dialect.thinks(),
            infill: self.infill_marks.is_some() || dialect.infills,
            vision: self.sight.is_ok(),
        }
    }

    fn writer<'a>(&'a self, given: Option<&'a Template>, has_tools: bool) -> Writer<'a> {
        let own = self.tool_template.as_ref().filter(|_| has_tools).or(self.template.as_ref());
        let own = own.map(|(template, dialect)| Writer::jinja(template, dialect));
        match given {
            Some(given) => given.writer(own, has_tools),
            None => own.unwrap_or_else(Writer::plain),
        }
    }

    fn writer_for<'a>(&'a self, request: &'a Request) -> Writer<'a> {
        self.writer(request.template.as_ref(), !request.offered_tools().is_empty())
    }

    pub(super) fn reads(&self, request: &Request, variable: &str) -> bool {
        matches!(request.input, Input::Chat(_)) && self.writer_for(request).reads(variable)
    }

    /// How the answer is read. It may have thinking whatever was asked, since some models think all the same.
    pub(super) fn dialect(&self, request: &Request) -> Dialect {
        let dialect = self.writer_for(request).dialect;
        match request.input {
            Input::Chat(_) if request.template.as_ref().is_some_and(Template::has_parser) => dialect,
            Input::Chat(_) => dialect.or_usual_tags(),
            _ => dialect.unframed(),
        }
    }

    /// The tags of the thinking that the model may choose to do before a constrained answer.
    pub(super) fn optional_thinking(&self, request: &Request) -> Option<[String; 2]> {
        let is_allowed =
            matches!(request.input, Input::Chat(_)) && request.think.as_ref().is_none_or(Think::is_on);
        self.writer_for(request).dialect.thinking.filter(|_| is_allowed && request.is_constrained())
    }

    fn render(&self, request: &Request, tags: Option<&ImageTags>) -> Result<Written> {
        let tools = request.offered_tools();
        match &request.input {
            Input::Text(text) => Ok(Written::raw(text.clone())),
            Input::Tokens(tokens) => Ok(Written::raw(self.tokenizer.decode(tokens))),
            Input::Chat(messages) => {
                let render = |marks: &Marks<'_>| {
                    self.write(request, (messages, tags), tools, &request.template_variables, marks)
                };
                let text = render(&Marks::default())?;
                if is_bare(&text, messages) {
                    return Ok(Written::raw(text));
                }
                Written::by_template(text, &self.tokenizer, render, |marks| {
                    let (messages, tools) = harmless(messages, tools, &self.tokenizer);
                    let variables = request.template_variables.iter();
                    let variables =
                        variables.map(|(name, value)| (name.clone(), harmless_value(value))).collect();
                    // A template may refuse any value of a variable but those that it knows.
                    let write = |variables: &Map<String, Value>| {
                        self.write(request, (&messages, None), &tools, variables, marks)
                    };
                    write(&variables).or_else(|_| write(&Map::new()))
                })
            }
            Input::Infill { prefix, suffix } => {
                let render = |marks: &Marks<'_>| self.infill(request, prefix, suffix, marks);
                let text = render(&Marks::default())?;
                Written::by_template(text, &self.tokenizer, render, |marks| {
                    self.infill(request, "x", "x", marks)
                })
            }
        }
    }

    fn infill(&self, request: &Request, prefix: &str, suffix: &str, marks: &Marks<'_>) -> Result<String> {
        match (request.template.as_ref().and_then(Template::as_go), self.infill_marks) {
            (Some(template), _) if template.dialect.infills => template.render_infill(prefix, suffix, marks),
            (_, Some(own)) => {
                let [first, second, third] = own.map(|own| marks.on(own));
                Ok([&first, prefix, &second, suffix, &third].concat())
            }
            _ => Err(Error::Invalid(
                "the model cannot fill in before a suffix: neither its template nor its vocabulary marks one"
                    .into(),
            )),
        }
    }

    fn write(
        &self,
        request: &Request,
        (messages, image_tags): (&[Message], Option<&ImageTags>),
        tools: &[Tool],
        variables: &Map<String, Value>,
        marks: &Marks<'_>,
    ) -> Result<String> {
        if messages.is_empty() {
            return Err(Error::Invalid("the prompt is empty".into()));
        }
        let mut writer = self.writer_for(request);
        (writer.variables, writer.image_tags) = (Some(variables), image_tags);
        let thinks = writer.dialect.thinks() && request.think.as_ref().is_none_or(Think::is_on);
        let think = request.think.as_ref().or(thinks.then_some(&Think::On));
        let mut text = writer.write(Conversation { messages, tools, think }, marks)?;
        if request.is_constrained() {
            text += &marks.on(writer.dialect.before_constraint(&text));
        }
        Ok(text)
    }

    /// The request's text and its tokens, however many they are.
    pub(super) fn whole(
        &self,
        request: &Request,
        album: Option<&Album<'_>>,
        context: usize,
    ) -> Result<(String, Vec<u32>)> {
        // The model would answer about an image that it no longer sees.
        if self.sight.as_ref().is_ok_and(|sight| request.history.contains(&sight.stand_in)) {
            return Err(Error::Invalid(
                "the earlier tokens (context) had an image, which tokens cannot carry; send the conversation as a chat"
                    .into(),
            ));
        }
        if let Input::Tokens(tokens) = &request.input {
            return Ok((String::new(), [&request.history[..], tokens].concat()));
        }
        // Rendering copies the input several times, so that is judged first.
        self.require_countable(request.input_bytes(), context)?;
        let tagged = album.map(|album| album.tagged(request));
        let written = self.render(tagged.as_ref().unwrap_or(request), album.map(|album| &album.tags))?;
        self.require_countable(written.text.len(), context)?;
        let (text, tokens) = match album {
            Some(album) => album.expand(request, &written, &self.tokenizer)?,
            None => {
                let tokens = written.tokens(&self.tokenizer);
                (written.text, tokens)
            }
        };
        Ok((text, self.after_history(&request.history, &tokens)))
    }

    fn require_countable(&self, bytes: usize, context: usize) -> Result<()> {
        if bytes > ALWAYS_COUNTED && bytes / self.tokenizer.longest_token().clamp(1, 16) > context {
            return Err(Error::Invalid(format!(
                "the prompt has {bytes} bytes, far more than a context of {context} tokens holds"
            )));
        }
        Ok(())
    }

    /// A model that expects a BOS gets exactly one, whether or not the text or its template has any.
    fn after_history(&self, history: &[u32], tokens: &[u32]) -> Vec<u32> {
        let bos = self.tokenizer.leading_token();
        let parts = [history, tokens];
        let rest = parts.into_iter().flat_map(|part| part.iter().copied().skip_while(|&id| Some(id) == bos));
        bos.into_iter().chain(rest).collect()
    }
}

/// Whether the template put nothing around the messages, as `{{ .Prompt }}` does. Editors send their own marks that way.
fn is_bare(text: &str, messages: &[Message]) -> bool {
    let said = messages.iter().flat_map(|message| message.content.chars());
    let is_shown = |letter: &char| !letter.is_whitespace();
    text.chars().filter(is_shown).eq(said.filter(is_shown))
}
