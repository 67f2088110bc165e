//! Sorts an answer's text, as it comes, into thinking, content and tool calls.

use std::sync::Arc;

use super::calls::{CallSyntax, Ending, Found};
use super::dialect::Dialect;
use super::harmony::Harmony;
use super::sorted::{Sorted, until};
use super::unfinished;
use crate::conversation::{Tool, ToolCall};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Only white space, or part of a tag, has come since the start or the last thinking.
    Undecided,
    Thinking,
    Content,
    Calls,
}

pub(crate) struct Reader {
    /// Present if headers tell the parts of the answer apart, and tags do not.
    harmony: Option<Harmony>,
    stage: Stage,
    tags: [String; 2],
    /// Present while calls are looked for.
    syntax: Option<CallSyntax>,
    held: String,
    /// If there are any, `held` is a call that is not read again until one of these comes.
    awaited: &'static [&'static str],
    fence: Fence,
    /// Whether the white space that follows a tag is still being dropped.
    trimming: bool,
    pub calls: usize,
    /// Nothing is read after this many.
    max_calls: usize,
}

/// Follows Markdown's blocks of code, in which a call is only being shown.
#[derive(Default)]
struct Fence {
    is_open: bool,
    backticks: usize,
}

impl Fence {
    fn read(&mut self, text: &str) {
        for letter in text.chars() {
            self.backticks = if letter == '`' { self.backticks + 1 } else { 0 };
            self.is_open ^= self.backticks == 3;
        }
    }
}

impl Reader {
    pub(crate) fn new(prompt: &str, dialect: &Dialect, tools: Arc<[Tool]>, max_calls: usize) -> Self {
        let stage = match &dialect.thinking {
            Some(_) if dialect.starts_thinking(prompt) => Stage::Thinking,
            Some(_) => Stage::Undecided,
            None => Stage::Content,
        };
        Self {
            harmony: dialect.is_harmony().then(|| Harmony::new(prompt, Arc::clone(&tools))),
            stage,
            tags: dialect.thinking.clone().unwrap_or_default(),
            syntax: (!tools.is_empty()).then(|| CallSyntax::new(dialect.marker().into(), tools)),
            held: String::new(),
            awaited: &[],
            fence: Fence::default(),
            trimming: stage == Stage::Thinking,
            calls: 0,
            max_calls,
        }
    }

    pub(crate) fn is_thinking(&self) -> bool {
        self.harmony.as_ref().map_or(self.stage == Stage::Thinking, Harmony::is_thinking)
    }

    pub(crate) fn has_all_calls(&self) -> bool {
        self.calls >= self.max_calls
    }

    /// The tool whose arguments are being written in JSON, and all that has come of them.
    pub(crate) fn begun_call(&self) -> Option<(&Tool, &str)> {
        self.syntax.as_ref().filter(|_| self.stage == Stage::Calls)?.begun(&self.held)
    }

    /// How many bytes are held of a call that is being written.
    pub(crate) fn call_length(&self) -> Option<usize> {
        match &self.harmony {
            Some(harmony) => harmony.begun_call().map(|(_, arguments)| arguments.len()),
            None => (self.stage == Stage::Calls).then_some(self.held.len()),
        }
    }

    /// That call as it would be if it ended here, and the start that its arguments must have as compact JSON however it goes on.
    pub(crate) fn unfinished_call(&self) -> Option<(ToolCall, String)> {
        match &self.harmony {
            Some(harmony) => {
                harmony.begun_call().and_then(|(tool, arguments)| unfinished::named(tool, arguments))
            }
            None => {
                unfinished::marked(self.syntax.as_ref().filter(|_| self.stage == Stage::Calls)?, &self.held)
            }
        }
    }

    pub(crate) fn closing_tag(&self) -> &str {
        &self.tags[1]
    }

    /// Whether a control token, which is otherwise no part of the text, is needed here.
    pub(crate) fn needs(&self, piece: &[u8]) -> bool {
        let piece = String::from_utf8_lossy(piece);
        if self.harmony.is_some() {
            return Harmony::needs(&piece);
        }
        let marker = self.syntax.as_ref().map(|syntax| &syntax.marker);
        self.stage == Stage::Calls || self.tags.iter().chain(marker).any(|mark| mark.contains(&*piece))
    }

    /// Forgets what came in the same token as the end of the thinking, which no constraint has seen.
    pub(crate) fn begin_afresh(&mut self, sorted: &mut Sorted) {
        sorted.content = String::new();
        self.held = String::new();
        self.trimming = true;
        self.harmony.iter_mut().for_each(Harmony::begin_afresh);
    }

    /// After the last text, nothing is held back.
    pub(crate) fn push(&mut self, text: &str, ending: Ending) -> Sorted {
        if let Some(harmony) = &mut self.harmony {
            let mut sorted = harmony.push(text, ending);
            sorted.calls.truncate(self.max_calls - self.calls);
            self.calls += sorted.calls.len();
            return sorted;
        }
        let earlier = self.held.len();
        self.held += text;
        let mut sorted = Sorted::default();
        let last = ending != Ending::Open;
        let has_come = |mark: &&str| {
            self.held[self.held.floor_char_boundary(earlier.saturating_sub(mark.len() - 1))..].contains(mark)
        };
        if last || self.awaited.iter().any(has_come) {
            self.awaited = &[];
        }
        while self.read_tag(last) || self.read_thinking(last, &mut sorted) {}
        loop {
            if self.stage == Stage::Content {
                self.trim();
                self.read_content(last, &mut sorted);
            }
            if self.stage != Stage::Calls || self.has_all_calls() || !self.read_calls(ending, &mut sorted) {
                break;
            }
        }
        sorted
    }

    /// True if it has passed a tag. Models that were told not to think may still begin with the closing one.
    fn read_tag(&mut self, last: bool) -> bool {
        if self.stage != Stage::Undecided {
            return false;
        }
        let begun = self.held.trim_start();
        let Some(place) = self.tags.iter().position(|tag| !tag.is_empty() && begun.starts_with(tag)) else {
            if last || !self.tags.iter().any(|tag| tag.starts_with(begun)) {
                self.stage = Stage::Content;
            }
            return false;
        };
        self.held = begun[self.tags[place].len()..].into();
        self.stage = [Stage::Thinking, Stage::Undecided][place];
        self.trimming = true;
        true
    }

    /// True if it has passed the end of the thinking.
    fn read_thinking(&mut self, last: bool, sorted: &mut Sorted) -> bool {
        if self.stage != Stage::Thinking {
            return false;
        }
        self.trim();
        let (end, found) = until(&self.held, &self.tags[1], last);
        sorted.thinking.extend(self.held.drain(..end));
        if found {
            self.held.drain(..self.tags[1].len());
            self.stage = Stage::Undecided;
            self.trimming = true;
        }
        found
    }

    fn trim(&mut self) {
        if self.trimming {
            self.held = self.held.trim_start().into();
            self.trimming = self.held.is_empty();
        }
    }

    fn read_content(&mut self, last: bool, sorted: &mut Sorted) {
        let begun = self.held.trim_start();
        let (end, found) = match &self.syntax {
            Some(_) if begun.is_empty() && !last => return,
            Some(syntax) if begun.starts_with(&syntax.marker) => (0, true),
            Some(syntax) if !syntax.is_bare() => match until(&self.held, &syntax.marker, last) {
                (end, false) if last => (end, false),
                // White space before a call is no part of the content.
                (end, found) => (self.held[..end].trim_end().len(), found),
            },
            _ => {
                self.syntax = None;
                (self.held.len(), false)
            }
        };
        self.release(end, sorted);
        match self.syntax.as_ref().filter(|_| found) {
            Some(syntax) if self.fence.is_open => {
                self.release(self.held.len() - self.held.trim_start().len() + syntax.marker.len(), sorted);
                self.read_content(last, sorted);
            }
            Some(_) => self.stage = Stage::Calls,
            None => {}
        }
    }

    fn release(&mut self, length: usize, sorted: &mut Sorted) {
        self.fence.read(&self.held[..length]);
        sorted.content.extend(self.held.drain(..length));
    }

    /// False if it must wait for more.
    fn read_calls(&mut self, ending: Ending, sorted: &mut Sorted) -> bool {
        let Some(syntax) = self.syntax.as_ref().filter(|_| self.awaited.is_empty()) else { return false };
        let read = match syntax.next(&self.held, ending) {
            Found::Unsettled { awaited } => {
                self.awaited = awaited;
                return false;
            }
            Found::Calls(length, mut calls) => {
                calls.truncate(self.max_calls - self.calls);
                self.calls += calls.len();
                sorted.calls.extend(calls);
                length
            }
            Found::Words(start) => {
                self.stage = Stage::Content;
                start
            }
            Found::Broken(start) => {
                self.stage = Stage::Content;
                self.syntax = None;
                start
            }
        };
        self.held.drain(..read);
        true
    }
}
