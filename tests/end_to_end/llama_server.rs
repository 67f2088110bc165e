//! llama-server's flags and fields. `tests/clients/test_llama_server.py` compares its replies with the real one's.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};

use crate::scripted;
use crate::support::{Home, Server, events, merged, run};

fn serve(flags: &str) -> Server {
    let home = Home::new();
    Server::from(home.keel().arg("serve").args(flags.split(' '))).owning(home)
}

fn hello(more: Value) -> Value {
    merged(json!({ "messages": [{ "role": "user", "content": "Hello" }], "max_tokens": 20 }), more)
}

#[test]
fn a_command_line_of_llama_servers_sets_up_the_one_model() {
    let home = Home::new();
    let template = home.0.path().join("chat.jinja");
    fs::write(&template, "\u{feff}{% for m in messages %}[{{ m.content }}]\r\n{% endfor %}{{ mood }}")
        .unwrap();
    let flags = "serve -m llama.gguf -c 200 -ngl 99 -np 2 -ctk q4_0 --alias mine,other --api-key one,two --host 127.0.0.1 \
                 --port 0 --jinja -fa on -t 4 --jinja --top_k 3 --temp 0.5 -n 5 --chat-template-kwargs {\"mood\":\"calm\"}";
    let mut command = home.keel();
    let server = Server::from(command.args(flags.split(' ')).arg("--chat-template-file").arg(template));
    let ask = |method, route: &str, body: Value| {
        server.request(method, route).bearer_auth("two").json(&body).send().unwrap().json::<Value>().unwrap()
    };
    server.refuses("/completion", json!({ "prompt": "a" }), 401, "\"code\":401");
    assert_eq!(server.get("/v1/health").status(), 200);
    assert_eq!(ask(Method::GET, "/api/ps", json!({}))["models"][0]["name"], "mine:latest");
    let props = ask(Method::GET, "/props", json!({}));
    let settings = &props["default_generation_settings"];
    assert_eq!([&settings["n_ctx"], &props["total_slots"], &settings["params"]["top_k"]], [200, 2, 3]);
    assert_eq!(ask(Method::GET, "/models", json!({}))["data"][0]["id"], "mine");
    assert_eq!(ask(Method::POST, "/apply-template", hello(json!({})))["prompt"], "[Hello]\ncalm");

    let reply = ask(
        Method::POST,
        "/completion",
        json!({ "prompt": "a", "model": "gpt-4", "temperature": 0.25, "ignore_eos": true }),
    );
    assert_eq!([&reply["model"], &reply["tokens_predicted"]], [&json!("mine"), &json!(5)]);
    assert_eq!(reply["generation_settings"]["temperature"], 0.25);
    assert!(
        ask(Method::POST, "/api/pull", json!({ "model": "other" }))["error"]
            .to_string()
            .contains("only mine")
    );
}

#[test]
fn a_flag_that_cannot_be_honoured_is_named() {
    let home = Home::new();
    let serve = |flags: &str| run(home.keel().arg("serve").args(flags.split(' ')));
    let idle = serve("-m absent.gguf --mlock -fa -t 4 --mlock -ctk q4_0");
    idle.failed_with("no effect in Keel: --mlock -fa -t\n");
    idle.failed_with("no q4_0 KV cache, and uses q8_0");
    serve("-m llama.gguf --api-key=").failed_with("an API key is empty");
    serve("-m llama.gguf --chat-template {%if").failed_with("template");
    serve("-m llama.gguf --grammar root::=(").failed_with("the grammar cannot be followed");
    serve("-m llama.gguf -l 9999-inf").failed_with("the model has only");
    serve("-m encoders/bert.gguf --embedding --pooling last").failed_with("the model's files call for");
    let mistakes = [
        ("--ssl-key-file key.pem", "a proxy with TLS"),
        ("--temp warm", "must be a number"),
        ("-ngl", "needs a value"),
        ("--mirostat 0.5", "mirostat"),
        ("--lora adapters/tables.gguf", "--model"),
        ("--tempreature 1", "unexpected argument"),
    ];
    for (flags, words) in mistakes {
        let ran = serve(flags);
        assert!(ran.code == Some(2) && ran.errors.contains(words), "{flags}: {}", ran.errors);
    }
}

#[test]
fn llama_servers_own_key_and_adapters_hold() {
    let home = Home::new();
    let keyed = Server::from(home.keel().args(["serve", "-m", "llama.gguf"]).env("LLAMA_API_KEY", "secret"));
    keyed.refuses("/tokenize", json!({}), 401, "API key");

    let answers = crate::support::read_json(&crate::support::fixture("adapters/answers.json"));
    let (name, cases) =
        answers.as_object().unwrap().iter().find(|(name, _)| name.ends_with("+tables.gguf")).unwrap();
    let server =
        serve(&format!("-m adapters/{} --lora adapters/tables.gguf", name.split('+').next().unwrap()));
    let reply =
        server.ok("/completion", json!({ "prompt": cases[0]["tokens"], "n_predict": 1, "n_probs": 1 }));
    let (found, expected) =
        (&reply["completion_probabilities"][0]["top_logprobs"][0], &cases[0]["tops"][0][0]);
    assert!(
        found["id"] == expected[0]
            && (found["logprob"].as_f64().unwrap() - expected[1].as_f64().unwrap()).abs() < 0.05
    );
}

#[test]
fn a_preset_gives_way_to_the_request_and_ollamas_address_is_not_taken() {
    let home = Home::new();
    let mut command = home.keel();
    command.args(["serve", "-m", "llama.gguf", "--port", "0", "--grammar", "root::=\"yes\""]);
    let server = Server::from(command.env_remove("KEEL_HOST").env("OLLAMA_HOST", "127.0.0.2"));
    assert!(server.url.starts_with("http://127.0.0.1:"));
    assert_eq!(server.ok("/completion", json!({ "prompt": "a" }))["content"], "yes");
    let own = server.ok("/completion", json!({ "prompt": "a", "json_schema": { "const": true } }));
    assert_eq!(own["content"], "true");
    assert_eq!(
        server.ok("/chat/completions", hello(json!({ "n_predict": 0 })))["usage"]["completion_tokens"],
        0
    );

    let raw =
        serve("-m encoders/bert.gguf --embd-normalize 0").ok("/v1/embeddings", json!({ "input": "hi" }));
    let sizes =
        raw["data"][0]["embedding"].as_array().unwrap().iter().map(|value| value.as_f64().unwrap().abs());
    assert_eq!(sizes.fold(0.0, f64::max), 32760.0);
}

#[test]
fn only_a_server_with_one_model_needs_no_name() {
    let one = serve("llama.gguf");
    for route in ["/v1/chat/completions", "/chat/completions", "/v1/messages"] {
        assert_eq!(one.ok(route, hello(json!({})))["model"], "llama:latest");
    }
    one.refuses("/completion", json!({ "prompt": "a", "model": "other" }), 404, "not_found_error");
    // OpenAI's clients always name a model, and llama-server's seldom do.
    assert!(one.ok("/completions", json!({ "prompt": "a", "n_predict": 1 }))["content"].is_string());
    assert!(
        one.ok("/completions", json!({ "prompt": "a", "n_predict": 1, "model": "llama" }))["choices"]
            .is_array()
    );
    let two = Server::start();
    two.refuses("/completion", json!({ "prompt": "a" }), 400, "model is required");
    assert_eq!(two.get_json("/props?model=mixed%3Alatest")["model_alias"], "mixed:latest");
}

#[test]
fn a_grammar_holds_on_every_route_and_after_thinking() {
    let server = serve("llama.gguf");
    let grammar = json!({ "grammar": "root ::= \"(\" root \")\" | \"é\" [0-9]{2}", "logit_bias": [["(", -3]], "model": "llama", "seed": 1 });
    let texts = [
        server.ok("/completion", merged(grammar.clone(), json!({ "prompt": "a" })))["content"].take(),
        server.ok("/v1/completions", merged(grammar.clone(), json!({ "prompt": "a" })))["choices"][0]["text"]
            .take(),
        server.ok("/v1/chat/completions", hello(grammar.clone()))["choices"][0]["message"]["content"].take(),
        server.ok("/v1/messages", hello(grammar.clone()))["content"][0]["text"].take(),
    ];
    for text in texts.iter().map(|text| text.as_str().unwrap()) {
        let inside = text.trim_matches(['(', ')']).strip_prefix('é').unwrap();
        assert!(
            inside.len() == 2
                && inside.parse::<u8>().is_ok()
                && text.matches('(').count() == text.matches(')').count()
        );
    }
    let schema = json!({ "prompt": "a", "json_schema": { "const": [7] } });
    assert_eq!(
        server.ok("/completion", &schema)["content"].as_str().unwrap().replace(char::is_whitespace, ""),
        "[7]"
    );
    server.refuses("/completion", merged(schema, grammar), 400, "together with a schema");
    server.refuses("/completion", json!({ "prompt": "a", "grammar": "root ::= b" }), 400, "is not defined");

    let thinker = scripted::serve(&["<think>", "Hm", "</think>", "\n\n", "Maybe"]);
    let reply = thinker.ok("/v1/chat/completions", hello(json!({ "grammar": "root ::= \"yes\"" })));
    let message = &reply["choices"][0]["message"];
    assert_eq!([&message["reasoning"], &message["content"]], ["Hm", "yes"]);
}

#[test]
fn the_cache_and_the_count_of_tokens_are_the_requests_to_set() {
    let server = serve("-m llama.gguf");
    let prompt = json!({ "prompt": vec![50; 130], "temperature": 0, "ignore_eos": true });
    let ask = |more| server.ok("/completion", merged(prompt.clone(), more));
    let warmed = ask(json!({ "n_predict": 0 }));
    assert_eq!([&warmed["tokens_predicted"], &warmed["timings"]["prompt_n"]], [0, 130]);
    assert_eq!(ask(json!({ "n_predict": 1, "cache_prompt": false }))["timings"]["cache_n"], 0);
    let whole = ask(json!({ "n_predict": 9, "return_tokens": true }));
    assert_eq!([&whole["timings"]["cache_n"], &whole["timings"]["predicted_n"]], [128, 9]);
    let streamed =
        events(server.post("/completion", merged(prompt.clone(), json!({ "n_predict": 9, "stream": true }))));
    let ids: Value = streamed.iter().flat_map(|event| event["tokens"].as_array().unwrap().clone()).collect();
    assert_eq!(ids, whole["tokens"]);
}

#[test]
fn the_limits_hold_in_llama_servers_words() {
    let server = serve("-m llama.gguf -c 64");
    let cases = [
        (
            json!({ "prompt": vec![50; 70] }),
            "\"type\":\"exceed_context_size_error\",\"n_prompt_tokens\":70,\"n_ctx\":64",
        ),
        (json!({ "prompt": [1 << 20] }), "the model has only"),
        (json!({ "prompt": [-1] }), "token ids"),
        (json!({ "prompt": [] }), "empty"),
        (json!({ "prompt": vec!["a"; 2049] }), "2048 answers"),
        (json!({ "prompt": ["a".repeat(9 << 20), 1] }), "at most 8388608 bytes"),
        (json!({ "prompt": { "prompt_string": "a", "multimodal_data": ["AA=="] } }), "images"),
        (json!({ "n_probs": 21 }), "between 0 and 20"),
        (json!({ "dry_sequence_breakers": vec!["a"; 65] }), "at most 64"),
        (json!({ "samplers": "k".repeat(33) }), "at most 32"),
        (json!({ "lora": [{ "id": 0, "scale": 0.5 }] }), "lora"),
        (json!({ "logit_bias": [[1]] }), "logit_bias"),
    ];
    for (change, words) in cases {
        assert_eq!(
            server.refuses("/completion", merged(json!({ "prompt": "a" }), change), 400, words)["error"]["code"],
            400
        );
    }
    // The score of a part would pass for the score of the whole.
    let scored = json!({ "prompt": vec![50; 70], "echo": true, "logprobs": 0, "truncate": true });
    server.refuses("/v1/completions", scored, 400, "context_length_exceeded");
    let filled = server.post("/completion", json!({ "prompt": vec![50; 60], "ignore_eos": true }));
    assert_eq!(filled.json::<Value>().unwrap()["truncated"], true);
    server.refuses(
        "/infill",
        json!({ "input_prefix": "a", "input_suffix": "b" }),
        501,
        "not_supported_error",
    );
    let unknown = server
        .post("/completion", json!({ "prompt": "a", "n_predict": 1, "samplers": ["infill"], "n_indent": 2 }));
    assert_eq!(unknown.headers()["keel-left-out"], "n_indent, samplers");
}
