//! What is dropped when a prompt or an answer does not fit, and what never is.

use serde_json::{Value, json};

use crate::replies::{ask, chat};
use crate::scripted;
use crate::support::{Server, merged};

/// Each letter is a token.
fn turn(role: &str, letters: &str, count: usize) -> Value {
    json!({ "role": role, "content": letters.repeat(count) })
}

fn request(messages: Value, fields: Value) -> Value {
    let options = json!({ "num_ctx": 256, "num_predict": 1, "temperature": 0 });
    chat("llama", merged(json!({ "messages": messages, "options": options }), fields))
}

fn count(reply: &Value, field: &str) -> u64 {
    reply[field].as_u64().unwrap_or(0)
}

#[test]
fn old_turns_are_dropped_whole() {
    let (server, system, last) = (Server::start(), turn("system", "~", 3), turn("user", "~", 5));
    let long = request(json!([system, turn("user", "~", 200), turn("assistant", "~", 50), last]), json!({}));
    let [cut, short] =
        [&long, &request(json!([system, last]), json!({}))].map(|request| server.ok("/api/chat", request));
    assert_eq!(
        (&cut["prompt_eval_count"], short.get("truncated_tokens")),
        (&short["prompt_eval_count"], None)
    );

    assert_eq!((&cut["truncated_messages"], short.get("truncated_messages")), (&json!(2), None));

    let whole = count(&cut, "prompt_eval_count") + count(&cut, "truncated_tokens");
    let counts = format!("has {whole} tokens and the context holds 256");
    let refusal =
        server.refuses("/api/chat", merged(long.clone(), json!({ "truncate": false })), 400, &counts);
    assert_eq!([&refusal["prompt_tokens"], &refusal["context_length"]], [whole, 256]);
    for route in ["/v1/chat/completions", "/v1/messages"] {
        server.refuses(route, merged(long.clone(), json!({ "max_tokens": 3 })), 400, &counts);
    }
    let next = json!({ "prompt": "~", "context": vec![40; 300] });
    assert_eq!(server.ok("/api/generate", request(Value::Null, next))["prompt_eval_count"], 255);
}

#[test]
fn an_earlier_answers_context_loses_whole_turns_but_not_its_system_message() {
    let server = Server::start();
    let tokens = |turns: &[(&str, usize)]| {
        let text: String = turns
            .iter()
            .map(|(role, count)| format!("<|im_start|>{role}\n{}<|im_end|>", "~".repeat(*count)))
            .collect();
        server.ok("/api/tokenize", json!({ "model": "llama", "content": text }))["tokens"].take()
    };
    let [cut, short] =
        [&[("system", 9), ("user", 250), ("assistant", 5)][..], &[("system", 9), ("assistant", 5)]].map(
            |turns| {
                server.ok(
                    "/api/generate",
                    request(Value::Null, json!({ "prompt": "^", "context": tokens(turns) })),
                )
            },
        );
    assert_eq!(
        [&cut["prompt_eval_count"], &cut["context"]],
        [&short["prompt_eval_count"], &short["context"]]
    );
}

#[test]
fn the_system_message_and_the_newest_turn_are_cut_only_if_asked() {
    let (server, system) = (Server::start(), turn("system", "~", 195));
    let newest_turns = [
        json!([system, turn("user", "^", 200)]),
        json!([turn("developer", "~", 100), turn("user", "^", 200)]),
        json!([system, turn("user", "^", 200), turn("user", "^", 1)]),
        json!([system, turn("user", "^", 200), turn("assistant", "^", 1), turn("tool", "^", 1)]),
    ];
    for messages in newest_turns {
        for fields in [json!({}), json!({ "shift": true }), json!({ "truncate": true, "shift": false })] {
            server.refuses("/api/chat", request(messages.clone(), fields), 400, "the context holds 256");
        }
    }

    // It is the start of the newest turn that goes, and no more of it than must.
    let generate = |letters: usize, fields: Value| {
        let turn = json!({ "system": system["content"], "prompt": "^".repeat(letters) });
        server.ok("/api/generate", request(Value::Null, merged(turn, fields)))
    };
    let fitting = 256 - count(&generate(1, json!({})), "prompt_eval_count") as usize;
    let (cut, exact) = (generate(fitting + 7, json!({ "truncate": true })), generate(fitting, json!({})));
    assert_eq!(
        (&cut["context"], [&cut["prompt_eval_count"], &cut["truncated_tokens"]]),
        (&exact["context"], [&json!(255), &json!(7)])
    );
}

#[test]
fn an_answer_that_fills_the_context_ends_unless_something_may_be_dropped() {
    let server = scripted::serve(&["tick ", "tock ", "tick "]);
    let options = json!({ "num_ctx": 128 });
    let alone = ask(&server, json!({ "options": options }));
    let total = count(&alone, "prompt_eval_count") + count(&alone, "eval_count");
    assert_eq!((total, &alone["done_reason"], alone.get("truncated_tokens")), (128, &json!("length"), None));

    let messages = json!([turn("user", "~", 20), turn("assistant", "~", 20), turn("user", "Hi", 1)]);
    let after_others = ask(&server, json!({ "messages": messages, "options": options }));
    assert_eq!(after_others["message"], alone["message"]);
    assert!(count(&after_others, "truncated_tokens") > 40);
    assert_eq!(after_others["truncated_messages"], 2);

    let shifted = ask(&server, json!({ "truncate": true, "options": { "num_ctx": 48, "num_predict": 200 } }));
    assert_eq!(shifted["message"]["content"], "tick tock ".repeat(100));
    assert_eq!(count(&shifted, "prompt_eval_count") + 200 - count(&shifted, "truncated_tokens"), 48);
    assert_eq!(ask(&server, json!({ "truncate": true, "options": { "num_ctx": 48 } }))["eval_count"], 480);
}

#[test]
fn an_enormous_prompt_is_refused_before_a_template_copies_it() {
    let template = "{{ if gt (len .Prompt) 99 }}{{ index .Prompt -1 }}{{ end }}[{{ .Prompt }}]";
    let fields = json!({ "prompt": "~".repeat(5 << 20), "template": template });
    Server::start().refuses(
        "/api/generate",
        request(Value::Null, fields),
        400,
        "far more than a context of 256",
    );
}
