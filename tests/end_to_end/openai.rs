//! OpenAI's routes.

use serde_json::{Value, json};

use crate::anthropic::prompt_tokens;
use crate::scripted::{self, CALLER, tide};
use crate::support::{Server, events, merged, outcome};

const ROUTE: &str = "/v1/chat/completions";

#[test]
fn a_completion_is_the_same_streamed_or_not() {
    let server = Server::start();
    let (expected, _) = outcome(server.stream("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n", 12));
    let messages = json!([{ "role": "user", "content": [{ "type": "text", "text": "Hi" }] }]);
    let mut fields =
        json!({ "model": "llama", "messages": messages, "temperature": 0, "max_tokens": 12, "stop": "@@@@" });
    let whole: Value = server.post(ROUTE, &fields).json().unwrap();
    assert_eq!(
        whole["choices"],
        json!([{ "index": 0, "message": { "role": "assistant", "content": expected }, "finish_reason": "length" }])
    );
    assert_eq!(
        (&whole["object"], &whole["usage"]["completion_tokens"]),
        (&json!("chat.completion"), &json!(12))
    );

    (fields["stream"], fields["stream_options"]) = (true.into(), json!({ "include_usage": true }));
    let response = server.post(ROUTE, &fields);
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let text = response.text().unwrap();
    let frames = text.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
    let frames: Vec<Value> =
        frames.map(|frame| serde_json::from_str(&frame["data: ".len()..]).unwrap()).collect();
    let [deltas @ .., end, usage] = &frames[..] else { panic!("{text}") };
    let delta = |frame: &Value| frame["choices"][0]["delta"]["content"].as_str().unwrap().to_string();
    assert_eq!(deltas.iter().map(delta).collect::<String>(), expected);
    assert_eq!(deltas.iter().rposition(|frame| frame["choices"][0]["delta"]["role"] == "assistant"), Some(0));
    assert_eq!(
        end["choices"],
        json!([{ "index": 0, "delta": { "content": "" }, "finish_reason": "length" }])
    );
    assert_eq!((&usage["choices"], &usage["usage"]), (&json!([]), &whole["usage"]));
}

#[test]
fn errors_have_openais_form() {
    let (server, hello) = (Server::start(), json!([{ "role": "user", "content": "Hi" }]));
    let cases = [
        (json!({ "model": "absent", "messages": hello }), 404, "not_found_error", "absent"),
        (json!({ "model": "llama", "messages": [] }), 400, "invalid_request_error", "messages"),
        (
            json!({ "model": "llama", "messages": [{ "role": "user", "content": 1 }] }),
            400,
            "invalid_request_error",
            "messages[0].content",
        ),
        (
            json!({ "model": "llama", "messages": hello, "tools": [{}], "tool_choice": "required" }),
            400,
            "invalid_request_error",
            "tools",
        ),
    ];
    for (body, status, kind, words) in cases {
        let response = server.post(ROUTE, &body);
        assert_eq!(response.status(), status, "{body}");
        let error = &response.json::<Value>().unwrap()["error"];
        assert!(error["type"] == kind && error["message"].as_str().unwrap().contains(words), "{error}");
    }
}

#[test]
fn streamed_calls_are_numbered() {
    let server = scripted::serve(CALLER);
    let tools = json!([{ "type": "function", "function": tide() }]);
    let fields = json!({ "model": "scripted", "messages": [{ "role": "user", "content": "Hi" }], "tools": tools, "stream": true });
    let choices: Vec<Value> =
        events(server.post(ROUTE, fields)).iter().map(|frame| frame["choices"][0].clone()).collect();
    let calls = choices.iter().filter_map(|choice| choice["delta"]["tool_calls"].get(0));
    let calls: Value = calls.map(|call| json!([call["index"], call["function"]["arguments"]])).collect();
    assert_eq!(calls, json!([[0, r#"{"port":"Brest"}"#], [1, r#"{"port":"Cork"}"#]]));
    assert_eq!(choices.last().unwrap()["finish_reason"], "tool_calls");
}

#[test]
fn choices_biases_and_the_context_size_are_honoured() {
    let server = Server::start();
    let ask = |more| {
        let fields = json!({ "model": "llama", "messages": [{ "role": "user", "content": "Hi" }], "max_completion_tokens": 9 });
        let reply = server.ok(ROUTE, merged(fields, more));
        reply["choices"]
            .as_array()
            .unwrap()
            .iter()
            .map(|choice| choice["message"]["content"].clone())
            .collect::<Vec<_>>()
    };
    let (several, second) = (ask(json!({ "n": 3, "seed": 1 })), ask(json!({ "seed": 2 })));
    assert!(several.len() == 3 && several[0] != several[1] && several[1] == second[0], "{several:?}");
    // In the fixture's tokenizer.json, 3 is the exclamation mark.
    assert_eq!(ask(json!({ "logit_bias": { "3": 100 }, "num_ctx": 77 })), ["!!!!!!!!!"]);
    assert_eq!(server.get_json("/api/ps")["models"][0]["context_length"], 77);
}

#[test]
fn a_response_lists_its_items_and_numbers_its_events() {
    let server = scripted::serve(CALLER);
    let fields = json!({ "model": "scripted", "input": "Hi", "tools": [merged(tide(), json!({ "type": "function" }))] });
    let output = server.ok("/v1/responses", &fields)["output"].take();
    let said = [&output[0]["summary"][0]["text"], &output[1]["content"][0]["text"], &output[3]["arguments"]];
    assert_eq!(said, ["Which ports?", "Looking.", r#"{"port":"Cork"}"#]);

    let events = events(server.post("/v1/responses", merged(fields.clone(), json!({ "stream": true }))));
    assert!(events.iter().enumerate().all(|(index, event)| event["sequence_number"] == index));
    let [first, .., last] = &events[..] else { panic!("{events:?}") };
    assert_eq!([&first["type"], &last["type"]], ["response.created", "response.completed"]);
    assert_eq!(last["response"]["output"][3]["arguments"], output[3]["arguments"]);
    server.refuses(
        "/v1/responses",
        merged(fields, json!({ "previous_response_id": "resp_1" })),
        400,
        "whole conversation",
    );
}

#[test]
fn every_protocol_gives_the_template_the_same_round_of_a_tool() {
    let server = scripted::serve(&["Noon."]);
    let (asked, arguments) = (json!({ "role": "user", "content": "When?" }), json!({ "Port": "Cork" }));
    let messages = |arguments: &Value| {
        let call = json!({ "id": "c", "function": { "name": "tide", "arguments": arguments } });
        json!([asked, { "role": "assistant", "tool_calls": [call] }, { "role": "tool", "content": "12:00", "tool_call_id": "c" }])
    };
    let rendered = "<|im_start|>user\nWhen?<|im_end|>\n<|im_start|>assistant\n<tool_call>{\"name\": \"tide\", \
        \"arguments\": {\"Port\": \"Cork\"}}</tool_call><|im_end|>\n<|im_start|>tool\n12:00tide<|im_end|>\n<|im_start|>assistant\n";
    let ask =
        |route, fields| server.ok(route, merged(json!({ "model": "scripted", "max_tokens": 1 }), fields));
    let native = ask("/api/chat", json!({ "messages": messages(&arguments), "_debug_render_only": true }));
    assert_eq!(native["_debug_info"]["rendered_template"], rendered);

    let text = json!(arguments.to_string());
    let items = json!([
        asked,
        { "type": "function_call", "call_id": "c", "name": "tide", "arguments": text },
        { "type": "function_call_output", "call_id": "c", "output": "12:00" },
    ]);
    let blocks = json!([
        asked,
        { "role": "assistant", "content": [{ "type": "tool_use", "id": "c", "name": "tide", "input": arguments }] },
        { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "c", "content": "12:00" }] },
    ]);
    let counts = [
        ask(ROUTE, json!({ "messages": messages(&text) }))["usage"]["prompt_tokens"].take(),
        ask("/v1/responses", json!({ "input": items }))["usage"]["input_tokens"].take(),
        prompt_tokens(&ask("/v1/messages", json!({ "messages": blocks }))["usage"]),
    ];
    assert_eq!(
        counts,
        [ask("/api/tokenize", json!({ "content": rendered }))["tokens"].as_array().unwrap().len(); 3]
    );
}
