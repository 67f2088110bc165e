//! Replies in the formats that are not JSON in tags: Gemma 4's, GLM's, LFM2's and harmony.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::families::built_in;
use super::reading::{read, read_until, round_trips};
use crate::chat::dialect::{GEMMA_MARKER, HARMONY_MARKER, LFM_MARKER, PLAIN_MARKER};
use crate::chat::{Conversation, Ending, Marks};
use crate::conversation::{Message, ToolCall};

/// The text must read the same however it is cut into tokens.
#[track_caller]
fn assert_reads(marker: &str, text: &str, expected: Value) {
    let mut random = fastrand::Rng::with_seed(1);
    (0..30).for_each(|_| assert_eq!(read(marker, text, &mut random), expected, "{text}"));
}

#[test]
fn thinking_words_and_two_calls_are_told_apart() {
    let replies = [
        (
            GEMMA_MARKER,
            r#"<|channel>thought
Hm.<channel|>Looking.<|tool_call>call:tide{data:{a b:[1.5,true,null],<|"|>c<|"|>:"d"},days:3,port:<|"|>3,"}<|"|>}<tool_call|><|tool_call>call:tide_table{}<tool_call|>"#,
        ),
        (
            PLAIN_MARKER,
            r#"<think>Hm.</think>Looking.<tool_call>tide<arg_key>data</arg_key><arg_value>{"a b": [1.5, true, null], "c": "d"}</arg_value>
<arg_key>days</arg_key>
<arg_value>3</arg_value><arg_key>port</arg_key><arg_value>3,"}</arg_value></tool_call><tool_call>tide_table</tool_call>"#,
        ),
        (
            LFM_MARKER,
            r#"<think>Hm.</think>Looking.<|tool_call_start|>[tide(data={'a b': [1.5, True, None], "c": '''d'''}, days=3, port="3,\"}"), tide_table()]<|tool_call_end|>"#,
        ),
        (
            HARMONY_MARKER,
            r#"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant to=functions.tide<|channel|>commentary json<|message|>{"data": {"a b": [1.5, true, null], "c": "d"}, "days": 3, "port": "3,\"}"}<|end|><|start|>assistant<|channel|>commentary to=functions.tide_table <|constrain|>json<|message|>{}"#,
        ),
    ];
    let arguments = json!({ "data": { "a b": [1.5, true, null], "c": "d" }, "days": 3, "port": "3,\"}" });
    for (marker, reply) in replies {
        assert_reads(marker, reply, json!(["Hm.", "Looking.", [["tide", arguments], ["tide_table", {}]]]));
    }
}

/// The expected text is what Python makes of the literal.
#[test]
fn pythons_escapes_are_undone() {
    let call = r"<|tool_call_start|>tide(port='\x41\101\u00e9\U0001F600\d\'\t\\')<|tool_call_end|> Done";
    assert_reads(LFM_MARKER, call, json!(["", " Done", [["tide", { "port": "AAé😀\\d'\t\\" }]]]));
}

#[test]
fn what_is_not_exactly_a_call_stays_text() {
    let deep = format!("<|tool_call>call:tide{{data:{}}}<tool_call|>", "[".repeat(5000));
    let cases = [
        (GEMMA_MARKER, "<|tool_call>call:moon{}<tool_call|>"),
        (GEMMA_MARKER, "<|tool_call>call:tide{port:Brest}<tool_call|>"),
        (GEMMA_MARKER, "<|tool_call>call:tide{days:1,days:2}<tool_call|>"),
        (GEMMA_MARKER, "<|tool_call>call:tide{days:1},port:2}<tool_call|>"),
        (GEMMA_MARKER, "<|tool_call>call:tide{days:123456789012345678901234567890}<tool_call|>"),
        (GEMMA_MARKER, &deep),
        (LFM_MARKER, "<|tool_call_start|>[tide('Brest')]<|tool_call_end|>"),
        (LFM_MARKER, "<|tool_call_start|>[tide(days=1+2)]<|tool_call_end|>"),
        (LFM_MARKER, "<|tool_call_start|>[tide(port='it's')]<|tool_call_end|>"),
        (LFM_MARKER, r"<|tool_call_start|>[tide(port='\ud83d')]<|tool_call_end|>"),
        (LFM_MARKER, "<|tool_call_start|>[tide(), moon()]<|tool_call_end|>"),
        (
            PLAIN_MARKER,
            "<tool_call>tide<arg_key>port</arg_key><arg_value>a<arg_key>days</arg_key><arg_value>1</arg_value></tool_call>",
        ),
        (
            PLAIN_MARKER,
            "<tool_call>tide<arg_key>port</arg_key><arg_value>a</arg_value></tool_call>b</arg_value></tool_call>",
        ),
        (HARMONY_MARKER, "<|channel|>analysis to=python<|message|>{}"),
        (HARMONY_MARKER, "<|channel|>commentary to=functions.tides<|message|>{}"),
        (HARMONY_MARKER, "<|channel|>commentary to=functions.tide<|message|>{\"days\": 1}}"),
        (HARMONY_MARKER, "to be quoted: <|end|> and <|start|>"),
    ];
    for (marker, text) in cases {
        assert_reads(marker, text, json!(["", text, []]));
    }
}

#[test]
fn harmonys_headers_are_no_text_wherever_the_answer_ends() {
    let reply =
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|end|>";
    assert_reads(HARMONY_MARKER, reply, json!(["Hm.", "Yes.", []]));
    for token in ["<|start|>", "assistant", "final"] {
        let cut = &reply[..reply.find(token).unwrap()];
        let found = read_until(Ending::Cut, HARMONY_MARKER, cut, &mut fastrand::Rng::with_seed(1));
        assert_eq!(found, json!(["Hm.", "", []]), "{cut}");
    }
}

#[test]
fn any_call_that_a_format_writes_is_read_back() {
    // GLM has no escapes, so a value that holds one of its tags stays text.
    let families = [
        ("gemma4", GEMMA_MARKER, "<turn|>", 300),
        ("lfm2", LFM_MARKER, "<|im_end|>", 300),
        ("glm-4.7", "<tool_call>tide", "<|assistant|>", 200),
        ("harmony", " to=", "<|call|>", 300),
    ];
    for (name, start, end, fewest) in families {
        let writer = built_in(name);
        let write = |call: &ToolCall| {
            let messages = [
                Message::user("When?"),
                Message { tool_calls: vec![call.clone()], ..Message::assistant("") },
            ];
            let text = writer
                .write(Conversation { messages: &messages, tools: &[], think: None }, &Marks::default());
            let text = text.unwrap();
            text[text.find(start).unwrap()..text.rfind(end).unwrap()].trim_start().into()
        };
        let count = round_trips(writer.dialect.marker(), write, 300);
        assert!(count >= fewest, "{name}: {count}");
    }
}

#[test]
fn no_text_panics_or_reads_differently_when_cut_elsewhere() {
    let notations = [
        (
            GEMMA_MARKER,
            "<|tool_call>call:tide{ <|tool_call> }<tool_call|> <tool_call|> <|\"|> a: 1 <|channel>thought <channel|>",
        ),
        (
            LFM_MARKER,
            "<|tool_call_start|>[tide( <|tool_call_start|> )]<|tool_call_end|> <|tool_call_end|> a= 1 ' \\ )",
        ),
        (
            PLAIN_MARKER,
            "<tool_call>tide <tool_call> </tool_call> <arg_key>a</arg_key><arg_value> </arg_value> <arg_key>",
        ),
        (
            HARMONY_MARKER,
            "<|channel|> analysis to=functions.tide<|message|>{} <|message|> <|end|> <|end|><|start|>assistant to",
        ),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (marker, parts) in notations {
        let parts: Vec<_> = parts.split(' ').chain([" ", "é", "{", "}", "[", "]", ",", "<"]).collect();
        let mut called = 0;
        for _ in 0..8000 {
            let text: String = (0..random.usize(1..9)).map(|_| parts[random.usize(..parts.len())]).collect();
            let ending = if random.bool() { Ending::Whole } else { Ending::Cut };
            let found = read_until(ending, marker, &text, &mut random);
            assert_eq!(found, read_until(ending, marker, &text, &mut random), "{text:?}");
            called += usize::from(found[2] != json!([]));
        }
        assert!(called > 10, "{marker}: {called}");
    }
}

#[test]
fn a_long_call_is_not_read_again_for_each_token() {
    let code = "if a > b { c }".repeat(40_000);
    let calls = [
        (PLAIN_MARKER, "<tool_call>\n<function=tide>\n<parameter=port>\n", "\n</parameter>\n</function>"),
        (GEMMA_MARKER, "<|tool_call>call:tide{port:<|\"|>", "<|\"|>}<tool_call|>"),
        (LFM_MARKER, "<|tool_call_start|>[tide(port='", "')]<|tool_call_end|>"),
        (PLAIN_MARKER, "<tool_call>tide<arg_key>port</arg_key><arg_value>", "</arg_value></tool_call>"),
        (HARMONY_MARKER, "<|channel|>commentary to=functions.tide<|message|>{\"port\": \"", "\"}"),
    ];
    for (marker, before, after) in calls {
        let started = Instant::now();
        let found = read(marker, &[before, &code, after].concat(), &mut fastrand::Rng::with_seed(1));
        assert!(found[2][0][1]["port"] == code && started.elapsed() < Duration::from_secs(10), "{marker}");
    }
}
