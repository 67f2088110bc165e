//! Tool calls as text. This file reads them from what follows a model's marker for them.
//!
//! Nothing is completed, repaired or guessed at. From the first thing that begins as a call and is not one,
//! all is text: what follows might lie inside its arguments, or count on its having run.

mod gemma;
mod json;
mod keyed;
mod literal;
mod outcome;
mod python;
mod tagged;
mod types;
mod write;

use std::sync::Arc;

pub(crate) use outcome::Ending;
use outcome::{Invocation, Miss, Read};
pub(super) use types::is_text;
pub(crate) use write::Punctuation;
pub(super) use write::written;

use super::dialect::{GEMMA_MARKER, LFM_MARKER, PLAIN_MARKER};
use crate::conversation::{Tool, ToolCall};

const DEEPSEEK_SEPARATOR: &str = "<｜tool▁sep｜>";
const FENCE: &str = "```";
/// What the families put before a call, besides their marker.
const OPENERS: [&str; 5] = ["<tool_call>", "<｜tool▁call▁begin｜>", "<|python_tag|>", "```json", "["];
const CLOSERS: [&str; 8] = [
    "</tool_call>",
    gemma::CALL_END,
    python::CALLS_END,
    "<｜tool▁call▁end｜>",
    "<｜tool▁calls▁end｜>",
    "]",
    ",",
    ";",
];
const MAX_NAME_BYTES: usize = 512;

pub(super) enum Found {
    /// This many bytes held these calls.
    Calls(usize, Vec<ToolCall>),
    /// Words follow the last call from this byte on, and more calls may follow them.
    Words(usize),
    /// All is text from this byte on.
    Broken(usize),
    /// More must come first. If it awaits any marks, only one of them can settle it.
    Unsettled { awaited: &'static [&'static str] },
}

/// The ways to write a call.
#[derive(Clone, Copy)]
pub(super) enum Notation {
    Json,
    Tagged,
    Gemma,
    Python,
    Keyed,
    /// A name, and then its arguments in JSON.
    Named,
}

/// How one model writes its calls, and the tools that it was given.
pub(super) struct CallSyntax {
    pub marker: String,
    closers: Vec<String>,
    pub tools: Arc<[Tool]>,
}

impl CallSyntax {
    pub(super) fn new(marker: String, tools: Arc<[Tool]>) -> Self {
        let mut closers = Vec::from(CLOSERS.map(String::from));
        closers.extend(marker.strip_prefix("<|").map(|name| format!("<|/{name}")));
        closers.extend(marker.strip_prefix('<').map(|name| format!("</{name}")));
        closers.extend((marker.contains(FENCE) || marker.contains("tool▁call")).then(|| FENCE.into()));
        Self { marker, closers, tools }
    }

    /// A bracket marks calls only at the start, since any text may hold one.
    pub(super) fn is_bare(&self) -> bool {
        ["{", "["].contains(&self.marker.as_str())
    }

    fn openers(&self) -> impl Iterator<Item = &str> + Clone {
        Some(self.marker.as_str()).filter(|marker| *marker != "{").into_iter().chain(OPENERS)
    }

    /// `text` less what closes the call before it, and then less what opens the next.
    fn unwrap<'a>(&self, text: &'a str) -> [&'a str; 2] {
        // The marker may itself begin with a closer.
        let is_marked = text.trim_start().starts_with(&self.marker);
        let closed = if is_marked { text } else { skip(text, self.closers.iter().map(String::as_str)) };
        [closed, skip(closed, self.openers()).trim_start()]
    }

    fn is_marked(&self, [closed, body]: [&str; 2]) -> bool {
        !self.is_bare() && closed[..closed.len() - body.len()].contains(&self.marker)
    }

    /// How the call that `text` starts with is written, if that is one.
    pub(super) fn notation(&self, text: &str) -> Option<Notation> {
        let [closed, body] = self.unwrap(text);
        let is_marked = self.is_marked([closed, body]);
        let head = &body[..body.floor_char_boundary(MAX_NAME_BYTES)];
        Some(match self.marker.as_str() {
            _ if body.starts_with('{') => Notation::Json,
            _ if body.starts_with(tagged::FUNCTION) => Notation::Tagged,
            GEMMA_MARKER if is_marked => Notation::Gemma,
            LFM_MARKER if is_marked => Notation::Python,
            PLAIN_MARKER if is_marked && keyed::begins(head) => Notation::Keyed,
            _ if is_marked || closed.trim_start().starts_with(OPENERS[1]) => Notation::Named,
            _ => return None,
        })
    }

    /// `text` starts with the marker, or else where a call ended.
    pub(super) fn next(&self, text: &str, ending: Ending) -> Found {
        let [closed, body] = self.unwrap(text);
        let start = text.len() - closed.len();
        let is_closing = self.closers.iter().any(|closer| closer.starts_with(closed.trim_start()));
        let is_opening = |rest: &str| {
            let mut marks = self.openers().chain([tagged::FUNCTION]);
            marks.any(|mark| mark.len() > rest.len() && mark.starts_with(rest))
        };
        let is_marked = self.is_marked([closed, body]);
        let read = match self.notation(text) {
            _ if is_closing && ending != Ending::Open && !is_marked => return Found::Words(text.len()),
            _ if is_closing || is_opening(closed.trim_start()) || is_opening(body) => Err(Miss::Undecided),
            Some(Notation::Json) => json::calls(body, &self.tools, self.is_bare(), ending),
            Some(Notation::Tagged) => tagged::call(body, &self.tools, ending),
            Some(Notation::Gemma) => gemma::call(body, ending),
            Some(Notation::Python) => python::calls(body, ending),
            Some(Notation::Keyed) => keyed::call(body, &self.tools, ending),
            Some(Notation::Named) => named(body, ending),
            None if self.is_bare() => Err(Miss::Broken),
            None => return Found::Words(start),
        };
        let is_known = |(name, _): &Invocation| self.tools.iter().any(|tool| tool.name == *name);
        match read {
            Ok((calls, rest)) if calls.iter().all(is_known) => {
                Found::Calls(text.len() - rest.len(), calls.into_iter().map(identified).collect())
            }
            Err(Miss::Unclosed) if ending == Ending::Open => Found::Unsettled { awaited: &["}", ">"] },
            Err(Miss::Undecided) if ending == Ending::Open => Found::Unsettled { awaited: &[] },
            Err(Miss::Lacks(awaited)) if ending == Ending::Open => Found::Unsettled { awaited },
            _ => Found::Broken(start),
        }
    }

    /// The tool that an unfinished call in JSON has named, and all that it has written after `"arguments":`.
    pub(super) fn begun<'a>(&self, text: &'a str) -> Option<(&Tool, &'a str)> {
        let (name, arguments) = json::begun(self.unwrap(text)[1])?;
        Some((self.tools.iter().find(|tool| tool.name == name)?, arguments))
    }
}

/// `text` after a run of these marks, with any white space before each.
fn skip<'a, 'b>(mut text: &'a str, marks: impl Iterator<Item = &'b str> + Clone) -> &'a str {
    while let Some(rest) = marks.clone().find_map(|mark| text.trim_start().strip_prefix(mark)) {
        text = rest;
    }
    text
}

/// A name and then its arguments, as DeepSeek and newer Mistrals write them.
fn named(body: &str, ending: Ending) -> Read<'_> {
    let Some(brace) = body.find('{') else {
        return Err(if body.len() > MAX_NAME_BYTES { Miss::Broken } else { Miss::Undecided });
    };
    let head = body[..brace].trim_end();
    let head = head.strip_suffix("```json").unwrap_or(head).trim_end();
    let head = head
        .strip_prefix("function")
        .and_then(|rest| rest.strip_prefix(DEEPSEEK_SEPARATOR))
        .filter(|name| !name.is_empty())
        .unwrap_or(head);
    let head = ["[ARGS]", DEEPSEEK_SEPARATOR].iter().find_map(|end| head.strip_suffix(end)).unwrap_or(head);
    let name = head.split("[CALL_ID]").next().unwrap_or_default();
    if brace > MAX_NAME_BYTES {
        return Err(Miss::Broken);
    }
    let (arguments, rest) = json::object(&body[brace..])?;
    json::require_end(rest, ending).map(|()| (vec![(name.into(), arguments)], rest))
}

/// The call of a tool that has been named apart from its `arguments`, if those are one object in JSON.
pub(super) fn whole_call(name: &str, arguments: &str) -> Option<ToolCall> {
    let (arguments, rest) = json::object(arguments).ok()?;
    rest.trim().is_empty().then(|| identified((name.into(), arguments)))
}

fn identified((name, arguments): Invocation) -> ToolCall {
    let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(8).collect();
    ToolCall::new(format!("call_{suffix}"), name, arguments)
}
