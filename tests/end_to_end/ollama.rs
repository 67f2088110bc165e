//! Ollama's routes.

use serde_json::{Value, json};

use crate::support::{Home, Server, eventually, fixture, lines, outcome, read_json};

fn generate(server: &Server, mut fields: Value) -> Value {
    fields["stream"] = false.into();
    fields["options"]["temperature"] = 0.into();
    server.post("/api/generate", fields).json().unwrap()
}

#[test]
fn models_are_listed_with_every_field() {
    let server = Server::start();
    assert_eq!(server.get("/").text().unwrap(), "Ollama is running");
    assert_eq!([server.get("/api/absent").status(), server.get("/api/chat").status()], [404, 405]);
    let mut models = server.get_json("/api/tags")["models"].as_array().unwrap().clone();
    models.sort_by_key(|model| model["name"].to_string());
    assert_eq!([&models[0]["name"], &models[1]["model"]], ["llama:latest", "mixed:latest"]);
    assert_ne!(models[0]["digest"], models[1]["digest"]);
    assert!(
        models[0]["size"].is_u64()
            && models[0]["modified_at"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok()
    );
    let details = &models[0]["details"];
    assert_eq!(
        [&details["format"], &details["family"], &details["quantization_level"]],
        ["gguf", "llama", "F16"]
    );
}

#[test]
fn log_probabilities_are_llama_cpps() {
    let (server, answers) = (Server::start(), read_json(&fixture("answers.json")));
    let case = &answers["mixed.gguf"][0];
    let fields = json!({ "model": "mixed", "prompt": case["text"], "raw": true, "logprobs": true, "top_logprobs": 5, "options": { "num_predict": 3 } });
    let reply = generate(&server, fields);
    assert_eq!(reply["prompt_eval_count"], case["tokens"].as_array().unwrap().len());
    assert_eq!(
        (&reply["eval_count"], &reply["done_reason"], reply.get("context")),
        (&json!(3), &json!("length"), None)
    );
    for (step, rank) in [(0, 0), (0, 4), (2, 0)] {
        let found = reply["logprobs"][step]["top_logprobs"][rank]["logprob"].as_f64().unwrap();
        assert!((found - case["tops"][step][rank][1].as_f64().unwrap()).abs() < 0.05, "{reply}");
    }
}

#[test]
fn chat_generate_and_raw_agree_streamed_or_not() {
    let server = Server::start();
    let options = json!({ "temperature": 0, "num_predict": 30, "mirostat": 2, "stop": null });
    let rendered =
        "<|im_start|>system\nBe brief<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
    let (expected, _) = outcome(server.stream(rendered, 30));
    let reply = generate(
        &server,
        json!({ "model": "LLAMA:latest", "system": "Be brief", "prompt": "Hi", "options": options }),
    );
    assert_eq!([&reply["response"], &reply["model"]], [&expected, "LLAMA:latest"]);

    let messages = json!([{ "Role": "SYSTEM", "content": "Be brief" }, { "role": "user", "content": "Hi", "images": null }]);
    let response =
        server.post("/api/chat", json!({ "Model": "llama", "messages": messages, "options": options }));
    assert_eq!(response.headers()["content-type"], "application/x-ndjson");
    let parts: Vec<Value> = lines(response).collect();
    assert_eq!(
        parts.iter().map(|part| part["message"]["content"].as_str().unwrap()).collect::<String>(),
        expected
    );
    assert!(parts.len() > 5 && parts.iter().all(|part| part["message"]["role"] == "assistant"));
    assert_eq!(parts.iter().position(|part| part["done"] == true), Some(parts.len() - 1));
    assert!(
        ["total", "prompt_eval", "eval"]
            .iter()
            .all(|name| parts[parts.len() - 1][format!("{name}_duration")].is_u64())
    );
}

#[test]
fn a_stop_string_ends_the_answer_before_it() {
    let server = Server::start();
    let (whole, _) = outcome(server.stream("Hello", 40));
    let stop: String = whole.chars().skip(12).take(7).collect();
    let reply = generate(
        &server,
        json!({ "model": "llama", "prompt": "Hello", "raw": true, "options": { "stop": [stop] } }),
    );
    assert_eq!([&reply["response"], &reply["done_reason"]], [&whole[..whole.find(&stop).unwrap()], "stop"]);
}

#[test]
fn a_context_carries_on_with_exactly_one_bos() {
    let server = Server::start();
    let turn = |context| {
        generate(
            &server,
            json!({ "model": "mixed", "prompt": "Hi", "context": context, "options": { "num_predict": 2 } }),
        )
    };
    let first = turn(json!([]))["context"].as_array().unwrap().clone();
    let second = turn(json!(first))["context"].as_array().unwrap().clone();
    assert!(second.starts_with(&first) && second.len() == 2 * first.len() - 1);
    assert_eq!(second.iter().rposition(|id| id == 1), Some(0));
}

#[test]
fn models_load_reload_and_unload_on_request() {
    let server = Server::start();
    let loaded = || server.get_json("/api/ps")["models"].clone();
    assert_eq!(generate(&server, json!({ "model": "llama", "keep_alive": -1 }))["done_reason"], "load");
    assert_eq!((&loaded()[0]["context_length"], &loaded()[0]["size_vram"]), (&json!(2048), &json!(0)));
    generate(&server, json!({ "model": "llama", "options": { "num_ctx": 100.5 } }));
    assert_eq!(loaded()[0]["context_length"], 100);
    assert_eq!(server.get_json("/health")["models"][0]["device"]["name"], "CPU");
    assert_eq!(generate(&server, json!({ "model": "llama", "keep_alive": 0 }))["done_reason"], "unload");
    assert_eq!(loaded(), json!([]));
    generate(
        &server,
        json!({ "model": "llama", "prompt": "Hi", "keep_alive": "10ms", "options": { "num_predict": 1 } }),
    );
    eventually("the idle model is unloaded", || loaded() == json!([]));
}

#[test]
fn a_body_saved_by_notepad_is_read_alike() {
    let text = "\u{feff}{\"model\":\r\n\"llama\"}\r\n";
    let server = Server::start();
    for bytes in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        assert_eq!(server.post_bytes("/api/chat", bytes).json::<Value>().unwrap()["done_reason"], "load");
    }
}

#[test]
fn bad_requests_are_refused_with_the_cause() {
    let server = Server::start();
    let with = |fields: &str| format!(r#"{{"model": "llama", "prompt": "Hello, harbour", {fields}}}"#);
    let cases = [
        (String::new(), 400, "missing request body"),
        ("{".into(), 400, "not valid JSON"),
        ("[]".into(), 400, "JSON object"),
        ("[".repeat(100_000), 400, "recursion"),
        ("{}".into(), 404, "model '' not found"),
        (json!({ "model": "absent" }).to_string(), 404, "model 'absent' not found"),
        (json!({ "model": "mixed.gguf" }).to_string(), 404, "not found"),
        (json!({ "model": fixture("llama.gguf") }).to_string(), 400, "invalid model name"),
        (with(r#""options": {"top_k": "many"}"#), 400, "options.top_k"),
        (with(r#""truncate": false, "options": {"num_ctx": 8}"#), 400, "the context holds 8"),
        (with(r#""keep_alive": "300""#), 400, "keep_alive"),
        (with(r#""top_logprobs": 21"#), 400, "top_logprobs"),
        (with(r#""context": [99999]"#), 400, "token 99999"),
        (with(r#""raw": true, "system": "x""#), 400, "raw mode"),
        (with(r#""format": "yaml""#), 400, "invalid format"),
        (with(r#""images": ["AA=="]"#), 400, "does not support images"),
        (with(r#""think": true"#), 400, "does not support thinking"),
        (with(r#""suffix": "end""#), 400, "does not support insert"),
    ];
    for (body, status, words) in cases {
        let response = server.post("/api/generate", &body);
        assert_eq!(response.status(), status, "{body}");
        let error = response.json::<Value>().unwrap()["error"].to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn text_is_tokenized_as_llama_cpp_does_without_loading_the_model() {
    let server = Server::start();
    for case in read_json(&fixture("tokens.json"))["llama.gguf"].as_array().unwrap() {
        assert_eq!(
            server.ok("/api/tokenize", json!({ "model": "llama", "content": case[0] }))["tokens"],
            case[1]
        );
        assert_eq!(
            server.ok("/api/detokenize", json!({ "model": "llama", "tokens": case[1] }))["content"],
            case[0]
        );
    }
    server.refuses("/api/detokenize", json!({ "model": "llama", "tokens": [384] }), 400, "no token 384");
    assert_eq!(server.get_json("/api/ps")["models"], json!([]));
}

#[test]
fn the_cache_type_sets_the_memory_that_is_reported() {
    let cache = |kind| {
        let home = Home::new();
        let server =
            Server::from(home.keel().args(["serve", "mixed.gguf"]).env("OLLAMA_KV_CACHE_TYPE", kind));
        server.ok("/api/generate", json!({ "model": "mixed", "options": { "num_gpu": 0 } }));
        let loaded = server.get_json("/api/ps")["models"][0].take();
        let memory = loaded["device"]["placement"][0]["memory"].as_object().unwrap();
        assert_eq!(loaded["size"], memory.values().map(|bytes| bytes.as_u64().unwrap()).sum::<u64>());
        memory["cache"].as_u64().unwrap()
    };
    assert!(cache("q8_0") < cache("f16") && cache("q4_0") == cache("q8_0"));
}

#[test]
fn what_keel_does_not_do_is_called_unsupported() {
    let server = Server::start();
    for route in ["/api/push", "/api/me", "/v1/audio/transcriptions"] {
        server.refuses(route, json!({ "model": "llama" }), 501, "is not supported");
    }
    server.refuses("/api/chat", json!({ "model": "big:120b-cloud" }), 400, "does not support cloud models");
}
