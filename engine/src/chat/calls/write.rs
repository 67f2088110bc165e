//! Writes calls with their arguments in JSON, inside the marks of the family with a given marker.

use serde_json::json;

use super::{gemma, python};
use crate::chat::dialect::{
    GEMMA_MARKER, HARMONY_ANSWER, HARMONY_MARKER, HARMONY_TAGS, LFM_MARKER, MISTRAL_MARKER, PLAIN_MARKER,
};
use crate::chat::marks::Marks;
use crate::conversation::ToolCall;

/// All of an answer that is neither a name nor JSON.
pub(crate) struct Punctuation {
    /// What comes before the calls, between two, and after the last.
    pub list: [String; 3],
    /// What comes between a call's name and its arguments, and after them.
    pub arguments: [&'static str; 2],
    /// What comes before an answer that is no call.
    pub before_words: &'static str,
    /// Whether each part of the answer is a message with a header. A call then ends the answer.
    pub has_headers: bool,
}

impl Punctuation {
    pub(crate) fn of(marker: &str) -> Self {
        let list = match marker {
            "{" => ["", "\n", ""].map(String::from),
            PLAIN_MARKER => {
                ["<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"].map(String::from)
            }
            _ if marker.ends_with('[') => [marker, ", ", "]"].map(String::from),
            MISTRAL_MARKER | "<|tool_call|>" => [format!("{marker}["), ", ".into(), "]".into()],
            GEMMA_MARKER => [marker.into(), format!("{}{marker}", gemma::CALL_END), gemma::CALL_END.into()],
            LFM_MARKER => [format!("{marker}["), ", ".into(), format!("]{}", python::CALLS_END)],
            HARMONY_MARKER => [marker.into(), format!("{}{marker}", HARMONY_TAGS[1]), String::new()],
            _ => [marker, "\n", ""].map(String::from),
        };
        let (arguments, before_words) = match marker {
            HARMONY_MARKER => ([" <|constrain|>json<|message|>", ""], HARMONY_ANSWER),
            "{" => ([", \"parameters\": ", "}"], ""),
            _ => ([", \"arguments\": ", "}"], ""),
        };
        Self { list, arguments, before_words, has_headers: marker == HARMONY_MARKER }
    }

    /// A call's start, up to the end of its name.
    pub(crate) fn naming(&self, name: &str) -> String {
        if self.has_headers { name.into() } else { format!("{{\"name\": {}", json!(name)) }
    }
}

pub(in crate::chat) fn written(calls: &[ToolCall], marker: &str, marks: &Marks<'_>) -> String {
    let punctuation = Punctuation::of(marker);
    let [open, between, close] = punctuation.list.each_ref().map(|text| marks.on(text));
    let [before, after] = punctuation.arguments.map(|text| marks.on(text));
    let call = |call: &ToolCall| {
        format!("{}{before}{}{after}", punctuation.naming(&call.name), json!(call.arguments))
    };
    [open, calls.iter().map(call).collect::<Vec<_>>().join(&between), close].concat()
}
