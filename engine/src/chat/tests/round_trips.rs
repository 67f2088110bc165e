//! Every published template takes whatever Keel can emit, and the conversations that clients really send.

use serde_json::json;

use crate::chat::renderers::FAMILIES;
use crate::chat::{ChatTemplate, Conversation, Dialect, GoTemplate, Marks, Writer};
use crate::conversation::{Message, Think, Tool, ToolCall};
use crate::testing::outside_folder;

/// A letter for each message: system, user, assistant, an empty answer, one that only thought, one call, two calls with
/// words, and a result.
const SHAPES: [&str; 14] = [
    "su",
    "ssuu",
    "uaau",
    "au",
    "ueu",
    "utu",
    "ucr",
    "uCrr",
    "uCrrau",
    "sucru",
    "suscrscrs",
    "uasu",
    "ucu",
    "ucrcrau",
];

/// The conversation, and the texts of it that must reach the model.
fn conversation(shape: &str) -> (Vec<Message>, Vec<String>) {
    let (mut messages, mut texts, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for (index, letter) in shape.chars().enumerate() {
        let mut text = |stem: &str| {
            texts.push(format!("{stem}{index}."));
            format!("{stem}{index}.")
        };
        let mut call = |stem: &str| {
            let arguments = json!({ "port": text(stem), "days": [1, 2] });
            ToolCall::new(format!("call_{stem}{index}"), "tide_table", arguments.as_object().unwrap().clone())
        };
        let message = match letter {
            'c' => Message { tool_calls: vec![call("first")], ..Message::assistant("") },
            'C' => Message {
                tool_calls: vec![call("first"), call("second")],
                thinking: "Hm".into(),
                ..Message::assistant("Looking")
            },
            's' => Message::system(text("rule")),
            'u' => Message::user(text("question")),
            'a' => Message::assistant(text("answer")),
            'e' => Message::assistant(""),
            't' => Message { thinking: "Hm".into(), ..Message::assistant("") },
            _ => Message::tool(&calls.remove(0), text("result")),
        };
        calls.extend(message.tool_calls.clone());
        messages.push(message);
    }
    (messages, texts)
}

fn check(name: &str, writer: &Writer<'_>) {
    let note = json!({ "anyOf": [{ "type": "string" }, { "type": "null" }] });
    let properties = json!({ "port": { "type": "string", "description": "Where" }, "days": { "type": "array" }, "note": note });
    let tools = [
        Tool::new("tide_table", "Gives it", json!({ "type": "object", "properties": properties })),
        Tool::new("moon_phase", "", json!(null)),
    ];
    for shape in SHAPES {
        let (messages, texts) = conversation(shape);
        for (tools, think) in [(&tools[..], Think::On), (&tools[..], Think::Off), (&[][..], Think::On)] {
            let text = writer
                .write(Conversation { messages: &messages, tools, think: Some(&think) }, &Marks::default());
            let text = text.unwrap_or_else(|error| panic!("{name} refuses {shape}: {error}"));
            for wanted in texts.iter().chain(tools.iter().map(|tool| &tool.name)) {
                assert!(text.contains(wanted), "{name} leaves {wanted} out of {shape}: {text}");
            }
            // What the user adds after a result changes no earlier call.
            if shape == "sucru" {
                let earlier = Conversation { messages: &messages[..4], tools, think: Some(&think) };
                let earlier = writer.write(earlier, &Marks::default()).unwrap();
                let count =
                    |text: &str| ["<tool_response>", "[TOOL_RESULTS]"].map(|tag| text.matches(tag).count());
                assert_eq!(count(&earlier), count(&text), "{name}: {text}");
            }
            // Instructions that come later stay later, or else no prefix would be reused.
            if shape == "suscrscrs" && !tools.is_empty() {
                assert!(text.find("rule5.") > text.find("result4."), "{name}: {text}");
            }
        }
    }
}

#[test]
fn every_built_in_format_takes_them() {
    FAMILIES.iter().for_each(|family| check(family.name, &Writer::built_in(family)));
}

#[test]
fn every_published_template_takes_them() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    let mut count = 0;
    for part in ["chat-templates", "go-templates", "go-templates/tools"] {
        for path in folder.join(part).read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let (name, source) = (path.display().to_string(), || std::fs::read_to_string(&path).unwrap());
            if name.ends_with(".jinja") {
                let template = ChatTemplate::new(&source(), ["<s>".into(), "</s>".into()]);
                check(&name, &Writer::jinja(&template, &Dialect::of_jinja(&source())));
            } else if name.ends_with(".gotmpl") {
                check(&name, &Writer::go(&GoTemplate::parse(&source()).unwrap()));
            } else {
                continue;
            }
            count += 1;
        }
    }
    assert!(count > 35, "{count}");
}
