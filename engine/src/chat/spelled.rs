//! Tools, calls and results as plain text, for a template that would not show them.

use super::calls::{self, Punctuation};
use super::conversation::described;
use super::marks::Marks;
use crate::conversation::{Message, Tool};

#[derive(Clone, Copy)]
pub(super) struct Speller<'a> {
    /// What calls begin with.
    pub marker: &'a str,
    pub marks: &'a Marks<'a>,
}

/// Protocols and model families have several names for a tool's result.
pub(super) fn is_result(message: &Message) -> bool {
    ["tool", "function", "ipython"].contains(&message.role.as_str())
}

impl Speller<'_> {
    pub(super) fn message(self, message: &Message) -> Message {
        let Self { marker, marks } = self;
        if is_result(message) {
            return Message::user(
                marks.on("<tool_response>\n") + &message.content + &marks.on("\n</tool_response>"),
            );
        }
        let calls =
            (!message.tool_calls.is_empty()).then(|| calls::written(&message.tool_calls, marker, marks));
        let said = Some(message.content.clone()).filter(|content| !content.is_empty());
        Message::new(&message.role, said.into_iter().chain(calls).collect::<Vec<_>>().join("\n"))
    }

    pub(super) fn all_calls(self, messages: &[Message]) -> Vec<Message> {
        let mut plain: Vec<Message> = Vec::new();
        for next in messages.iter().map(|message| self.message(message)) {
            match plain.last_mut() {
                Some(last) if last.role == next.role => last.content.extend(["\n", &next.content]),
                _ => plain.push(next),
            }
        }
        plain
    }

    /// Some templates refuse a system message, so the tools go into whichever message is first.
    pub(super) fn with_tools(self, mut messages: Vec<Message>, tools: &[Tool]) -> Vec<Message> {
        if let Some(first) = messages.first_mut().filter(|_| !tools.is_empty()) {
            let listed: String =
                tools.iter().map(|tool| format!("{}\n", described(tool)["function"])).collect();
            let Punctuation { list: [open, _, close], arguments: [before, after], has_headers, .. } =
                Punctuation::of(self.marker);
            let name = if has_headers { "NAME" } else { "{\"name\": NAME" };
            let how =
                self.marks.on(&format!("To call one, write:\n{open}{name}{before}ARGUMENTS{after}{close}"));
            first.content = format!("These functions are available:\n{listed}\n{how}\n\n{}", first.content);
        }
        messages
    }
}
