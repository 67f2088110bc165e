//! Thinking and tool calls, as each family writes them, however the text is cut into tokens.

use serde_json::{Value, json};

use crate::generate::Tool;
use crate::text::Reader;

/// The thinking, the content and the calls, with the text cut at random.
fn read(marker: &str, text: &str, random: &mut fastrand::Rng) -> Value {
    let schema = json!({ "properties": { "port": { "type": "string" } } });
    let tools = vec![Tool::new("tide", "", schema), Tool::new("tide_table", "", Value::Null)];
    let mut reader = Reader::new("", Some(["<think>".into(), "</think>".into()]), Some(marker.into()), tools);
    let (mut rest, mut thinking, mut content, mut calls) = (text, String::new(), String::new(), Vec::new());
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.ceil_char_boundary(random.usize(1..12)));
        let sorted = reader.push(piece, rest.is_empty());
        thinking += &sorted.thinking;
        content += &sorted.content;
        calls.extend(sorted.calls.into_iter().map(|call| json!([call.name, call.arguments])));
    }
    json!([thinking, content, calls])
}

#[test]
fn each_familys_calls_are_found() {
    let cases = [
        ("<tool_call>", "<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"port\": \"7}\"}}\n</tool_call>"),
        ("<tool_call>", "<tool_call>{\"arguments\": \"{\\\"port\\\": \\\"7}\\\"}\", \"name\": \"tide\"}"),
        (
            "<tool_call>",
            "<tool_call>\n<function=tide>\n<parameter=port>\n7}\n</parameter>\n</function>\n</tool_call>",
        ),
        ("{", " {\"name\": \"tide\", \"parameters\": {\"port\": \"7}\"}}"),
        ("{", "{\"tool_calls\": [{\"name\": \"tide\", \"arguments\": {\"port\": \"7}\"}}]}"),
        ("[TOOL_CALLS]", "[TOOL_CALLS][{\"name\": \"tide\", \"arguments\": {\"port\": \"7}\"}}]"),
        ("[TOOL_CALLS]", "[TOOL_CALLS]tide[ARGS]{\"port\": \"7}\"}"),
        (
            "<｜tool▁calls▁begin｜>",
            "<｜tool▁calls▁begin｜>function<｜tool▁sep｜>tide\n```json\n{\"port\": \"7}\"}\n```",
        ),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (marker, call) in cases.repeat(50) {
        let found = read(marker, &format!(" <think>\nHm <é</think>\n\n{call}"), &mut random);
        assert_eq!(found, json!(["Hm <é", "", [["tide", { "port": "7}" }]]]), "{call}");
    }
}

#[test]
fn what_only_looks_like_a_call_or_a_tag_is_content() {
    let cases = [
        ("{", "{\"name\": \"moon\"} and more"),
        ("{", "As in {\"name\": \"tide\"}"),
        ("<tool_call>", "<thin air <think> <tool"),
        ("<tool_call>", "Try <tool_call>{\"name\": \"tide\", "),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (marker, text) in cases.repeat(50) {
        assert_eq!(read(marker, text, &mut random), json!(["", text, []]));
    }
}

#[test]
fn no_text_panics_or_reads_differently_when_cut_elsewhere() {
    let parts = [
        "<think>",
        "</think>",
        "<tool_call>",
        "</tool_call>",
        "<",
        "{",
        "}",
        "[",
        "]",
        "\"",
        ":",
        ",",
        " ",
        "\n",
        "é",
        "\\",
        "tide",
        "\"name\"",
        "{\"name\": \"tide\"}",
        "{\"tide_table\": {}}",
        "<function=",
        "tide>",
        "</function>",
        "<parameter=",
        "</parameter>",
    ];
    let (mut random, mut called) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..30_000 {
        let text: String = (0..random.usize(1..12)).map(|_| parts[random.usize(..parts.len())]).collect();
        let marker = ["<tool_call>", "{", "["][random.usize(..3)];
        let found = read(marker, &text, &mut random);
        assert_eq!(found, read(marker, &text, &mut random), "{marker} {text:?}");
        called += usize::from(found[2] != json!([]));
    }
    assert!(called > 1000, "{called}");
}
