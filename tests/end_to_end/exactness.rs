//! A result is what the model wrote, to the prompt that was sent, or else it is an error.

use std::fs;

use serde_json::{Value, json};

use crate::replies::{ask, chat};
use crate::scripted;
use crate::store::{create, from};
use crate::support::{Home, Server, merged, read_json, run};

/// Long enough that a shorter call would fit in the room that it lacks.
fn removal() -> Vec<String> {
    let start =
        ["<tool_call>\n{\"name\": \"shell\", \"arguments\": ", "{\"cmd\": \"rm -r "].map(String::from);
    let end = ["\", \"dry_run\": ", "true", "}}\n</tool_call>"].map(String::from);
    start.into_iter().chain((0..55).map(|folder| format!("/srv{folder}"))).chain(end).collect()
}

fn shell() -> Value {
    let properties = json!({ "cmd": { "type": "string" }, "dry_run": { "type": "boolean" } });
    json!({ "name": "shell", "parameters": { "type": "object", "properties": properties, "required": ["cmd", "dry_run"] } })
}

fn greedy(fields: Value) -> Value {
    merged(json!({ "think": false, "options": { "temperature": 0 } }), fields)
}

fn rendered(server: &Server, model: &str, turns: &[(&str, &str)]) -> Value {
    let messages: Vec<_> =
        turns.iter().map(|(role, content)| json!({ "role": role, "content": content })).collect();
    let request = json!({ "model": model, "messages": messages, "_debug_render_only": true });
    let mut reply: Value = server.post("/api/chat", request).json().unwrap();
    reply.get("error").cloned().unwrap_or_else(|| reply["_debug_info"]["rendered_template"].take())
}

#[test]
fn a_call_that_runs_out_of_room_is_no_call_in_any_protocol() {
    let script = removal();
    let server = scripted::serve(&script);
    let fields = greedy(json!({
        "tools": [shell()], "tool_choice": "required", "input": "Hi",
        "reasoning": { "effort": "none" }, "thinking": { "type": "disabled" },
    }));
    let whole = ask(&server, fields.clone());
    assert_eq!(
        whole["message"]["tool_calls"][0]["function"]["arguments"],
        json!({ "cmd": format!("rm -r {}", script[2..57].concat()), "dry_run": true })
    );
    let prompt = whole["prompt_eval_count"].as_u64().unwrap() as usize;
    let routes = [
        ("/api/chat", "/message/content", "\"length\""),
        ("/v1/chat/completions", "/choices/0/message/content", "\"length\""),
        ("/v1/responses", "/output/0/content/0/text", "\"incomplete\""),
        ("/v1/messages", "/content/0/text", "\"max_tokens\""),
    ];
    for (tokens, (route, text, reason)) in
        [1, 30, 57, 58, 59].into_iter().flat_map(|tokens| routes.map(|route| (tokens, route)))
    {
        for (most, context) in [(tokens, 4096), (99, prompt + tokens)] {
            let options = json!({ "temperature": 0, "num_predict": most, "num_ctx": context });
            let limits = json!({ "max_tokens": most, "options": options });
            let reply = server.ok(route, chat("scripted", merged(fields.clone(), limits)));
            assert_eq!(reply.pointer(text), Some(&json!(script[..tokens].concat())), "{route}: {reply}");
            let words = reply.to_string();
            assert!(words.contains(reason) && !words.contains("\"call_"), "{route}: {reply}");
        }
    }
}

#[test]
fn json_that_runs_out_of_room_is_left_open() {
    let script = ["{\"amount\": ", "12", "3456789", ", \"currency\": \"", "USD", "\"}"];
    let properties = json!({ "amount": { "type": "integer" }, "currency": { "enum": ["EUR", "USD"] } });
    let schema = json!({ "type": "object", "properties": properties, "required": ["amount", "currency"] });
    let (server, home) = (scripted::serve(&script), Home::new());
    for tokens in 1..=script.len() {
        let reply =
            ask(&server, json!({ "format": schema, "think": false, "options": { "num_predict": tokens } }));
        let reason = if tokens == script.len() { "stop" } else { "length" };
        assert_eq!(
            [&reply["message"]["content"], &reply["done_reason"]],
            [&script[..tokens].concat(), reason]
        );
    }
    let folder = scripted::write(home.0.path(), &script);
    let with =
        |flags: &[&str]| run(home.keel().arg("run").arg(&folder).args(["Hi", "--think=false"]).args(flags));
    let cut = with(&["--max-tokens", "2", "--format", &schema.to_string()]);
    assert!(
        cut.code == Some(1) && cut.output == "{\"amount\": 12\n" && cut.errors.contains("cut short"),
        "{}",
        cut.errors
    );
    assert_eq!(with(&["--max-tokens", "2"]).succeeded(), "{\"amount\": 12\n");
}

#[test]
fn thinking_is_not_ended_to_make_room_for_json() {
    let server = scripted::serve(&["<think>", "Hm.", "Hm."]);
    let reply = ask(&server, json!({ "format": "json", "options": { "num_predict": 401 } }));
    assert_eq!([&reply["message"]["thinking"], &reply["done_reason"]], [&"Hm.".repeat(400), "length"]);
}

#[test]
fn what_is_not_exactly_a_call_stays_text() {
    let tools = json!([{ "name": "wipe", "parameters": { "type": "object" } }]);
    let good = "<tool_call>\n{\"name\": \"wipe\", \"arguments\": {}}\n</tool_call>";
    let texts = [
        "\n<tool_call>\n{\"name\": \"describe\", \"arguments\": {\"name\": \"wipe\"}}\n</tool_call>",
        "\n<tool_call>\n{\"name\": \"wipe\", \"arguments\": \"{path: a}\"}\n</tool_call>",
        "\n<tool_call>\n{\"name\": \"wipe\", \"arguments\": {\"id\": 123456789012345678901234567890}}\n</tool_call>",
        "\n<tool_call>\n{\"name\": \"wipe\", oops}\n</tool_call>\nThat is all.",
    ];
    for text in texts {
        let message =
            ask(&scripted::serve(&[good, text]), greedy(json!({ "tools": tools })))["message"].take();
        assert_eq!((message["tool_calls"].as_array().unwrap().len(), &message["content"]), (1, &json!(text)));
    }
}

#[test]
fn a_tagged_argument_may_hold_its_own_closing_tag() {
    let call = "<tool_call>\n<function=shell>\n<parameter=cmd>\necho '</parameter>' > a\n</parameter>\n</function>\n</tool_call>";
    let reply = ask(&scripted::serve(&[call]), greedy(json!({ "tools": [shell()] })));
    assert_eq!(
        reply["message"]["tool_calls"][0]["function"]["arguments"],
        json!({ "cmd": "echo '</parameter>' > a" })
    );
}

#[test]
fn twenty_required_calls_all_arrive() {
    let call = |port: usize| {
        format!("<tool_call>\n{{\"name\": \"dock\", \"arguments\": {{\"port\": {port}}}}}\n</tool_call>")
    };
    let script: Vec<_> =
        (0..20).map(|port| format!("{}{}", if port == 0 { "" } else { "\n" }, call(port))).collect();
    let tools =
        json!([{ "name": "dock", "parameters": { "properties": { "port": { "type": "integer" } } } }]);
    let reply = ask(&scripted::serve(&script), greedy(json!({ "tools": tools, "tool_choice": "required" })));
    let ports = reply["message"]["tool_calls"]
        .as_array()
        .unwrap()
        .iter()
        .map(|call| &call["function"]["arguments"]["port"]);
    assert_eq!(json!(ports.collect::<Vec<_>>()), json!(Vec::from_iter(0..20)));
}

#[test]
fn an_answer_that_breaks_what_no_grammar_enforces_is_an_error() {
    let server = scripted::serve(&["{\"a\": [1", ", 1", "]}"]);
    let request = |schema: Value| chat("scripted", greedy(json!({ "format": schema })));
    let with_a = |a: Value| json!({ "type": "object", "properties": { "a": a } });
    let broken = [
        ("uniqueItems", with_a(json!({ "type": "array", "uniqueItems": true }))),
        ("contains", with_a(json!({ "type": "array", "contains": { "const": 2 } }))),
        ("not", with_a(json!({ "not": { "type": "array" } }))),
        ("oneOf", with_a(json!({ "oneOf": [{ "type": "array" }, { "minItems": 1 }] }))),
        ("required", json!({ "type": "object", "if": { "required": ["a"] }, "then": { "required": ["b"] } })),
    ];
    for (keyword, schema) in broken {
        server.refuses("/api/chat", request(schema), 422, &format!("keyword {keyword} "));
    }
    let older = with_a(json!({ "type": "array", "items": [{ "minimum": 0, "exclusiveMinimum": true }, {}] }));
    for schema in [with_a(json!({ "type": "array", "contains": { "const": 1 } })), older] {
        assert_eq!(server.ok("/api/chat", request(schema))["done_reason"], "stop");
    }
    let twice = scripted::serve(&["{\"a\": -5, \"a\": 2}"]);
    twice.refuses(
        "/api/chat",
        request(json!({ "type": "object", "description": null })),
        422,
        "one field twice",
    );
    let stopped = merged(request(json!("json")), json!({ "options": { "stop": [","] } }));
    server.refuses("/api/chat", stopped, 422, "the stop string");
}

#[test]
fn a_strict_tool_is_constrained_once_it_is_named_and_then_checked() {
    let head = "<tool_call>\n{\"name\": \"tide\", \"arguments\":";
    let tide = |port: Value, strict: bool| {
        let parameters = json!({ "type": "object", "properties": { "port": port }, "required": ["port"] });
        chat(
            "scripted",
            greedy(
                json!({ "tools": [{ "type": "function", "function": { "name": "tide", "parameters": parameters, "strict": strict } }] }),
            ),
        )
    };
    let server = scripted::serve(&["Looking.", head, " {\"port\": ", "[7, 7]", "}}\n</tool_call>"]);
    let port = |request: Value| {
        server.ok("/api/chat", request)["message"]["tool_calls"][0]["function"]["arguments"]["port"].take()
    };
    assert_eq!(port(tide(json!({ "const": true }), false)), json!([7, 7]));
    assert_eq!(port(tide(json!({ "type": "array" }), true)), json!([7, 7]));
    assert_eq!(
        port(merged(tide(json!({ "const": true }), true), json!({ "parallel_tool_calls": false }))),
        true
    );
    server.refuses(
        "/api/chat",
        tide(json!({ "uniqueItems": true }), true),
        422,
        "keyword uniqueItems of the schema of the tool",
    );
}

#[test]
fn a_model_with_no_template_gets_the_text_as_it_is() {
    let home = Home::new();
    let folder = scripted::write(home.0.path(), &["    return n"]);
    let mut settings = read_json(&folder.join("tokenizer_config.json"));
    settings.as_object_mut().unwrap().remove("chat_template");
    fs::write(folder.join("tokenizer_config.json"), settings.to_string()).unwrap();
    let server = Server::from(home.keel().arg("serve").arg(folder));
    assert_eq!(server.ok("/api/show", json!({ "model": "scripted" }))["template"], "{{ .Prompt }}");
    assert_eq!(rendered(&server, "scripted", &[("user", "def fibonacci(n):")]), "def fibonacci(n):");
    assert_eq!(
        rendered(&server, "scripted", &[("system", "# Python"), ("user", "def f():")]),
        "# Python\n\ndef f():"
    );
}

#[test]
fn a_completion_continues_its_text() {
    let server = Server::start();
    let request = json!({ "model": "llama", "prompt": "def add(a, b):", "temperature": 0, "max_tokens": 8 });
    let expected = crate::support::outcome(server.stream("def add(a, b):", 8)).0;
    assert_eq!(server.ok("/v1/completions", request)["choices"][0]["text"], expected);
}

#[test]
fn every_message_reaches_the_model_or_is_refused() {
    let home = Home::new();
    let turns =
        "{{ range .Messages }}{{ if eq .Role \"user\" \"assistant\" }}[{{ .Content }}]{{ end }}{{ end }}";
    create(&home, "go", format!("{}TEMPLATE {turns}", from("llama.gguf"))).succeeded();
    create(&home, "legacy", from("llama.gguf") + "TEMPLATE [{{ .Prompt }}]").succeeded();
    let folder = scripted::write(home.0.path(), &["Ahoy"]);
    let turns = "{% for m in messages if m.role in ['user', 'assistant'] %}[{{ m.content }}]{% endfor %}";
    fs::write(folder.join("chat_template.jinja"), turns).unwrap();
    let server = Server::from(home.keel().arg("serve").arg(folder));
    for model in ["go", "legacy", "scripted"] {
        let text =
            rendered(&server, model, &[("system", "s"), ("user", "a"), ("function", "f"), ("user", "b")]);
        assert_eq!(text, "[s\n\na\n\n<tool_response>\nf\n</tool_response>\n\nb]", "{model}");
        let messages = json!([{ "role": "narrator", "content": "a" }, { "role": "user", "content": "a" }]);
        server.refuses(
            "/v1/chat/completions",
            json!({ "model": model, "messages": messages }),
            400,
            "narrator",
        );
    }
}

#[test]
fn a_models_own_temperature_holds_on_every_route() {
    let home = Home::new();
    create(&home, "cold", from("llama.gguf") + "PARAMETER temperature 0\nPARAMETER num_predict 12")
        .succeeded();
    let server = Server::from(home.keel().arg("serve"));
    let request = chat("cold", json!({ "input": "Hi", "max_tokens": 12 }));
    let expected = server.ok("/api/chat", &request)["message"]["content"].take();
    let text = |request: &Value| {
        server.ok("/v1/chat/completions", request)["choices"][0]["message"]["content"].take()
    };
    assert_eq!(text(&request), expected);
    let response = server.ok("/v1/responses", &request);
    assert_eq!(
        (&response["output"][0]["content"][0]["text"], response["temperature"].as_f64()),
        (&expected, Some(0.0))
    );
    assert_ne!(text(&merged(request, json!({ "temperature": 2, "seed": 1 }))), expected);
}

#[test]
fn another_servers_way_to_constrain_an_answer_is_refused() {
    let server = Server::start();
    let idle = json!({ "grammar": "", "best_of": 1, "max_tokens": 1, "options": { "mirostat": 0, "num_thread": 2, "num_predict": 1 } });
    for route in ["/api/chat", "/v1/chat/completions"] {
        server.ok(route, chat("llama", idle.clone()));
        server.refuses(
            route,
            chat("llama", json!({ "options": { "grammar": "root ::= \"a\"" } })),
            400,
            "grammar",
        );
        server.refuses(route, chat("llama", json!({ "guided_choice": ["a"] })), 400, "guided_choice");
    }
}

#[test]
fn a_stop_string_leaves_no_half_of_a_number_or_of_a_strict_call() {
    let server = scripted::serve(&["12", "34", ".5"]);
    let number = |stop: &str| {
        chat(
            "scripted",
            json!({ "format": { "type": "number" }, "think": false, "options": { "stop": [stop] } }),
        )
    };
    for stop in ["3", "4", "."] {
        server.refuses("/api/chat", number(stop), 422, "the stop string");
    }
    assert_eq!(server.ok("/api/chat", number(".6"))["message"]["content"], "1234.5");

    let head = "<tool_call>\n{\"name\": \"tide\", \"arguments\":";
    let server = scripted::serve(&[head, " {\"port\": \"Br", "est\"}}", "\n</tool_call>"]);
    let tools =
        json!([{ "type": "function", "function": merged(scripted::tide(), json!({ "strict": true })) }]);
    let call = |stop: &str| {
        chat("scripted", json!({ "tools": tools, "think": false, "options": { "stop": [stop] } }))
    };
    for stop in ["est", "}}", " {\"port"] {
        server.refuses("/api/chat", call(stop), 422, "the stop string");
    }
    let whole = server.ok("/api/chat", call("</tool_call>"));
    assert_eq!(whole["message"]["tool_calls"][0]["function"]["arguments"], json!({ "port": "Brest" }));
}

#[test]
fn a_seed_gives_the_same_answer_and_odds_under_any_load() {
    let server = Server::start();
    let answer = |model: &str, seed: usize| {
        // Repeats invite drafts, and the shared start is reused.
        let prompt = "The ship sails at dawn. ".repeat(6 + seed);
        let options = json!({ "seed": seed, "temperature": seed % 2, "num_predict": 24 });
        let request = json!({ "model": model, "prompt": prompt, "stream": false, "logprobs": true, "top_logprobs": 3, "options": options });
        let logprobs = server.ok("/api/generate", request)["logprobs"].take();
        assert!(logprobs[0]["logprob"].is_f64());
        logprobs
    };
    for model in ["llama", "mixed"] {
        let alone: Vec<_> = (0..8).map(|seed| answer(model, seed)).collect();
        std::thread::scope(|scope| {
            let together: Vec<_> = (0..16).map(|run| scope.spawn(move || answer(model, run % 8))).collect();
            for (run, found) in together.into_iter().enumerate() {
                assert!(found.join().unwrap() == alone[run % 8], "{model}, run {run}");
            }
        });
    }
}

#[test]
fn every_choice_follows_a_schema_of_600_optional_properties() {
    let server = scripted::serve(&["{", "\"p0", "\": 1", ",", " \"p7", "\": 2", ", \"p599\": 3}"]);
    let properties: Value = (0..600).map(|at| (format!("p{at}"), json!({ "type": "integer" }))).collect();
    let format = json!({ "type": "json_schema", "json_schema": { "schema": { "type": "object", "properties": properties } } });
    let request = chat("scripted", json!({ "response_format": format, "n": 16, "reasoning_effort": "none" }));
    let choices = server.ok("/v1/chat/completions", request)["choices"].take();
    for index in 0..16 {
        assert_eq!(choices[index]["message"]["content"], r#"{"p0": 1, "p7": 2, "p599": 3}"#);
    }
}

#[test]
fn a_special_id_outside_the_vocabulary_is_named() {
    let home = Home::new();
    let folder = scripted::write(home.0.path(), &["Ahoy"]);
    let config =
        merged(read_json(&folder.join("config.json")), json!({ "eos_token_id": 9000, "bos_token_id": 9001 }));
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    let inspect = || run(home.keel().arg("inspect").arg(&folder));
    let load = || run(home.keel().arg("run").arg(&folder).args(["Hi", "--think=false", "--max-tokens", "9"]));
    let causes = [
        "eos_token_id in config.json is 9000, and there are only 385",
        "bos_token_id in config.json is 9001",
    ];

    // The tokenizer's settings still name an end.
    let [inspected, loaded] = [inspect(), load()];
    assert!(causes.iter().all(|cause| inspected.output.contains(cause) && loaded.errors.contains(cause)));
    assert_eq!((inspected.code, loaded.succeeded()), (Some(0), "Ahoy\n".into()));

    let tokenizer = fs::read_to_string(folder.join("tokenizer.json")).unwrap();
    fs::write(
        folder.join("tokenizer.json"),
        tokenizer.replace("<|im_end|>", "<a>").replace("<|endoftext|>", "<b>"),
    )
    .unwrap();
    load().failed_with("no token is left to end an answer");
    let inspected = inspect();
    assert!(inspected.code == Some(1) && inspected.output.contains(causes[0]), "{}", inspected.output);
}
