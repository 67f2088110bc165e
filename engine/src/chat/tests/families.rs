//! Each family's prompts, built in and published, against what Jinja2 makes of its published template.

use std::path::PathBuf;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::authorship::check_writer;
use crate::chat::dialect::PLAIN_MARKER;
use crate::chat::renderers::Family;
use crate::chat::{ChatTemplate, Conversation, Dialect, GoTemplate, Marks, Writer};
use crate::conversation::{Message, Think, Tool, ToolCall};
use crate::testing::{fixture_json, outside_folder, skip};

pub(super) fn built_in(name: &str) -> Writer<'static> {
    Writer::built_in(Family::named(name, "RENDERER").unwrap())
}

fn write(writer: &Writer<'_>, messages: &[Message], tools: &[Tool], think: &Think) -> String {
    writer.write(Conversation { messages, tools, think: Some(think) }, &Marks::default()).unwrap()
}

fn published_folder() -> Option<PathBuf> {
    let folder = outside_folder("KEEL_TEST_MODELS")?.join("chat-families");
    if !folder.is_dir() {
        skip("KEEL_TEST_MODELS has no chat-families");
    }
    folder.is_dir().then_some(folder)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn list<T>(value: &Value, read: impl Fn(&Value) -> T) -> Vec<T> {
    value.as_array().into_iter().flatten().map(read).collect()
}

fn message(fields: &Value) -> Message {
    let call = |call: &Value| {
        let arguments = call["function"]["arguments"].as_object().unwrap().clone();
        ToolCall::new(text(&call["id"]), text(&call["function"]["name"]), arguments)
    };
    Message {
        images: Vec::new(),
        role: text(&fields["role"]),
        content: text(&fields["content"]),
        thinking: text(&fields["thinking"]),
        tool_calls: list(&fields["tool_calls"], call),
        tool_name: text(&fields["name"]),
        tool_call_id: text(&fields["tool_call_id"]),
    }
}

fn assert_writes(name: &str, writer: &Writer<'_>, fixture: &Value, digests: &Value) {
    let mut tools = list(&fixture["tools"], |tool| {
        let function = &tool["function"];
        Tool::new(text(&function["name"]), text(&function["description"]), function["parameters"].clone())
    });
    tools.truncate(if name == "harmony" { 2 } else { 3 });
    let date = regex::Regex::new(r"\d{4}-\d\d-\d\d").unwrap();
    let mut digests = list(digests, text).into_iter().enumerate();
    for messages in list(&fixture["conversations"], |messages| list(messages, message)) {
        for tools in [&[], &tools[..]] {
            for think in [Think::Off, Think::On] {
                let written = write(writer, &messages, tools, &think);
                let digest = Sha256::digest(date.replace(&written, "%Y-%m-%d").as_bytes());
                let digest = format!("{:08x}", u32::from_be_bytes(*digest.first_chunk().unwrap()));
                let (case, expected) = digests.next().unwrap();
                assert_eq!(digest, expected, "{name}, case {case}: {written:?}");
            }
        }
    }
}

#[test]
fn a_built_in_format_writes_what_the_published_template_does() {
    let fixture = fixture_json("families.json");
    let families = fixture["built_in"].as_object().unwrap();
    assert_eq!(families.len(), 11);
    for (name, digests) in families {
        assert_writes(name, &built_in(name), &fixture, digests);
    }
}

#[test]
fn a_published_template_is_recognised_and_given_the_shapes_that_it_takes() {
    let Some(folder) = published_folder() else { return };
    let fixture = fixture_json("families.json");
    for (name, digests) in fixture["published"].as_object().unwrap() {
        let source = std::fs::read_to_string(folder.join(format!("{name}.jinja"))).unwrap();
        let bos = match name {
            _ if name.contains("gemma") => "<bos>",
            _ if name.contains("lfm") => "<|startoftext|>",
            _ => "<s>",
        };
        let (template, dialect) =
            (ChatTemplate::new(&source, [bos.into(), "</s>".into()]), Dialect::of_jinja(&source));
        let expected =
            if name == "granite-4" { Dialect::new(None, PLAIN_MARKER) } else { built_in(name).dialect };
        assert_eq!((&dialect.thinking, &dialect.calls), (&expected.thinking, &expected.calls), "{name}");
        let writer = Writer::jinja(&template, &dialect);
        assert_writes(name, &writer, &fixture, digests);

        let instructed =
            [Message::system("One."), Message::system("Two."), Message::user("a"), Message::system("Three.")];
        let written = write(&writer, &instructed, &[], &Think::On);
        assert!(["One.", "Two.", "Three."].iter().all(|said| written.contains(said)), "{name}: {written}");
        // Many look for their own tags in an answer, and refuse or cut one that spells them all.
        check_writer(name, &writer, &source, false);
    }
}

#[test]
fn an_answer_that_was_begun_is_carried_on_outside_the_thinking() {
    let endings = [
        ("qwen3.5", "assistant\n<think>\n\n</think>\n\nIt is"),
        ("qwen3-vl-thinking", "assistant\n<think>\n\n</think>\n\nIt is"),
        ("glm-4.7", "<|assistant|></think>It is"),
        ("gemma4", "<|turn>model\nIt is"),
        ("harmony", "When?<|end|><|start|>assistant<|channel|>final<|message|>It is"),
    ];
    for (name, ending) in endings {
        let written =
            write(&built_in(name), &[Message::user("When?"), Message::assistant("It is")], &[], &Think::On);
        assert!(written.ends_with(ending), "{written}");
    }
}

#[test]
fn harmony_has_three_efforts_whichever_template_writes_it() {
    let source = "<|start|>system<|message|>Reasoning: {{ .ThinkLevel }}\n<|channel|>{{ .Prompt }}";
    let go = GoTemplate::parse(source).unwrap();
    let level = |name: &str| Think::Level(name.into());
    for writer in [built_in("harmony"), Writer::go(&go)] {
        for (think, effort) in
            [(Think::Off, "low"), (Think::On, "medium"), (level("high"), "high"), (level("max"), "high")]
        {
            let written = write(&writer, &[Message::user("When?")], &[], &think);
            assert!(written.contains(&format!("Reasoning: {effort}\n")), "{written}");
        }
    }
}
