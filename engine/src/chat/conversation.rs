//! The input of a template.

use serde_json::{Value, json};

use crate::conversation::{Message, Think, Tool};

#[derive(Clone, Copy)]
pub(crate) struct Conversation<'a> {
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
    pub think: Option<&'a Think>,
}

/// A tool as OpenAI's protocol has it, which is what models were shown.
pub(super) fn described(Tool { name, description, parameters, .. }: &Tool) -> Value {
    json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
}

/// Where the calls and results start that follow the user's last message. Most families show only their thinking.
pub(super) fn newest_answer(messages: &[Message]) -> usize {
    messages.iter().rposition(|message| message.role == "user").map_or(0, |at| at + 1)
}
