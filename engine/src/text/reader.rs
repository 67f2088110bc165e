//! Sorts an answer's text, as it comes, into thinking, content and tool calls.

use super::calls::{self, Found};
use crate::generate::{Tool, ToolCall};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Only white space, or part of the opening tag, has come.
    Undecided,
    Thinking,
    Content,
    Calls,
}

pub(crate) struct Reader {
    stage: Stage,
    tags: [String; 2],
    /// What calls begin with, while they are looked for.
    marker: Option<String>,
    tools: Vec<Tool>,
    held: String,
    /// How much of `held` has been searched for calls.
    searched: usize,
    /// Whether the white space that follows a tag is still being dropped.
    trimming: bool,
    pub calls: usize,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Sorted {
    pub thinking: String,
    pub content: String,
    pub calls: Vec<ToolCall>,
}

impl Reader {
    pub(crate) fn new(
        prompt: &str,
        tags: Option<[String; 2]>,
        marker: Option<String>,
        tools: Vec<Tool>,
    ) -> Self {
        let stage = match &tags {
            Some([open, _]) if prompt.trim_end().ends_with(open) => Stage::Thinking,
            Some(_) => Stage::Undecided,
            None => Stage::Content,
        };
        Self {
            stage,
            tags: tags.unwrap_or_default(),
            marker: marker.filter(|_| !tools.is_empty()),
            tools,
            held: String::new(),
            searched: 0,
            trimming: stage == Stage::Thinking,
            calls: 0,
        }
    }

    pub(crate) fn is_thinking(&self) -> bool {
        self.stage == Stage::Thinking
    }

    pub(crate) fn closing_tag(&self) -> &str {
        &self.tags[1]
    }

    /// Whether a control token, which is otherwise no part of the text, is needed here.
    pub(crate) fn needs(&self, piece: &[u8]) -> bool {
        let piece = String::from_utf8_lossy(piece);
        self.stage == Stage::Calls || self.tags.iter().chain(&self.marker).any(|mark| mark.contains(&*piece))
    }

    /// Forgets what came in the same token as the end of the thinking, which no constraint has seen.
    pub(crate) fn begin_afresh(&mut self, sorted: &mut Sorted) {
        (sorted.content, self.held, self.trimming) = (String::new(), String::new(), true);
    }

    /// After the `last` text, nothing is held back.
    pub(crate) fn push(&mut self, text: &str, last: bool) -> Sorted {
        self.held += text;
        let mut sorted = Sorted::default();
        if self.stage == Stage::Undecided {
            let begun = self.held.trim_start();
            if let Some(rest) = begun.strip_prefix(&self.tags[0]) {
                (self.held, self.stage, self.trimming) = (rest.into(), Stage::Thinking, true);
            } else if last || !self.tags[0].starts_with(begun) {
                self.stage = Stage::Content;
            }
        }
        if self.stage == Stage::Thinking {
            self.trim();
            let (end, found) = until(&self.held, &self.tags[1], last);
            sorted.thinking = self.held.drain(..end).collect();
            if found {
                self.held.drain(..self.tags[1].len());
                (self.stage, self.trimming) = (Stage::Content, true);
            }
        }
        if self.stage == Stage::Content {
            self.trim();
            self.read_content(last, &mut sorted);
        }
        if self.stage == Stage::Calls && (last || text.contains(['}', '>'])) {
            self.read_calls(last, &mut sorted);
        }
        sorted
    }

    fn trim(&mut self) {
        if self.trimming {
            self.held = self.held.trim_start().into();
            self.trimming = self.held.is_empty();
        }
    }

    /// A bracket marks calls only at the start, since any text may hold one.
    fn is_bare(&self) -> bool {
        matches!(self.marker.as_deref(), Some("{" | "["))
    }

    fn read_content(&mut self, last: bool, sorted: &mut Sorted) {
        let begun = self.held.trim_start();
        let (end, found) = match &self.marker {
            Some(_) if begun.is_empty() && !last => return,
            Some(marker) if begun.starts_with(marker) => (0, true),
            Some(marker) if !self.is_bare() => match until(&self.held, marker, last) {
                (end, false) if last => (end, false),
                // White space before a call is no part of the content.
                (end, found) => (self.held[..end].trim_end().len(), found),
            },
            _ => {
                self.marker = None;
                (self.held.len(), false)
            }
        };
        sorted.content.extend(self.held.drain(..end));
        if found {
            self.stage = Stage::Calls;
        }
    }

    fn read_calls(&mut self, last: bool, sorted: &mut Sorted) {
        let mut is_other_json = false;
        while !is_other_json
            && let Found::Read(length, calls) = calls::next(&self.held[self.searched..], &self.tools)
        {
            self.searched += length;
            self.calls += calls.len();
            sorted.calls.extend(calls);
            is_other_json = self.calls == 0 && self.is_bare();
        }
        // What only looked like a call is the answer.
        if self.calls == 0 && (last || is_other_json) {
            sorted.content += &std::mem::take(&mut self.held);
            (self.stage, self.marker) = (Stage::Content, None);
        }
    }
}

/// How much of `text` is certain to come before `tag`, and whether the tag follows.
fn until(text: &str, tag: &str, last: bool) -> (usize, bool) {
    if let Some(at) = text.find(tag) {
        return (at, true);
    }
    let partial = text.char_indices().map(|(at, _)| at).find(|at| !last && tag.starts_with(&text[*at..]));
    (partial.unwrap_or(text.len()), false)
}
