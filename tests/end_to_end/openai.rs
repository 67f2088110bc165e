//! OpenAI's routes.

use serde_json::{Value, json};

use crate::support::{Server, outcome};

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
    assert_eq!(end["choices"], json!([{ "index": 0, "delta": {}, "finish_reason": "length" }]));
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
            json!({ "model": "llama", "messages": hello, "tools": [{}] }),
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
