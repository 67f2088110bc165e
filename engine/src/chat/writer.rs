//! Writes a conversation as a model's text, with either kind of template.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::dialect::{Dialect, MISTRAL_MARKER, PLAIN_MARKER};
use super::marks::Marks;
use super::{ChatTemplate, Conversation, GoTemplate, lost};
use crate::conversation::{Message, Tool, ToolCall};
use crate::error::{Error, Result};

/// A chat template in Go's `text/template` language, as in a Modelfile, to use in place of a model's own.
#[derive(Clone, Debug)]
pub struct Template {
    source: Arc<str>,
    pub(crate) parsed: Arc<GoTemplate>,
}

impl Template {
    /// Parses a template, and tries it on a short conversation.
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
        Ok(Self { source: source.into(), parsed: Arc::new(parsed) })
    }
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Writer<'a> {
    Go(&'a GoTemplate),
    Jinja(&'a ChatTemplate, &'a Dialect),
}

impl<'a> Writer<'a> {
    /// The writer for a model with no template. It gives the messages' text as it is.
    pub(crate) fn plain() -> Self {
        static PLAIN: LazyLock<GoTemplate> =
            LazyLock::new(|| GoTemplate::parse("{{ .Prompt }}").expect("the template is valid"));
        Self::Go(&PLAIN)
    }

    pub(crate) fn dialect(self) -> &'a Dialect {
        match self {
            Self::Go(template) => &template.dialect,
            Self::Jinja(_, dialect) => dialect,
        }
    }

    /// Every message reaches the model, or this fails.
    pub(crate) fn write(self, conversation: Conversation<'_>, marks: &Marks<'_>) -> Result<String> {
        let has_calls = conversation.messages.iter().any(|message| !message.tool_calls.is_empty());
        if self.dialect().calls.is_none() && (has_calls || !conversation.tools.is_empty()) {
            let messages = spelled_out(conversation, marks);
            return self.write(Conversation { messages: &messages, tools: &[], ..conversation }, marks);
        }
        let marker = self.dialect().calls.as_deref().unwrap_or(PLAIN_MARKER);
        lost::write_all(conversation, marker, marks, |conversation| self.render(conversation, marks))
    }

    fn render(self, conversation: Conversation<'_>, marks: &Marks<'_>) -> Result<String> {
        let (template, dialect) = match self {
            Self::Go(template) => return template.render_marked(conversation, marks),
            Self::Jinja(template, dialect) => (template, dialect),
        };
        let Conversation { messages, tools, think } = conversation;
        let (messages, begun) = match messages {
            [earlier @ .., last]
                if last.role == "assistant" && last.tool_calls.is_empty() && !earlier.is_empty() =>
            {
                (earlier, last.content.as_str())
            }
            _ => (messages, ""),
        };
        let short_ids = dialect.calls.as_deref() == Some(MISTRAL_MARKER);
        let mut variables = json!({
            "messages": messages.iter().map(|message| for_jinja(message, short_ids)).collect::<Value>(),
            "tools": (!tools.is_empty()).then(|| tools.iter().map(described).collect::<Value>()),
        });
        if let Some(think) = think {
            (variables["enable_thinking"], variables["thinking"]) =
                (think.is_on().into(), think.is_on().into());
            if let Some(level) = think.level() {
                variables["reasoning_effort"] = level.into();
            }
        }
        Ok(template.render_with(&variables, marks)? + begun)
    }
}

fn described(Tool { name, description, parameters, .. }: &Tool) -> Value {
    json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
}

fn invocation(call: &ToolCall) -> Value {
    json!({ "name": call.name, "arguments": call.arguments })
}

/// Templates test for the presence of a field, so an empty one is left out.
fn for_jinja(message: &Message, short_ids: bool) -> Value {
    // Mistral's templates refuse any id but nine letters and digits.
    let id = |id: &str| {
        let mut hasher = DefaultHasher::new();
        id.hash(&mut hasher);
        if short_ids && id.len() != 9 { format!("{:09x}", hasher.finish() >> 28) } else { id.into() }
    };
    let mut value = json!({ "role": message.role, "content": message.content });
    if !message.thinking.is_empty() {
        value["reasoning_content"] = message.thinking.as_str().into();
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
