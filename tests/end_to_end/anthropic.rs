//! Anthropic's route.

use serde_json::{Value, json};

use crate::scripted::{self, CALLER, tide};
use crate::support::{events, merged};

const ROUTE: &str = "/v1/messages";

fn request(fields: Value) -> Value {
    let tool = json!({ "name": "tide", "input_schema": tide()["parameters"] });
    let messages = json!([{ "role": "user", "content": "Hi" }]);
    merged(json!({ "model": "scripted", "max_tokens": 99, "messages": messages, "tools": [tool] }), fields)
}

#[test]
fn blocks_come_in_order_streamed_or_not() {
    let server = scripted::serve(CALLER);
    let whole = server.ok(ROUTE, request(json!({})));
    let [thinking, text, first, second] = &whole["content"].as_array().unwrap()[..] else {
        panic!("{whole}")
    };
    assert_eq!(
        [&thinking["thinking"], &text["text"], &whole["stop_reason"]],
        ["Which ports?", "Looking.", "tool_use"]
    );
    assert_eq!([&first["input"]["port"], &second["input"]["port"]], ["Brest", "Cork"]);

    let events = events(server.post(ROUTE, request(json!({ "stream": true }))));
    let mut kinds: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    kinds.dedup();
    let blocks = ["content_block_start", "content_block_delta", "content_block_stop"].repeat(4);
    assert_eq!(kinds, [&["message_start"], &blocks[..], &["message_delta", "message_stop"]].concat());
    let counted = server.ok("/v1/messages/count_tokens", request(json!({})));
    for usage in [&events[0]["message"]["usage"], &whole["usage"]] {
        assert_eq!(prompt_tokens(usage), counted["input_tokens"]);
    }
}

#[test]
fn endings_and_errors_have_anthropics_form() {
    let server = scripted::serve(&["one ", "two ", "three"]);
    let ending = |fields| {
        let reply = server.ok(ROUTE, request(fields));
        json!([reply["content"][0]["text"], reply["stop_reason"], reply["stop_sequence"]])
    };
    assert_eq!(ending(json!({})), json!(["one two three", "end_turn", null]));
    assert_eq!(ending(json!({ "max_tokens": 1 })), json!(["one ", "max_tokens", null]));
    assert_eq!(ending(json!({ "stop_sequences": ["thr"] })), json!(["one two ", "stop_sequence", "thr"]));

    let image = json!([{ "role": "user", "content": [{ "type": "image", "source": { "data": "AAAA" } }] }]);
    server.refuses(ROUTE, request(json!({ "messages": image })), 400, "does not support images");
    server.refuses(ROUTE, request(json!({ "max_tokens": null })), 400, "max_tokens");
    let reply = server.refuses(ROUTE, request(json!({ "model": "absent" })), 404, "not found");
    assert_eq!([&reply["type"], &reply["error"]["type"]], ["error", "not_found_error"]);
}

/// The three counts of input add up to the prompt.
pub fn prompt_tokens(usage: &Value) -> Value {
    let parts = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    parts.iter().map(|part| usage[part].as_u64().unwrap()).sum::<u64>().into()
}
