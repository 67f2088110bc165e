//! Writes a conversation as a model's text, with any kind of template.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::conversation::{described, newest_answer};
use super::dialect::{Dialect, GEMMA_MARKER, HARMONY_ANSWER, MISTRAL_MARKER, MISTRAL_TAGS, PLAIN_MARKER};
use super::marks::Marks;
use super::renderers::Family;
use super::simplify::Simplifier;
use super::spelled::Speller;
use super::{ChatTemplate, Conversation, GoTemplate, ImageTags, reshape};
use crate::conversation::{Message, Think, ToolCall};
use crate::error::Result;

pub(crate) struct Writer<'a> {
    author: Author<'a>,
    pub dialect: Dialect,
    /// A request's own, for a Jinja template.
    pub variables: Option<&'a Map<String, Value>>,
    /// Of the images in its messages, if there are any.
    pub image_tags: Option<&'a ImageTags>,
}

#[derive(Clone, Copy)]
enum Author<'a> {
    Go(&'a GoTemplate),
    Jinja(&'a ChatTemplate),
    BuiltIn(&'a Family),
}

impl<'a> Writer<'a> {
    pub(super) fn go(template: &'a GoTemplate) -> Self {
        Self {
            author: Author::Go(template),
            dialect: template.dialect.clone(),
            variables: None,
            image_tags: None,
        }
    }

    pub(crate) fn jinja(template: &'a ChatTemplate, dialect: &Dialect) -> Self {
        Self { author: Author::Jinja(template), dialect: dialect.clone(), variables: None, image_tags: None }
    }

    pub(super) fn built_in(family: &'a Family) -> Self {
        Self { author: Author::BuiltIn(family), dialect: family.dialect(), variables: None, image_tags: None }
    }

    /// The writer for a model with no template. It gives the messages' text as it is.
    pub(crate) fn plain() -> Self {
        static PLAIN: LazyLock<GoTemplate> = LazyLock::new(GoTemplate::plain);
        Self::go(&PLAIN)
    }

    pub(crate) fn reads(&self, variable: &str) -> bool {
        matches!(self.author, Author::Jinja(template) if template.mentions(variable))
    }

    /// Every message reaches the model, or this fails.
    pub(crate) fn write(&self, conversation: Conversation<'_>, marks: &Marks<'_>) -> Result<String> {
        let keeps_order = !conversation.tools.is_empty();
        let has_calls = conversation.messages.iter().any(|message| !message.tool_calls.is_empty());
        let spelled = (self.dialect.calls.is_none() && (has_calls || keeps_order)).then(|| {
            let speller = Speller { marker: PLAIN_MARKER, marks };
            speller.with_tools(speller.all_calls(conversation.messages), conversation.tools)
        });
        let conversation = spelled.as_ref().map_or(conversation, |messages| Conversation {
            messages,
            tools: &[],
            ..conversation
        });
        let effort = self.dialect.is_harmony().then(|| harmony_effort(conversation.think));
        let reshaped = self.reshaped(conversation.messages);
        let conversation = Conversation {
            messages: reshaped.as_deref().unwrap_or(conversation.messages),
            think: effort.as_ref().or(conversation.think),
            ..conversation
        };
        let render = |conversation: Conversation<'_>| self.render(conversation, marks);
        Simplifier { render, speller: Speller { marker: self.dialect.marker(), marks }, keeps_order }
            .write(conversation)
    }

    /// The messages in the shape that the family's format has, if that is another.
    fn reshaped(&self, messages: &[Message]) -> Option<Vec<Message>> {
        match self.author {
            Author::Go(_) => None,
            _ if self.dialect.is_harmony() => {
                Some(reshape::one_call_each(&reshape::words_as_thinking(messages, 0)))
            }
            // Gemma 4's template ends the turn after such words, and opens none for what is still to come.
            Author::Jinja(_) if self.dialect.marker() == GEMMA_MARKER => {
                Some(reshape::words_as_thinking(messages, newest_answer(messages)))
            }
            _ => None,
        }
    }

    fn render(&self, conversation: Conversation<'_>, marks: &Marks<'_>) -> Result<String> {
        match self.author {
            Author::Go(template) => template.render_marked(conversation, marks),
            Author::Jinja(template) => self.carry_on(conversation, marks, |conversation| {
                template.render_with(&self.variables(template, conversation), marks)
            }),
            Author::BuiltIn(family) => {
                self.carry_on(conversation, marks, |conversation| Ok(family.render(conversation, marks)))
            }
        }
    }

    /// `render` always opens a new answer. If the last message has begun that, its words go where an answer's belong.
    fn carry_on(
        &self,
        conversation: Conversation<'_>,
        marks: &Marks<'_>,
        render: impl Fn(Conversation<'_>) -> Result<String>,
    ) -> Result<String> {
        let (messages, begun) = match conversation.messages {
            [earlier @ .., last]
                if last.role == "assistant" && last.tool_calls.is_empty() && !earlier.is_empty() =>
            {
                (earlier, last.content.as_str())
            }
            messages => (messages, ""),
        };
        let mut text = render(Conversation { messages, ..conversation })?;
        match &self.dialect.thinking {
            _ if begun.is_empty() => {}
            _ if self.dialect.is_harmony() => text += &marks.on(HARMONY_ANSWER),
            // Words with tags of their own are left to place themselves.
            Some(tags)
                if self.dialect.starts_thinking(&text) && !tags.iter().any(|tag| begun.contains(tag)) =>
            {
                text = render(Conversation { messages, think: Some(&Think::Off), ..conversation })?;
                if self.dialect.starts_thinking(&text) {
                    text += &marks.on(&format!("\n{}\n\n", tags[1]));
                }
            }
            _ => {}
        }
        Ok(text + begun)
    }

    fn variables(
        &self,
        template: &ChatTemplate,
        Conversation { messages, tools, think }: Conversation<'_>,
    ) -> Value {
        let short_ids = self.dialect.calls.as_deref() == Some(MISTRAL_MARKER);
        // Mistral's templates take thinking as a block of the content.
        let takes_blocks = template.mentions(MISTRAL_TAGS[0]) && template.mentions("['thinking']");
        let takes_images = template.mentions("'image'") || template.mentions("\"image\"");
        // SmolVLM's first template knows only lists, and would write nothing of plain text.
        let needs_parts = takes_images && !template.mentions(" string");
        // Mistral's put an image before a text that it follows.
        let sorts_parts = template.mentions("sort(attribute='type')");
        let given = |message: &Message| {
            let mut value = for_jinja(message, short_ids, takes_blocks);
            let shows = |tags: &&ImageTags| {
                takes_images && message.role == "user" && tags.find(&message.content).next().is_some()
            };
            match self.image_tags.filter(shows) {
                Some(tags) => value["content"] = tags.as_parts(&message.content, sorts_parts).into(),
                None if needs_parts => {
                    value["content"] = json!([{ "type": "text", "text": message.content }])
                }
                None => {}
            }
            value
        };
        let mut variables = json!({
            "messages": messages.iter().map(given).collect::<Value>(),
            "tools": (!tools.is_empty()).then(|| tools.iter().map(described).collect::<Value>()),
            "documents": null,
        });
        if let Some(think) = think {
            (variables["enable_thinking"], variables["thinking"]) =
                (think.is_on().into(), think.is_on().into());
            if let Some(level) = think.level() {
                variables["reasoning_effort"] = level.into();
            }
        }
        for (name, value) in self.variables.into_iter().flatten() {
            variables[name] = value.clone();
        }
        variables
    }
}

/// gpt-oss always thinks, and knows three efforts.
fn harmony_effort(think: Option<&Think>) -> Think {
    Think::Level(String::from(match think.unwrap_or(&Think::On).level() {
        None => "low",
        Some("max") => "high",
        Some(level) => level,
    }))
}

fn invocation(call: &ToolCall) -> Value {
    json!({ "name": call.name, "arguments": call.arguments })
}

/// Templates test for the presence of a field, so an empty one is left out.
fn for_jinja(message: &Message, short_ids: bool, takes_blocks: bool) -> Value {
    // Mistral's templates refuse any id but nine letters and digits.
    let id = |id: &str| {
        let mut hasher = DefaultHasher::new();
        id.hash(&mut hasher);
        if short_ids && id.len() != 9 { format!("{:09x}", hasher.finish() >> 28) } else { id.into() }
    };
    let mut value = json!({ "role": message.role, "content": message.content });
    if !message.thinking.is_empty() {
        value["reasoning_content"] = message.thinking.as_str().into();
        value["thinking"] = message.thinking.as_str().into();
        if takes_blocks && message.role == "assistant" {
            value["content"] = json!([
                { "type": "thinking", "thinking": message.thinking },
                { "type": "text", "text": message.content },
            ]);
        }
    }
    if !message.tool_calls.is_empty() {
        let call =
            |call: &ToolCall| json!({ "id": id(&call.id), "type": "function", "function": invocation(call) });
        value["tool_calls"] = message.tool_calls.iter().map(call).collect();
    }
    if message.role == "tool" || !message.tool_name.is_empty() {
        value["name"] = message.tool_name.as_str().into();
    }
    if message.role == "tool" {
        value["tool_call_id"] = id(&message.tool_call_id).into();
    }
    value
}
