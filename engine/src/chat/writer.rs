//! Writes a conversation as a model's text, with any kind of template.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::conversation::{described, newest_answer};
use super::dialect::{Dialect, GEMMA_MARKER, HARMONY_ANSWER, MISTRAL_MARKER, MISTRAL_TAGS, PLAIN_MARKER};
use super::marks::Marks;
use super::renderers::Family;
use super::{ChatTemplate, Conversation, GoTemplate, lost, reshape};
use crate::conversation::{Message, Think, ToolCall};
use crate::error::Result;

pub(crate) struct Writer<'a> {
    author: Author<'a>,
    pub dialect: Dialect,
}

#[derive(Clone, Copy)]
enum Author<'a> {
    Go(&'a GoTemplate),
    Jinja(&'a ChatTemplate),
    BuiltIn(&'a Family),
}

impl<'a> Writer<'a> {
    pub(super) fn go(template: &'a GoTemplate) -> Self {
        Self { author: Author::Go(template), dialect: template.dialect.clone() }
    }

    pub(crate) fn jinja(template: &'a ChatTemplate, dialect: &Dialect) -> Self {
        Self { author: Author::Jinja(template), dialect: dialect.clone() }
    }

    pub(super) fn built_in(family: &'a Family) -> Self {
        Self { author: Author::BuiltIn(family), dialect: family.dialect() }
    }

    /// The writer for a model with no template. It gives the messages' text as it is.
    pub(crate) fn plain() -> Self {
        static PLAIN: LazyLock<GoTemplate> =
            LazyLock::new(|| GoTemplate::parse("{{ .Prompt }}").expect("the template is valid"));
        Self::go(&PLAIN)
    }

    /// Every message reaches the model, or this fails.
    pub(crate) fn write(&self, conversation: Conversation<'_>, marks: &Marks<'_>) -> Result<String> {
        let has_calls = conversation.messages.iter().any(|message| !message.tool_calls.is_empty());
        if self.dialect.calls.is_none() && (has_calls || !conversation.tools.is_empty()) {
            let messages = spelled_out(conversation, marks);
            return self.write(Conversation { messages: &messages, tools: &[], ..conversation }, marks);
        }
        let effort = self.dialect.is_harmony().then(|| harmony_effort(conversation.think));
        let reshaped = self.reshaped(conversation.messages);
        let conversation = Conversation {
            messages: reshaped.as_deref().unwrap_or(conversation.messages),
            think: effort.as_ref().or(conversation.think),
            ..conversation
        };
        lost::write_all(conversation, self.dialect.marker(), marks, |conversation| {
            self.render(conversation, marks)
        })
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
        let mut variables = json!({
            "messages": messages.iter().map(|message| for_jinja(message, short_ids, takes_blocks)).collect::<Value>(),
            "tools": (!tools.is_empty()).then(|| tools.iter().map(described).collect::<Value>()),
        });
        if let Some(think) = think {
            (variables["enable_thinking"], variables["thinking"]) =
                (think.is_on().into(), think.is_on().into());
            if let Some(level) = think.level() {
                variables["reasoning_effort"] = level.into();
            }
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
    if message.role == "tool" {
        value["name"] = message.tool_name.as_str().into();
        value["tool_call_id"] = id(&message.tool_call_id).into();
    }
    value
}

/// The conversation with its tools, calls and results as plain text, for a template that knows none.
fn spelled_out(Conversation { messages, tools, .. }: Conversation<'_>, marks: &Marks<'_>) -> Vec<Message> {
    let mut plain: Vec<Message> = Vec::new();
    for message in messages {
        let next = match message.role.as_str() {
            "tool" => lost::result_as_text(message, marks),
            _ => lost::calls_as_text(message, PLAIN_MARKER, marks),
        };
        match plain.last_mut() {
            Some(last) if last.role == next.role => last.content.extend(["\n", &next.content]),
            _ => plain.push(next),
        }
    }
    // Some templates refuse a system message, so the tools go into whichever message is first.
    if let Some(first) = plain.first_mut().filter(|_| !tools.is_empty()) {
        let listed: String = tools.iter().map(|tool| format!("{}\n", described(tool)["function"])).collect();
        let how = marks.on(&format!(
            "To call one, write:\n{PLAIN_MARKER}\n{{\"name\": NAME, \"arguments\": ARGUMENTS}}\n</tool_call>"
        ));
        first.content = format!("These functions are available:\n{listed}\n{how}\n\n{}", first.content);
    }
    plain
}
