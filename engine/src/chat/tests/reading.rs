//! Thinking and tool calls, as each family writes them, however the text is cut into tokens.

use serde_json::{Value, json};

use crate::chat::dialect::{GEMMA_MARKER, GEMMA_TAGS, HARMONY_MARKER, HARMONY_TAGS, THINK_TAGS};
use crate::chat::{ChatTemplate, Conversation, Dialect, Ending, Marks, Reader, Writer};
use crate::conversation::{Message, Tool, ToolCall};
use crate::testing::outside_folder;

pub(super) fn tools() -> Vec<Tool> {
    let properties = json!({
        "port": { "type": "string" },
        "note": { "anyOf": [{ "$ref": "#/$defs/text" }, { "type": "null" }] },
        "days": { "type": "integer" },
        "data": { "type": ["object", "array"] },
    });
    let schema =
        json!({ "type": "object", "properties": properties, "$defs": { "text": { "type": "string" } } });
    vec![Tool::new("tide", "", schema), Tool::new("tide_table", "", Value::Null)]
}

/// The thinking, the content and the calls, with the text cut at random.
pub(super) fn read(marker: &str, text: &str, random: &mut fastrand::Rng) -> Value {
    read_until(Ending::Whole, marker, text, random)
}

pub(super) fn read_until(ending: Ending, marker: &str, text: &str, random: &mut fastrand::Rng) -> Value {
    let tags = match marker {
        HARMONY_MARKER => HARMONY_TAGS,
        GEMMA_MARKER => GEMMA_TAGS,
        _ => THINK_TAGS,
    };
    let mut reader = Reader::new("", &Dialect::new(Some(tags), marker), tools().into(), usize::MAX);
    let mut rest = text;
    let mut thinking = String::new();
    let mut content = String::new();
    let mut calls = Vec::new();
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.ceil_char_boundary(random.usize(1..12)));
        let sorted = reader.push(piece, if rest.is_empty() { ending } else { Ending::Open });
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
        ("{", r#"{"name": "describe", "arguments": {"name": "tide"}}"#),
        ("{", r#"{"name": "describe", "arguments": {"tide": {}}}"#),
        ("{", r#"{"name": "tide", "arguments": "{port: a}"}"#),
        ("{", r#"{"name": "tide", "port": "a"}"#),
        ("{", r#"{"name": "tide"}"#),
        ("<tool_call>", r#"<tool_call>{"name": "tide", "id": 42}"#),
        ("<tool_call>", r#"<tool_call>{"name": "tide", "type": "draft", "arguments": {}}"#),
        ("<tool_call>", "As in\n```\n<tool_call>{\"name\": \"tide\"}</tool_call>\n```\nwhich I will not"),
        ("{", r#"{"name": "tide", "arguments": {"port": "a"}, "parameters": {}}"#),
        ("{", r#"{"name": "tide", "arguments": {"port": "a", "port": "b"}}"#),
        ("{", r#"{"name": "tide", "arguments": {"port": "a"}}, "days": 1}"#),
        ("{", r#"{"name": "tide", "arguments": {"days": 123456789012345678901234567890}}"#),
        ("{", r#"{"name": "tide", "arguments": {"days": -9223372036854775809}}"#),
        ("{", r#"{"name": "tide", "arguments": {"days": 0.12345678901234567890123}}"#),
        ("{", r#"{"name": "tide", "arguments": {"days": 1e-999}}"#),
        ("{", r#"{"tool_calls": [{"name": "tide"}, {"name": "moon"}]}"#),
        ("<tool_call>", r#"<tool_call>{'x': {"name": "tide"}}</tool_call>"#),
        ("[TOOL_CALLS]", r#"[TOOL_CALLS]describe[ARGS]{"a": "[TOOL_CALLS]tide[ARGS]{}"}"#),
        (
            "<tool_call>",
            "<tool_call><function=moon><parameter=a>\n<tool_call><function=tide></function></tool_call>",
        ),
        (
            "<tool_call>",
            "<tool_call><function=tide><parameter=port>\na\n<parameter=note>\nb\n</parameter></function>",
        ),
        (
            "<tool_call>",
            "<tool_call><function=tide><parameter=days>123456789012345678901234567890</parameter></function>",
        ),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (marker, text) in cases.repeat(50) {
        assert_eq!(read(marker, text, &mut random), json!(["", text, []]));
    }
}

#[test]
fn what_follows_a_call_is_never_lost() {
    let call = "<tool_call>\n{\"name\": \"tide\"}\n</tool_call>";
    let mut random = fastrand::Rng::with_seed(1);
    let broken = format!("\n<tool_call>\n{{\"name\": \"tide\", oops}}\n</tool_call>\nAnd then {call}");
    let cases = [
        (broken.clone(), broken.as_str(), 1),
        (format!("\n```sh\nls\n```\n{call}."), "\n```sh\nls\n```.", 2),
        (call.repeat(19), "", 20),
    ];
    for (rest, content, calls) in cases.iter().cycle().take(60) {
        let found = read("<tool_call>", &format!("{call}{rest}"), &mut random);
        assert_eq!(found, json!(["", content, vec![json!(["tide", {}]); *calls]]), "{rest}");
    }
}

/// Writes random calls as `write` does, and gives how many of them were read back. The others must have stayed text.
pub(super) fn round_trips(marker: &str, write: impl Fn(&ToolCall) -> String, rounds: usize) -> usize {
    let parts = "a é \" \\ \n \n { } [ ] , : 3.10 null </parameter> <parameter=days> </function> <tool_call> </tool_call> \
        [TOOL_CALLS] [ARGS] ``` {\"name\":\"tide_table\"} \n</parameter>\n</function>\n</tool_call>";
    let parts: Vec<_> = parts.split(' ').chain([" "]).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let is_read_back = |_: &usize| {
        let mut text =
            || (0..random.usize(..5)).map(|_| parts[random.usize(..parts.len())]).collect::<String>();
        // Qwen3-Coder writes this text and the null alike.
        let port = text();
        let note = Some(text()).filter(|note| note.trim() != "null");
        let key = text();
        let data = json!({ key: [random.f64() * 1e9, random.u64(..), null, true] });
        let mut arguments = json!({ "port": port, "note": note, "days": random.i64(..), "data": data });
        let arguments = arguments.as_object_mut().unwrap();
        arguments.retain(|_, _| random.usize(..4) > 0);
        let written = write(&ToolCall::new("abcdefghi", "tide", arguments.clone()));
        let whole = json!([["tide", arguments]]);

        // No reader can tell a value that holds the whole end of a call from that end.
        let cut = &written[..written.ceil_char_boundary(random.usize(1..written.len()))];
        let early = read_until(Ending::Cut, marker, cut, &mut random);
        assert!(
            early[2] == whole || early == json!(["", cut, []]) || cut.trim_end().ends_with("</tool_call>"),
            "{cut:?} gave {early}"
        );
        let found = read(marker, &written, &mut random);
        assert!(
            found == json!(["", "", whole]) || found == json!(["", written, []]),
            "{written:?} gave {found}"
        );
        found[2] == whole
    };
    (0..rounds).filter(is_read_back).count()
}

#[test]
fn any_call_in_json_is_read_back() {
    let forms = [
        ("<tool_call>", "<tool_call>\n{\"name\": \"tide\", \"arguments\": ", "}\n</tool_call>"),
        ("{", "{\"name\": \"tide\", \"parameters\": ", "}"),
        ("[TOOL_CALLS]", "[TOOL_CALLS][{\"name\": \"tide\", \"arguments\": ", ", \"id\": \"abcdefghi\"}]"),
        ("[TOOL_CALLS]", "[TOOL_CALLS]tide[CALL_ID]abcdefghi[ARGS]", ""),
        (
            "<｜tool▁calls▁begin｜>",
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>tide\n```json\n",
            "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        ),
    ];
    for (marker, before, after) in forms {
        assert_eq!(
            round_trips(marker, |call| format!("{before}{}{after}", json!(call.arguments)), 1000),
            1000,
            "{before}"
        );
    }
}

#[test]
fn any_call_that_a_published_template_writes_is_read_back() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    let families = [
        ("Qwen3-Coder", "<|im_end|>", 400),
        ("Qwen-Qwen2.5-7B-Instruct", "<|im_end|>", 500),
        ("meta-llama-Llama-3.1-8B-Instruct", "<|eot_id|>", 500),
        ("mistralai-Mistral-Nemo-Instruct-2407", "</s>", 500),
    ];
    for (name, end, fewest) in families {
        let source = std::fs::read_to_string(folder.join(format!("chat-templates/{name}.jinja"))).unwrap();
        let template = ChatTemplate::new(&source, ["<s>".into(), "</s>".into()]);
        let dialect = Dialect::of_jinja(&source);
        let write = |messages: &[Message]| {
            Writer::jinja(&template, &dialect)
                .write(Conversation { messages, tools: &[], think: None }, &Marks::default())
                .unwrap()
        };
        let asked = write(&[Message::user("When?")]);
        let write_call = |call: &ToolCall| {
            let text = write(&[
                Message::user("When?"),
                Message { tool_calls: vec![call.clone()], ..Message::assistant("") },
            ]);
            text[asked.len()..].rsplit_once(end).unwrap().0.trim_start().into()
        };
        let count = round_trips(dialect.calls.as_ref().unwrap(), write_call, 500);
        assert!(count >= fewest, "{name}: {count}");
    }
}

#[test]
fn a_call_that_is_cut_before_its_end_may_have_had_more_fields() {
    let call = r#"<tool_call>{"name": "tide", "arguments": {"days": 37.774929499999999}}"#;
    let mut random = fastrand::Rng::with_seed(1);
    assert_eq!(read_until(Ending::Cut, "<tool_call>", call, &mut random), json!(["", call, []]));
    assert_eq!(read("<tool_call>", call, &mut random)[2], json!([["tide", { "days": 37.7749295 }]]));
}

#[test]
fn a_tag_in_mid_line_is_part_of_a_value() {
    let call = "<tool_call>\n<function=tide>\n<parameter=port>\na </parameter> <b></function>\n</parameter>\n\
        <parameter=note>\n3.10\n</parameter>\n<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>";
    let arguments = json!({ "port": "a </parameter> <b></function>", "note": "3.10", "days": 3 });
    assert_eq!(
        read("<tool_call>", call, &mut fastrand::Rng::with_seed(1)),
        json!(["", "", [["tide", arguments]]])
    );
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
        "<tool_call>{\"tide\": {}}",
        "```",
        "<function=",
        "tide>",
        "</function>",
        "<parameter=",
        "</parameter>",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut called = 0;
    for _ in 0..40_000 {
        let text: String = (0..random.usize(1..12)).map(|_| parts[random.usize(..parts.len())]).collect();
        let marker = ["<tool_call>", "{", "["][random.usize(..3)];
        let found = read(marker, &text, &mut random);
        assert_eq!(found, read(marker, &text, &mut random), "{marker} {text:?}");
        called += usize::from(found[2] != json!([]));
    }
    assert!(called > 1000, "{called}");
}
