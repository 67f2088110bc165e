//! Reads gpt-oss's harmony format, in which an answer is a run of messages and each one's header says what it holds.

use std::sync::Arc;

use super::calls::{Ending, whole_call};
use super::dialect::{HARMONY_START, HARMONY_TAGS};
use super::sorted::{Sorted, until};
use crate::conversation::Tool;

const CHANNEL: &str = "<|channel|>";
const MESSAGE: &str = "<|message|>";
const END: &str = "<|end|>";
const RECIPIENT: &str = "to=";
/// What lies between one message's text and the rest of the next one's header.
const NEXT: &str = HARMONY_TAGS[1];
const TOKENS: [&str; 5] = ["<|start|>", CHANNEL, "<|constrain|>", MESSAGE, END];
const MAX_HEADER_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Header,
    Thinking,
    Content,
    /// The header is still held, in case the arguments are none. They start at `start`, and go on to `seen` at least.
    Call {
        tool: usize,
        start: usize,
        seen: usize,
    },
    /// What began as a call was not one, so all is text from there on.
    Broken,
}

pub(super) struct Harmony {
    part: Part,
    held: String,
    tools: Arc<[Tool]>,
}

impl Harmony {
    /// The prompt may have begun a message, which the answer carries on.
    pub(super) fn new(prompt: &str, tools: Arc<[Tool]>) -> Self {
        let begun = prompt.rsplit_once(HARMONY_START).and_then(|(_, rest)| rest.split_once(MESSAGE));
        let part = match begun {
            Some((_, text)) if text.contains(END) => Part::Header,
            Some((header, _)) => channel(header),
            None => Part::Header,
        };
        Self { part, held: String::new(), tools }
    }

    pub(super) fn is_thinking(&self) -> bool {
        self.part == Part::Thinking
    }

    /// The tool whose call is being written, and all that has come of its arguments.
    pub(super) fn begun_call(&self) -> Option<(&Tool, &str)> {
        let Part::Call { tool, start, .. } = self.part else { return None };
        Some((&self.tools[tool], &self.held[start..]))
    }

    pub(super) fn needs(piece: &str) -> bool {
        TOKENS.contains(&piece)
    }

    pub(super) fn begin_afresh(&mut self) {
        (self.part, self.held) = (Part::Header, String::new());
    }

    pub(super) fn push(&mut self, text: &str, ending: Ending) -> Sorted {
        self.held += text;
        let mut sorted = Sorted::default();
        loop {
            let next = match self.part {
                Part::Header => self.read_header(ending),
                Part::Thinking => self.read_text(ending, &mut sorted.thinking),
                Part::Content => self.read_text(ending, &mut sorted.content),
                Part::Call { tool, start, seen } => match text_end(&self.held[seen..], ending) {
                    (length, false) if ending == Ending::Open => {
                        self.part = Part::Call { tool, start, seen: seen + length };
                        None
                    }
                    (_, false) if ending == Ending::Cut => Some(Part::Broken),
                    (length, _) => Some(self.read_call(tool, start, seen + length, &mut sorted)),
                },
                Part::Broken => {
                    sorted.content += &std::mem::take(&mut self.held);
                    None
                }
            };
            let Some(next) = next else { return sorted };
            self.part = next;
        }
    }

    /// Each of these gives the part that follows, unless more must come first.
    fn read_header(&mut self, ending: Ending) -> Option<Part> {
        let begun = self.held.trim_start();
        let starts = [CHANNEL, MESSAGE, RECIPIENT];
        let may_go_on = ending == Ending::Open && self.held.len() < MAX_HEADER_BYTES + MESSAGE.len();
        if !starts.iter().any(|start| begun.starts_with(start)) {
            let may_be_header = may_go_on && starts.iter().any(|start| start.starts_with(begun));
            return (!may_be_header && !self.held.is_empty()).then_some(Part::Content);
        }
        let Some(length) = self.held.find(MESSAGE).filter(|length| *length <= MAX_HEADER_BYTES) else {
            // A header that was cut off says nothing, unless it had begun a call.
            let is_cut =
                ending == Ending::Cut && self.held.len() < MAX_HEADER_BYTES && !self.held.contains(RECIPIENT);
            return (!may_go_on && !is_cut).then_some(Part::Content);
        };
        let (header, start) = (&self.held[..length], length + MESSAGE.len());
        match header.split_once(RECIPIENT).filter(|(_, to)| !is_named(to, "assistant")) {
            Some((_, to)) => {
                let to = to.strip_prefix("functions.").unwrap_or(to);
                let named = self.tools.iter().enumerate().filter(|(_, tool)| is_named(to, &tool.name));
                let tool = named.max_by_key(|(_, tool)| tool.name.len());
                Some(tool.map_or(Part::Broken, |(tool, _)| Part::Call { tool, start, seen: start }))
            }
            None => {
                let part = channel(header);
                self.held.drain(..start);
                Some(part)
            }
        }
    }

    fn read_text(&mut self, ending: Ending, text: &mut String) -> Option<Part> {
        let (length, has_next) = text_end(&self.held, ending);
        text.extend(self.held.drain(..length));
        has_next.then(|| self.end_message(0))
    }

    fn read_call(&mut self, tool: usize, start: usize, end: usize, sorted: &mut Sorted) -> Part {
        let Some(call) = whole_call(&self.tools[tool].name, &self.held[start..end]) else {
            return Part::Broken;
        };
        sorted.calls.push(call);
        self.end_message(end)
    }

    fn end_message(&mut self, end: usize) -> Part {
        self.held.drain(..self.held.len().min(end + NEXT.len()));
        Part::Header
    }
}

fn channel(header: &str) -> Part {
    let is_analysis = header.split(CHANNEL).skip(1).any(|name| name.starts_with("analysis"));
    if is_analysis { Part::Thinking } else { Part::Content }
}

/// Whether `text` has `name` first, and then the end of a header or another of its fields.
fn is_named(text: &str, name: &str) -> bool {
    text.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\n', '<']))
}

/// How much of `text` is certain to be the message's own, and whether another message follows. An `<|end|>` that
/// anything else follows is only being quoted.
fn text_end(text: &str, ending: Ending) -> (usize, bool) {
    match until(text, NEXT, false) {
        (length, false) if ending != Ending::Open && !text[length..].starts_with(END) => (text.len(), false),
        found => found,
    }
}
