//! What a Modelfile's `TEMPLATE`, `RENDERER` and `PARSER` put in place of a model's own chat format.

use std::sync::Arc;

use super::renderers::Family;
use super::{Conversation, Dialect, GoTemplate, Writer};
use crate::conversation::Message;
use crate::error::{Error, Result};

/// The parser that finds neither thinking nor calls.
const PASSTHROUGH: &str = "passthrough";

/// A way to write a chat and to read its answer, to use in place of a model's own.
#[derive(Clone, Debug)]
pub struct Template {
    author: Author,
    parser: Option<Dialect>,
}

#[derive(Clone, Debug)]
enum Author {
    Go(Arc<str>, Arc<GoTemplate>),
    BuiltIn(&'static Family),
    /// The model's own template, for which this family stands in if that cannot describe tools.
    Own(Option<&'static Family>),
}

impl Template {
    /// Parses a template in Go's `text/template` language, and tries it on a short conversation.
    pub fn go(source: &str) -> Result<Self> {
        let parsed = GoTemplate::parse(source)?;
        let question = "Where is the harbour";
        let tried =
            parsed.render(Conversation { messages: &[Message::user(question)], tools: &[], think: None })?;
        if tried.contains("<no value>") && !tried.contains(question) {
            return Err(Error::Template(
                "it writes <no value> and leaves the user's message out; check the spelling of .Prompt or .Content".into(),
            ));
        }
        Ok(Self { author: Author::Go(source.into(), Arc::new(parsed)), parser: None })
    }

    /// The built-in format that a `RENDERER` names, such as `qwen3.5`.
    pub fn renderer(name: &str) -> Result<Self> {
        Ok(Self { author: Author::BuiltIn(Family::named(name, "RENDERER")?), parser: None })
    }

    /// Reads answers in the format that a `PARSER` names, such as `harmony`. Chats are written by the model's own
    /// template if that can describe tools, and otherwise in that format.
    pub fn parser(name: &str) -> Result<Self> {
        Self { author: Author::Own(parsed_family(name)?), parser: None }.with_parser(name)
    }

    /// Writes chats as before, and reads answers in the format that a `PARSER` names.
    pub fn with_parser(self, name: &str) -> Result<Self> {
        Ok(Self { parser: Some(parsed_family(name)?.map(Family::dialect).unwrap_or_default()), ..self })
    }

    pub(crate) fn has_parser(&self) -> bool {
        self.parser.is_some()
    }

    pub(crate) fn as_go(&self) -> Option<&GoTemplate> {
        if let Author::Go(_, parsed) = &self.author { Some(parsed) } else { None }
    }

    /// `own` is the model's template. It takes a Go template's place if only it can describe the request's tools.
    pub(crate) fn writer<'a>(&'a self, own: Option<Writer<'a>>, has_tools: bool) -> Writer<'a> {
        let own_has_tools = own.as_ref().is_some_and(|own| own.dialect.calls.is_some());
        let mut writer = match &self.author {
            Author::Go(_, given) if given.dialect.calls.is_some() || !has_tools || !own_has_tools => {
                Writer::go(given)
            }
            Author::BuiltIn(family) => Writer::built_in(family),
            Author::Own(Some(family)) if !own_has_tools => Writer::built_in(family),
            _ => own.unwrap_or_else(Writer::plain),
        };
        if let Some(parser) = &self.parser {
            writer.dialect = writer.dialect.read_as(parser.clone());
        }
        writer
    }
}

fn parsed_family(name: &str) -> Result<Option<&'static Family>> {
    (name != PASSTHROUGH).then(|| Family::named(name, "PARSER")).transpose()
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        let name = |family: &Option<&Family>| family.map(|family| family.name);
        self.parser == other.parser
            && match (&self.author, &other.author) {
                (Author::Go(one, _), Author::Go(other, _)) => one == other,
                (Author::BuiltIn(one), Author::BuiltIn(other)) => one.name == other.name,
                (Author::Own(one), Author::Own(other)) => name(one) == name(other),
                _ => false,
            }
    }
}
