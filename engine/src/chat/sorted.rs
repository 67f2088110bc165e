//! What a piece of an answer holds, and how much of it can be told yet.

use crate::conversation::ToolCall;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Sorted {
    pub thinking: String,
    pub content: String,
    pub calls: Vec<ToolCall>,
}

/// How much of `text` is certain to come before `tag`, and whether the tag follows.
pub(super) fn until(text: &str, tag: &str, last: bool) -> (usize, bool) {
    if let Some(at) = text.find(tag) {
        return (at, true);
    }
    let partial = text.char_indices().map(|(at, _)| at).find(|at| !last && tag.starts_with(&text[*at..]));
    (partial.unwrap_or(text.len()), false)
}
