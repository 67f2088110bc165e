//! What is sent of a call while it is being written.

use serde_json::json;

use super::reading::tools;
use crate::chat::dialect::{GEMMA_MARKER, HARMONY_MARKER, HARMONY_TAGS, LFM_MARKER, THINK_TAGS};
use crate::chat::{Dialect, Ending, Reader};

/// What each notation's ends and escapes look like from inside a string.
const TRAPS: [&str; 12] = [
    "\n",
    "\"",
    "'",
    "\\",
    "}",
    "]",
    "é😀",
    "</param",
    "\n</parameter> x",
    "</arg_value",
    "<|\"",
    "\u{1}\u{10fffd}",
];

fn calls_with(text: &str) -> [(&'static str, String); 8] {
    let json = json!(text).to_string();
    let arguments = format!("{{\"days\": 1.50, \"data\": [{{\"a\": {json}}}], \"port\": {json}}}");
    let tagged = format!("<parameter=data>\n[1, 2]\n</parameter>\n<parameter=port>\n{text}\n</parameter>\n");
    let keyed = format!(
        "<arg_key>days</arg_key><arg_value>12</arg_value><arg_key>port</arg_key><arg_value>{text}</arg_value>"
    );
    [
        (
            "<tool_call>",
            format!("<tool_call>\n{{\"name\": \"tide\", \"arguments\": {arguments}}}\n</tool_call>"),
        ),
        ("{", format!("{{\"name\": \"tide\", \"parameters\": {arguments}}}")),
        ("[TOOL_CALLS]", format!("[TOOL_CALLS]tide[CALL_ID]a1b2c3d4e[ARGS]{arguments}")),
        (HARMONY_MARKER, format!("{HARMONY_MARKER}tide <|constrain|>json<|message|>{arguments}")),
        ("<tool_call>", format!("<tool_call>\n<function=tide>\n{tagged}</function>\n</tool_call>")),
        ("<tool_call>", format!("<tool_call>tide{keyed}</tool_call>")),
        (GEMMA_MARKER, format!("{GEMMA_MARKER}call:tide{{days:12,port:<|\"|>{text}<|\"|>}}<tool_call|>")),
        (LFM_MARKER, format!("{LFM_MARKER}[tide(days=12, port={json})]<|tool_call_end|>")),
    ]
}

#[test]
fn each_preview_is_a_start_of_the_finished_call_in_every_notation() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let traps: String =
            (0..random.usize(..6)).map(|_| format!("{} ", random.choice(TRAPS).unwrap())).collect();
        let text = format!("A long first line. {traps}The end");
        for (marker, call) in calls_with(&text) {
            let tags = if marker == HARMONY_MARKER { HARMONY_TAGS } else { THINK_TAGS };
            let mut reader = Reader::new("", &Dialect::new(Some(tags), marker), tools().into(), usize::MAX);
            let (mut previews, mut calls) = (Vec::new(), Vec::new());
            for letter in call.chars() {
                calls.extend(reader.push(&letter.to_string(), Ending::Open).calls);
                previews.extend(reader.unfinished_call().map(|(_, start)| start));
            }
            calls.extend(reader.push("", Ending::Whole).calls);
            assert!(calls.len() == 1 && calls[0].arguments["port"] == text, "{call}: {calls:?}");
            let whole = json!(calls[0].arguments).to_string();
            assert!(
                previews.iter().all(|start| whole.starts_with(start) && *start != whole),
                "{call}: {previews:?}"
            );
            assert!(
                previews.iter().any(|start| start.ends_with("\"port\":\"A long")),
                "{call}: {previews:?}"
            );
        }
    }
}
