//! Each chat family thinks and calls a tool through every protocol, by its published template or by its name alone.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::anthropic::prompt_tokens;
use crate::download::Hub;
use crate::replies::{chat, tools};
use crate::scripted::{self, tide};
use crate::store::{create, from, keel};
use crate::support::{Home, Server, merged, outside, read_json, run, skip};

const THOUGHT: &str = "Which port?";
const TAGGED: &str =
    "<tool_call>\n<function=tide>\n<parameter=port>\nBrest\n</parameter>\n</function>\n</tool_call>";
const IN_JSON: &str = "<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"port\": \"Brest\"}}\n</tool_call>";
/// No token may come twice in a script, so the second of a kind is spelled inside another.
const GEMMA: &[&str] = &[
    "<|channel>",
    "thought\n",
    THOUGHT,
    "<channel|>",
    "<|tool_call>",
    "call:tide{port:",
    "<|\"|>",
    "Brest<|\"|>}",
    "<tool_call|>",
    "<|tool_response>",
    "Rambling",
];
const HARMONY: &[&str] = &[
    "<|channel|>",
    "analysis",
    "<|message|>",
    THOUGHT,
    "<|end|>",
    "<|start|>",
    "assistant<|channel|>commentary to=functions.tide ",
    "<|constrain|>",
    "json<|message|>{\"port\": \"Brest\"}",
    "<|call|>",
    "Rambling",
];
const GLM_CALL: &str = "<tool_call>tide<arg_key>port</arg_key><arg_value>Brest</arg_value></tool_call>";
const LFM: &[&str] =
    &["<think>", THOUGHT, "</think>", "<|tool_call_start|>", "[tide(port=\"Brest\")]", "<|tool_call_end|>"];
const FAMILIES: [(&str, &[&str]); 11] = [
    ("gemma4-large", GEMMA),
    ("glm-4.7", &[THOUGHT, "</think>", GLM_CALL, "<|observation|>", "Rambling"]),
    ("granite-4", &[IN_JSON, "<|end_of_text|>", "Rambling"]),
    ("harmony", HARMONY),
    ("lfm2-thinking", LFM),
    ("ministral", &["[THINK]", THOUGHT, "[/THINK]", "[TOOL_CALLS]", "tide[ARGS]", "{\"port\": \"Brest\"}"]),
    ("nemotron-3-nano", &[THOUGHT, "</think>\n", TAGGED]),
    ("qwen3-coder", &[TAGGED]),
    ("qwen3-thinking", &[THOUGHT, "</think>\n\n", IN_JSON]),
    ("qwen3-vl-instruct", &[IN_JSON]),
    ("qwen3.5", &[THOUGHT, "</think>\n\n", TAGGED]),
];

/// A scripted model with no template, in a folder of this name.
fn bare(home: &Home, name: &str, script: &[&str]) -> PathBuf {
    let folder = home.0.path().join(name);
    fs::rename(scripted::write(home.0.path(), script), &folder).unwrap();
    fs::write(folder.join("tokenizer_config.json"), r#"{"eos_token": "<|im_end|>"}"#).unwrap();
    folder
}

fn store(home: &Home, name: &str, script: &[&str], instructions: &str) {
    create(home, name, format!("FROM {}\n{instructions}", bare(home, name, script).display())).succeeded();
}

fn serve(home: &Home) -> Server {
    Server::from(home.keel().arg("serve"))
}

fn rendered(server: &Server, model: &str, fields: Value) -> String {
    let reply = server.ok("/api/chat", merged(chat(model, fields), json!({ "_debug_render_only": true })));
    reply["_debug_info"]["rendered_template"].as_str().unwrap().into()
}

/// Each protocol gives the thinking and the call, and takes them back with a result as the same prompt.
fn assert_calls(server: &Server, model: &str, script: &[&str]) {
    let thought = json!(script.contains(&THOUGHT).then_some(THOUGHT));
    let (asked, arguments) = (json!({ "role": "user", "content": "Hi" }), json!({ "port": "Brest" }));
    let post = |route: &str, tools: Value, messages: Value| {
        server.ok(route, chat(model, json!({ "tools": tools, "messages": messages, "max_tokens": 99 })))
    };

    let ollama = |messages| post("/api/chat", tools(), messages);
    let said = ollama(json!([asked]))["message"].take();
    let found = json!([said["thinking"], said["content"], said["tool_calls"][0]["function"]["arguments"]]);
    assert_eq!(found, json!([thought, "", arguments]), "{model}");
    let count =
        ollama(json!([asked, said, { "role": "tool", "content": "4.5" }]))["prompt_eval_count"].take();

    let open_ai = |messages| post("/v1/chat/completions", tools(), messages);
    let choice = open_ai(json!([asked]))["choices"][0].take();
    let (said, call) = (&choice["message"], &choice["message"]["tool_calls"][0]);
    let found = json!([said["reasoning"], call["function"]["arguments"], choice["finish_reason"]]);
    assert_eq!(found, json!([thought, arguments.to_string(), "tool_calls"]), "{model}");
    let result = json!({ "role": "tool", "content": "4.5", "tool_call_id": call["id"] });
    assert_eq!(open_ai(json!([asked, said, result]))["usage"]["prompt_tokens"], count, "{model}");

    let anthropic = |messages| post("/v1/messages", json!([tide()]), messages);
    let blocks = anthropic(json!([asked]))["content"].take();
    let call = blocks.as_array().unwrap().last().unwrap();
    assert_eq!(json!([blocks[0]["thinking"], call["input"]]), json!([thought, arguments]), "{model}");
    let result = json!([{ "type": "tool_result", "tool_use_id": call["id"], "content": "4.5" }]);
    let messages =
        json!([asked, { "role": "assistant", "content": blocks }, { "role": "user", "content": result }]);
    assert_eq!(prompt_tokens(&anthropic(messages)["usage"]), count, "{model}");
}

#[test]
fn a_model_that_only_names_its_format_thinks_and_calls() {
    let home = Home::new();
    let named = || FAMILIES.into_iter().filter(|(name, _)| *name != "granite-4");
    for (name, script) in named() {
        // Ollama has only parsers for these two. The others are as they were stored before `PARSER` was kept.
        let instruction = if ["harmony", "ministral"].contains(&name) { "PARSER" } else { "RENDERER" };
        store(&home, name, script, &format!("{instruction} {name}"));
    }
    let server = serve(&home);
    named().for_each(|(name, script)| assert_calls(&server, name, script));
}

#[test]
fn a_model_with_its_published_template_thinks_and_calls() {
    let Some(published) = outside("KEEL_TEST_MODELS").map(|folder| folder.join("chat-families")) else {
        return;
    };
    if !published.is_dir() {
        return skip("KEEL_TEST_MODELS has no chat-families");
    }
    let home = Home::new();
    let folders = FAMILIES.map(|(name, script)| {
        let folder = bare(&home, name, script);
        fs::write(
            folder.join("chat_template.jinja"),
            fs::read(published.join(format!("{name}.jinja"))).unwrap(),
        )
        .unwrap();
        folder
    });
    let server = Server::from(home.keel().arg("serve").args(folders));
    FAMILIES.into_iter().for_each(|(name, script)| assert_calls(&server, name, script));
}

#[test]
fn harmony_in_a_go_template_needs_no_parser() {
    let home = Home::new();
    let template = "TEMPLATE <|start|>system<|message|>{{ .Tools }}<|end|>{{ range .Messages }}<|start|>{{ .Role }}\
        <|channel|>final<|message|>{{ .Content }}{{ range .ToolCalls }}{{ .Function.Name }}{{ end }}<|end|>{{ end }}\
        <|start|>assistant";
    store(&home, "oss", HARMONY, template);
    assert_calls(&serve(&home), "oss", HARMONY);
}

#[test]
fn schemas_and_required_calls_hold_in_each_notation() {
    let home = Home::new();
    let families = [("harmony", HARMONY), ("gemma4", GEMMA), ("lfm2-thinking", LFM)];
    families.iter().for_each(|(name, script)| store(&home, name, script, &format!("RENDERER {name}")));
    let server = serve(&home);
    let schema = json!({ "type": "object", "properties": { "ok": { "const": true } }, "required": ["ok"] });
    for ((name, _), think) in families.into_iter().flat_map(|family| [(family, true), (family, false)]) {
        let ask = |fields| {
            let settings = json!({ "think": think, "parallel_tool_calls": false, "options": { "num_predict": 400, "seed": 1 } });
            let said = server.ok("/api/chat", merged(chat(name, fields), settings))["message"].take();
            assert_eq!(
                said["thinking"].as_str().is_some_and(|text| text.ends_with(THOUGHT)),
                think,
                "{name}: {said}"
            );
            said
        };
        let said = ask(json!({ "format": schema }));
        assert_eq!(
            serde_json::from_str(said["content"].as_str().unwrap()).ok(),
            Some(json!({ "ok": true })),
            "{said}"
        );
        let said = ask(json!({ "tools": tools(), "tool_choice": "required" }));
        assert_eq!(
            [&said["content"], &said["tool_calls"][0]["function"]["name"]],
            ["", "tide"],
            "{name}: {said}"
        );
    }
}

#[test]
fn glm_ends_where_it_would_speak_for_the_user() {
    let home = Home::new();
    store(&home, "glm", &["Ahoy.", "<|user|>", "Rambling", "<|observation|>"], "RENDERER glm-4.7");
    let reply = serve(&home).ok("/api/chat", chat("glm", json!({ "think": false })));
    assert_eq!(reply["message"]["content"], "Ahoy.");
}

#[test]
fn results_with_no_ids_answer_the_calls_in_order() {
    let home = Home::new();
    store(&home, "gemma", GEMMA, "RENDERER gemma4");
    let calls = ["tide", "moon"].map(|name| json!({ "function": { "name": name } }));
    let [first, second] = ["4.5", "full"].map(|result| json!({ "role": "tool", "content": result }));
    let messages = json!([{ "role": "user", "content": "Hi" }, { "role": "assistant", "tool_calls": calls }, first, second]);
    let text = rendered(&serve(&home), "gemma", json!({ "messages": messages }));
    assert!(
        text.contains("response:tide{value:<|\"|>4.5") && text.contains("response:moon{value:<|\"|>full"),
        "{text}"
    );
}

#[test]
fn the_names_outlast_copying_and_pulling_and_an_unknown_one_is_refused() {
    let (home, names) = (Home::new(), "RENDERER qwen3.5\nPARSER qwen3-vl-thinking\n");
    create(&home, "boat", from("llama.gguf") + "TEMPLATE {{ .Prompt }}\n" + names).succeeded();
    keel(&home, "cp boat copy");
    create(&home, "heir", "FROM copy\nSYSTEM Be brief.").succeeded();
    create(&home, "again", keel(&home, "show --modelfile heir")).succeeded();
    assert!(keel(&home, "show --modelfile again").contains(names));
    for line in ["RENDERER cogito", "PARSER cogito"] {
        create(&home, "odd", from("llama.gguf") + line)
            .failed_with(&line.replace("cogito", "\"cogito\" is not"));
    }

    let models = home.0.path().join("models");
    let manifest = models.join("manifests/registry.ollama.ai/library/boat/latest");
    let (served, blobs) = (manifest.clone(), models.join("blobs"));
    let registry = Hub::answering(move |head| {
        let blob =
            head.split(' ').nth(1).unwrap().split_once("/blobs/").map(|(_, digest)| digest.replace(':', "-"));
        let body = fs::read(blob.map_or(served.clone(), |blob| blobs.join(blob))).unwrap();
        [
            format!("HTTP/1.1 200 X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())
                .into_bytes(),
            body,
        ]
        .concat()
    });
    let other = Home::new();
    run(other.keel().args(["pull", "boat"]).env("KEEL_REGISTRY", &registry.url)).succeeded();
    assert!(keel(&other, "show --modelfile boat").contains(names));
    let server = serve(&other);
    assert_eq!(
        rendered(&server, "boat", json!({})),
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n"
    );
    let card = server.ok("/api/show", json!({ "model": "boat" }));
    assert_eq!(card["capabilities"], json!(["completion", "tools", "thinking"]));
}

/// Ollama made these configs, or an earlier release did.
#[test]
fn a_stored_config_is_followed_or_else_its_chats_are_refused() {
    let home = Home::new();
    let models = home.0.path().join("models");
    create(&home, "boat", from("llama.gguf")).succeeded();
    let library = models.join("manifests/registry.ollama.ai/library");
    for (name, renderer, size) in
        [("odd", "cogito", "3B"), ("small", "gemma4", "8.0B"), ("large", "gemma4", "11.9B")]
    {
        let config = json!({ "renderer": renderer, "model_type": size }).to_string();
        let digest = hex::encode(Sha256::digest(&config));
        fs::write(models.join(format!("blobs/sha256-{digest}")), &config).unwrap();
        let mut manifest = read_json(&library.join("boat/latest"));
        (manifest["config"]["digest"], manifest["config"]["size"]) =
            (format!("sha256:{digest}").into(), config.len().into());
        fs::write(library.join("boat").join(name), manifest.to_string()).unwrap();
    }
    let server = serve(&home);
    let unthinking = |model| rendered(&server, model, json!({ "think": false }));
    assert_eq!(unthinking("boat:small"), "<bos><|turn>user\nHi<turn|>\n<|turn>model\n");
    assert_eq!(unthinking("boat:large"), unthinking("boat:small") + "<|channel>thought\n<channel|>");
    server.refuses("/api/chat", chat("boat:odd", json!({})), 400, "a Modelfile that leaves it out");
    assert_eq!(server.ok("/api/show", json!({ "model": "boat:odd" }))["renderer"], "cogito");
    let raw = json!({ "model": "boat:odd", "prompt": "a", "raw": true, "stream": false, "options": { "num_predict": 1 } });
    assert_eq!(server.ok("/api/generate", raw)["done"], true);
}
