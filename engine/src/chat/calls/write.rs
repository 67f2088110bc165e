//! Writes calls in JSON, as the family with a given marker does.

use serde_json::json;

use crate::chat::marks::Marks;
use crate::conversation::ToolCall;

/// What comes before the calls, between two, and after the last.
pub(crate) fn punctuation(marker: &str) -> [String; 3] {
    match marker {
        "{" => ["", "\n", ""].map(String::from),
        "<tool_call>" => {
            ["<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"].map(String::from)
        }
        _ if marker.ends_with('[') => [marker, ", ", "]"].map(String::from),
        "[TOOL_CALLS]" | "<|tool_call|>" => [format!("{marker}["), ", ".into(), "]".into()],
        _ => [marker, "\n", ""].map(String::from),
    }
}

pub(crate) fn argument_key(marker: &str) -> &'static str {
    if marker == "{" { "parameters" } else { "arguments" }
}

pub(in crate::chat) fn written(calls: &[ToolCall], marker: &str, marks: &Marks<'_>) -> String {
    let [open, between, close] = punctuation(marker).map(|text| marks.on(&text));
    let key = argument_key(marker);
    let call =
        |call: &ToolCall| format!("{{\"name\": {}, \"{key}\": {}}}", json!(call.name), json!(call.arguments));
    [open, calls.iter().map(call).collect::<Vec<_>>().join(&between), close].concat()
}
