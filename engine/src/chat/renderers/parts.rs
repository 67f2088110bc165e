//! The parts of a conversation and of a schema that every format asks for.

use serde_json::Value;

use crate::conversation::Message;

/// The instructions that open a conversation, and the rest of it.
pub(super) fn instructions(messages: &[Message]) -> (Option<&str>, &[Message]) {
    match messages {
        [first, rest @ ..] if first.is_system() => (Some(&first.content), rest),
        _ => (None, messages),
    }
}

/// No family here but gpt-oss tells a developer from the system.
pub(super) fn role(message: &Message) -> &str {
    if message.is_system() { "system" } else { &message.role }
}

/// An answer's thinking and its words. Some clients send both back as the content, with the tags.
pub(super) fn thought_and_words<'a>(message: &'a Message, [open, close]: [&str; 2]) -> (&'a str, &'a str) {
    match message.content.split_once(close).filter(|_| message.thinking.is_empty()) {
        Some((thought, words)) => {
            let thought = thought.split_once(open).map_or(thought, |(_, inner)| inner);
            (thought.trim_matches('\n'), words.trim_start_matches('\n'))
        }
        None => (&message.thinking, &message.content),
    }
}

/// An object's fields. Any other value has none.
pub(super) fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A schema's `type`, as Python prints a name or a list of them.
pub(super) fn type_name(kind: &Value) -> String {
    let name = |kind: &Value| kind.as_str().unwrap_or_default().to_string();
    match kind.as_array() {
        Some(kinds) => {
            format!(
                "[{}]",
                kinds.iter().map(|kind| format!("'{}'", name(kind))).collect::<Vec<_>>().join(", ")
            )
        }
        None => name(kind),
    }
}
