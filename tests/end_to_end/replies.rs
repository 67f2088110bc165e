//! How tokens become text, thinking, calls and JSON, whichever route asks.

use serde_json::{Value, json};

use crate::scripted::{self, CALLER, tide};
use crate::support::{Server, lines, merged};

pub fn chat(model: &str, fields: Value) -> Value {
    merged(
        json!({ "model": model, "messages": [{ "role": "user", "content": "Hi" }], "stream": false }),
        fields,
    )
}

pub fn ask(server: &Server, fields: Value) -> Value {
    server.ok("/api/chat", chat("scripted", fields))
}

fn pieces(server: &Server, fields: Value) -> Vec<Value> {
    let request = merged(chat("scripted", fields), json!({ "stream": true }));
    lines(server.post("/api/chat", request)).map(|line| line["message"]["content"].clone()).collect()
}

pub fn tools() -> Value {
    json!([{ "type": "function", "function": tide() }])
}

#[test]
fn characters_and_stop_strings_may_span_tokens() {
    let server = scripted::serve(&[&b"\xe6\xad"[..], b"\xaa", b"aE", b"N", b"Db"]);
    assert_eq!(pieces(&server, json!({})), ["歪", "aE", "N", "Db", ""]);
    assert_eq!(pieces(&server, json!({ "options": { "stop": ["END"] } })), ["歪", "a", ""]);
}

#[test]
fn the_end_of_a_turn_ends_the_answer_whatever_the_stop_strings() {
    let server = scripted::serve(&["Done.", "<|eot_id|>", "Rambling"]);
    let reply = ask(&server, json!({ "options": { "stop": ["x"] } }));
    assert_eq!([&reply["message"]["content"], &reply["done_reason"]], ["Done.", "stop"]);
}

#[test]
fn thinking_and_calls_are_told_from_the_answer() {
    let server = scripted::serve(CALLER);
    let message = ask(&server, json!({ "tools": tools() }))["message"].take();
    assert_eq!([&message["thinking"], &message["content"]], ["Which ports?", "Looking."]);
    let calls = message["tool_calls"].as_array().unwrap();
    let call = |index, port| json!({ "index": index, "name": "tide", "arguments": { "port": port } });
    assert_eq!(
        calls.iter().map(|call| &call["function"]).collect::<Vec<_>>(),
        [&call(0, "Brest"), &call(1, "Cork")]
    );
    assert_ne!(calls[0]["id"], calls[1]["id"]);

    let one = ask(&server, json!({ "tools": tools(), "parallel_tool_calls": false }));
    assert_eq!(one["message"]["tool_calls"].as_array().unwrap().len(), 1);
    for fields in [json!({}), json!({ "tools": tools(), "tool_choice": "none" })] {
        assert_eq!(ask(&server, fields)["message"]["content"], CALLER[5..].concat());
    }
    // This model thinks even when it is asked not to, and a call that it only considers is none.
    let musing = "<tool_call>{\"name\": \"tide\"}</tool_call>?";
    let server = scripted::serve(&["<think>", musing, "</think>", "No."]);
    let message = ask(&server, json!({ "think": false, "tools": tools() }))["message"].take();
    assert_eq!(message, json!({ "role": "assistant", "content": "No.", "thinking": musing }));
}

#[test]
fn schemas_reach_the_template_unaltered() {
    let (server, mut tools) = (scripted::serve(CALLER), tools());
    tools[0]["function"]["parameters"]["properties"]["Days"] =
        json!({ "type": "array", "items": { "type": "array", "items": { "minimum": 0 } }, "default": null });
    let reply = ask(&server, json!({ "tools": tools, "_debug_render_only": true }));
    let shown =
        reply["_debug_info"]["rendered_template"].as_str().unwrap().split("<|im_start|>").next().unwrap();
    assert_eq!(serde_json::from_str::<Value>(shown).unwrap().to_string(), tools.to_string());
}

#[test]
fn json_ends_though_the_model_wants_only_white_space() {
    let server = scripted::serve(&["\n", "\n"]);
    let schema =
        json!({ "type": "object", "properties": { "ok": { "type": "boolean" } }, "required": ["ok"] });
    let reply = ask(
        &server,
        json!({ "format": schema, "think": false, "options": { "temperature": 0, "num_ctx": 300 } }),
    );
    let text = reply["message"]["content"].as_str().unwrap();
    assert!(serde_json::from_str::<Value>(text).unwrap().is_object() && text.ends_with('}'), "{text:?}");
}

#[test]
fn a_schema_holds_from_the_end_of_the_thinking() {
    let schema = json!({ "type": "object", "properties": { "ok": { "const": true } }, "required": ["ok"] });
    for script in [&["<think>", "Hm.", "</think>", "Prose"][..], &["<think>", "Hm."]] {
        let message = ask(
            &scripted::serve(script),
            json!({ "format": schema, "options": { "num_predict": 400 } }),
        )["message"]
            .take();
        assert!(message["thinking"].as_str().unwrap().starts_with("Hm."), "{message}");
        assert_eq!(
            serde_json::from_str::<Value>(message["content"].as_str().unwrap()).unwrap(),
            json!({ "ok": true })
        );
    }
}

#[test]
fn a_model_of_random_weights_follows_a_schema() {
    let server = Server::start();
    let schema = json!({
        "type": "object", "required": ["name", "crew", "flags"], "$defs": { "flag": { "enum": ["red", "blue"] } },
        "properties": {
            "name": { "type": "string", "maxLength": 20 },
            "crew": { "type": "integer", "minimum": 3, "maximum": 40 },
            "flags": { "type": "array", "items": { "$ref": "#/$defs/flag" }, "minItems": 1, "maxItems": 4 },
        },
    });
    for seed in 0..24 {
        let options = json!({ "seed": seed, "temperature": 1.5 });
        let reply = server.ok(
            "/api/chat",
            chat(["llama", "mixed"][seed % 2], json!({ "format": schema, "options": options })),
        );
        let ship: Value =
            serde_json::from_str(reply["message"]["content"].as_str().unwrap()).expect("it is JSON");
        let flags = ship["flags"].as_array().unwrap();
        assert!(ship.as_object().unwrap().len() == 3 && ship["name"].is_string(), "{ship}");
        assert!((3..=40).contains(&ship["crew"].as_u64().unwrap()), "{ship}");
        assert!(!flags.is_empty() && flags.iter().all(|flag| flag == "red" || flag == "blue"), "{ship}");
    }
}

#[test]
fn a_model_that_knows_no_tools_is_made_to_call_one() {
    let (server, mut tools) = (Server::start(), tools());
    tools.as_array_mut().unwrap().push(json!({ "type": "function", "function": { "name": "moon" } }));
    server.refuses("/api/chat", chat("llama", json!({ "tools": tools })), 400, "does not support tools");
    for seed in 0..8 {
        let choice = [json!("required"), json!({ "type": "function", "function": { "name": "tide" } })]
            [seed % 2]
            .clone();
        let fields = json!({ "tools": tools, "tool_choice": choice, "parallel_tool_calls": false, "options": { "seed": seed } });
        let message = server.ok("/api/chat", chat("llama", fields))["message"].take();
        let [call] = &message["tool_calls"].as_array().expect("there are calls")[..] else {
            panic!("{message}")
        };
        let ports = tide()["parameters"]["properties"]["port"]["enum"].take();
        match (&call["function"]["arguments"], call["function"]["name"] == "tide") {
            (arguments, true) => assert!(ports.as_array().unwrap().contains(arguments.get("port").unwrap())),
            (arguments, false) => assert!(*arguments == json!({}) && seed % 2 == 0, "{message}"),
        }
        assert_eq!(message["content"], "");
    }
}

#[test]
fn a_code_model_fills_in_before_a_suffix_and_says_that_it_can() {
    let server = scripted::serve(&["<|fim_middle|>", "a + b", "<|fim_suffix|>", "<|fim_prefix|>"]);
    let card = server.ok("/api/show", json!({ "model": "scripted" }));
    assert!(card["template"].as_str().unwrap().contains(".Suffix"));
    assert_eq!(card["capabilities"], json!(["completion", "tools", "insert", "thinking"]));
    let request = json!({ "model": "scripted", "prompt": "return ", "suffix": ";", "stream": false });
    assert_eq!(server.ok("/api/generate", &request)["response"], "a + b");
    assert_eq!(server.ok("/v1/completions", &request)["choices"][0]["text"], "a + b");
    let rendered = server.ok("/api/generate", merged(request, json!({ "_debug_render_only": true })));
    assert_eq!(
        rendered["_debug_info"]["rendered_template"],
        "<|fim_prefix|>return <|fim_suffix|>;<|fim_middle|>"
    );
}
