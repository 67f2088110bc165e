//! What goes wrong between a request and its prompt, or between tokens and their reply, in other runners' bug reports.

use serde_json::{Value, json};

use crate::replies::{ask, chat, tools};
use crate::scripted::{self, serve_configured};
use crate::store::create;
use crate::support::{Home, Server, merged, read_json, run};

pub const ROUTES: [&str; 4] = ["/api/chat", "/v1/chat/completions", "/v1/responses", "/v1/messages"];
const TURNS: &str = "{% for message in messages %}[{{ message.role }}:{{ message.content }}]{% endfor %}";

/// Says "Hi" to `scripted`, in the route's own words.
pub fn request(route: &str, fields: Value) -> Value {
    let asked = if route == "/v1/responses" { "input" } else { "messages" };
    let mut request =
        json!({ "model": "scripted", asked: [{ "role": "user", "content": "Hi" }], "stream": false });
    if route == "/v1/messages" {
        request["max_tokens"] = 999.into();
    }
    merged(request, fields)
}

/// A whole reply's thinking and text.
fn said(reply: &Value) -> [String; 2] {
    let listed = |name: &str| reply[name].as_array().into_iter().flatten();
    let joined = |texts: Vec<&Value>| texts.into_iter().filter_map(Value::as_str).collect();
    let messages = [&reply["message"], &reply["choices"][0]["message"]];
    let thinking = listed("content")
        .map(|block| &block["thinking"])
        .chain(listed("output").map(|item| &item["summary"][0]["text"]));
    let text = listed("content")
        .map(|block| &block["text"])
        .chain(listed("output").map(|item| &item["content"][0]["text"]));
    [
        joined(thinking.chain([&messages[0]["thinking"], &messages[1]["reasoning"]]).collect()),
        joined(text.chain(messages.map(|message| &message["content"])).collect()),
    ]
}

pub fn rendered(server: &Server, fields: Value) -> String {
    ask(server, merged(fields, json!({ "_debug_render_only": true })))["_debug_info"]["rendered_template"]
        .as_str()
        .unwrap()
        .into()
}

/// The prompt of any route, which a template tells by refusing with it.
pub fn serve_telling() -> Server {
    let template = "{% if 'Tell' in messages[-1].content %}{% set all %}{% for message in messages %}[{{ message.role }}:\
        {{ message.content }}{% for call in message.tool_calls %}{{ call.function | tojson }}{% endfor %}]{% endfor %}\
        {{ (tools or []) | map(attribute='function.name') | join(',') }}{% endset %}{{ raise_exception(all) }}{% endif %}\
        {{ tools | tojson }}{{ messages | tojson }}<tool_call>?";
    serve_configured(&["Noon."], json!({ "chat_template": template }))
}

#[track_caller]
pub fn told(server: &Server, route: &str, fields: Value) -> String {
    let reply = server.refuses(route, request(route, fields), 400, "template failed");
    let message = reply["error"]["message"].as_str().or(reply["error"].as_str()).unwrap();
    message[message.find('[').unwrap()..].rsplit_once(" (in ").unwrap().0.into()
}

fn with_template(template: impl Into<Value>) -> Server {
    serve_configured(&["Noon."], json!({ "chat_template": template.into() }))
}

fn messages(turns: &[(&str, &str)]) -> Value {
    json!({ "messages": turns.iter().map(|(role, content)| json!({ "role": role, "content": content })).collect::<Value>() })
}

#[test]
fn a_bare_value_takes_its_type_from_the_schema_however_that_names_it() {
    let parameters =
        ["a", "b", "c", "d"].map(|name| format!("<parameter={name}>\n3.10\n</parameter>\n")).concat();
    let server =
        scripted::serve(&["<tool_call>\n<function=pin>\n", &parameters, "</function>\n</tool_call>"]);
    let properties = json!({
        "a": { "anyOf": [{ "type": "string" }, { "type": "null" }] }, "b": { "type": ["string", "null"] },
        "c": { "$ref": "#/$defs/version" }, "d": { "type": "number" },
    });
    let schema = json!({ "properties": properties, "$defs": { "version": { "type": "string" } } });
    let reply = ask(&server, json!({ "tools": [{ "function": { "name": "pin", "parameters": schema } }] }));
    let arguments = &reply["message"]["tool_calls"][0]["function"]["arguments"];
    assert_eq!(*arguments, json!({ "a": "3.10", "b": "3.10", "c": "3.10", "d": 3.1 }));

    let server =
        scripted::serve(&["<tool_call>\n<function=pin>\n<parameter=a>\n12\n</parameter>\n</function>"]);
    let text = json!({ "type": "string" });
    for schema in [
        json!({ "$ref": "#/$defs/all", "$defs": { "all": { "properties": { "a": text } } } }),
        json!({ "additionalProperties": text }),
    ] {
        let reply =
            ask(&server, json!({ "tools": [{ "function": { "name": "pin", "parameters": schema } }] }));
        assert_eq!(reply["message"]["tool_calls"][0]["function"]["arguments"], json!({ "a": "12" }));
    }
}

#[test]
fn tools_that_the_template_would_not_print_reach_the_model() {
    let server = with_template(format!(
        "{{% if tools and messages[0].role == 'system' %}}{{{{ tools | tojson }}}}{{% endif %}}{TURNS}"
    ));
    assert!(rendered(&server, json!({ "tools": tools() })).contains("High water"));
    let shown = rendered(
        &server,
        merged(messages(&[("system", "Be brief"), ("user", "Hi")]), json!({ "tools": tools() })),
    );
    assert_eq!(shown.matches("High water").count(), 1, "{shown}");
}

#[test]
fn a_template_gets_the_variables_that_transformers_gives_it() {
    let template = "{{ pad_token }} {{ unk_token }} {{ boi_token }} {{ documents is none }} {{ enable_thinking }} {{ style }} \
        {{ messages[0].content }}";
    let settings = json!({
        "chat_template": template, "pad_token": "<|im_end|>", "unk_token": { "content": "<|im_start|>" },
        "extra_special_tokens": { "boi_token": "!" },
    });
    let server = serve_configured(&["Noon."], settings);
    let given = json!({ "chat_template_kwargs": { "enable_thinking": false, "style": "terse" } });
    assert_eq!(rendered(&server, given), "<|im_end|> <|im_start|> ! True False terse Hi");
    let own = json!({ "chat_template_kwargs": { "messages": [] } });
    server.refuses("/api/chat", chat("scripted", own), 400, "messages is Keel's to set");
}

#[test]
fn the_template_named_tool_use_writes_chats_that_have_tools() {
    let home = Home::new();
    let folder = scripted::write(home.0.path(), &["Noon."]);
    let [plain, with_tools] = [format!("Plain{TURNS}"), format!("{{{{ tools[0].function.name }}}}{TURNS}")];
    let named =
        json!([{ "name": "default", "template": plain }, { "name": "tool_use", "template": with_tools }]);
    let settings = folder.join("tokenizer_config.json");
    std::fs::write(&settings, merged(read_json(&settings), json!({ "chat_template": named })).to_string())
        .unwrap();
    let check = |model: &std::path::Path| {
        let server = Server::from(home.keel().arg("serve").arg(model));
        assert_eq!(rendered(&server, json!({})), "Plain[user:Hi]");
        assert_eq!(rendered(&server, json!({ "tools": tools() })), "tide[user:Hi]");
    };
    check(&folder);
    // Newer releases of transformers save each in a file.
    std::fs::write(&settings, json!({ "eos_token": "<|im_end|>" }).to_string()).unwrap();
    std::fs::write(folder.join("chat_template.jinja"), plain).unwrap();
    std::fs::create_dir(folder.join("additional_chat_templates")).unwrap();
    std::fs::write(folder.join("additional_chat_templates/tool_use.jinja"), with_tools).unwrap();
    check(&folder);
    let converted = home.0.path().join("scripted.gguf");
    run(home.keel().arg("convert").arg(&folder).arg("-o").arg(&converted)).succeeded();
    check(&converted);
}

#[test]
fn turns_are_folded_for_a_template_that_wants_them_to_alternate() {
    let server = with_template(format!(
        "{{% for message in messages %}}{{% if message.role != ['user', 'assistant'][loop.index0 % 2] %}}\
         {{{{ raise_exception('Roles must alternate') }}}}{{% endif %}}{{% endfor %}}{TURNS}"
    ));
    let turns =
        [("system", "Be brief"), ("user", "Hi"), ("assistant", "Ho"), ("user", "One"), ("user", "Two")];
    assert_eq!(rendered(&server, messages(&turns)), "[user:Be brief\n\nHi][assistant:Ho][user:One\n\nTwo]");
}

#[test]
fn an_answer_with_no_content_is_empty_text() {
    let turns = json!([{ "role": "user", "content": "Hi" }, { "role": "assistant", "content": null }, { "role": "user", "content": "Tell" }]);
    let server = serve_telling();
    for route in ROUTES {
        let fields = json!({ if route == "/v1/responses" { "input" } else { "messages" }: turns });
        assert_eq!(told(&server, route, fields), "[user:Hi][assistant:][user:Tell]", "{route}");
    }
}

#[test]
fn a_stop_string_may_have_a_special_token_in_it() {
    let server = scripted::serve(&["Done.", "<|mark|>", "us", "er", " goes on"]);
    for (stop, text) in
        [("<|mark|>user", "Done."), (".<|mark|>", "Done"), ("<|mark|>usual", "Done.user goes on")]
    {
        assert_eq!(
            ask(&server, json!({ "options": { "stop": [stop, "mark"] } }))["message"]["content"],
            text,
            "{stop}"
        );
    }
}

#[test]
fn a_go_template_indexes_a_propertys_types() {
    let home = Home::new();
    let template = "{{ range .Tools }}{{ range $name, $p := .Function.Parameters.Properties }}{{ $name }}: {{ index $p.Type 0 }}\
        {{ end }} in {{ .Function.Name }}{{ end }}{{ range .Messages }} {{ .Content }}{{ end }}";
    let folder = scripted::write(home.0.path(), &["Noon."]);
    create(&home, "typed", format!("FROM {}\nTEMPLATE \"\"\"{template}\"\"\"", folder.display())).succeeded();
    let server = Server::from(home.keel().arg("serve"));
    assert_eq!(rendered(&server, json!({ "model": "typed", "tools": tools() })), "port: string in tide Hi");
}

#[test]
fn mistrals_call_may_have_an_id() {
    let script = ["[TOOL_CALLS]", "tide", "[CALL_ID]", "a1b2c3d4e", "[ARGS]", "{\"port\": \"Cork\"}"];
    let template = format!("{{{{ tools | tojson }}}}{{# [TOOL_CALLS] #}}{TURNS}");
    let reply =
        ask(&serve_configured(&script, json!({ "chat_template": template })), json!({ "tools": tools() }));
    assert_eq!(
        reply["message"]["tool_calls"][0]["function"],
        json!({ "index": 0, "name": "tide", "arguments": { "port": "Cork" } })
    );
}

#[test]
fn a_format_leaves_thinking_to_the_model_and_the_request() {
    let schema = json!({ "type": "object", "properties": { "ok": { "const": true } }, "required": ["ok"] });
    let answer = "{\"ok\":true}";
    let direct = scripted::serve(&[answer]);
    let thinker = scripted::serve(&["<th", "ink>", "Hm.", "</think>", answer]);
    for route in ROUTES {
        let ask = |server: &Server, more| {
            said(&server.ok(route, request(route, merged(json!({ "format": schema }), more))))
        };
        assert_eq!(ask(&direct, json!({})), ["", answer], "{route}");
        assert_eq!(ask(&thinker, json!({})), ["Hm.", answer], "{route}");
        let [thinking, text] = ask(&thinker, json!({ "think": false }));
        assert_eq!(
            (&*thinking, serde_json::from_str(&text).ok()),
            ("", Some(json!({ "ok": true }))),
            "{route}"
        );
    }
}

#[test]
fn a_model_of_random_weights_follows_pydantics_decimal_and_zods_optional() {
    let server = Server::start();
    let decimal = json!({ "type": "string", "maxLength": 3, "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$" });
    let optional = json!({ "anyOf": [{ "not": {} }, { "type": "string", "maxLength": 3 }] });
    let properties = json!({ "price": decimal, "note": optional });
    let schema = json!({ "type": "object", "properties": properties, "required": ["price", "note"] });
    for seed in 0..40 {
        let fields = json!({ "format": schema, "options": { "seed": seed, "temperature": 3, "top_k": 0, "top_p": 1 } });
        let reply = server.ok("/api/chat", chat("llama", fields));
        let answer: Value = serde_json::from_str(reply["message"]["content"].as_str().unwrap()).unwrap();
        assert!(
            answer["price"].as_str().unwrap().parse::<f64>().is_ok() && answer["note"].is_string(),
            "{answer}"
        );
    }
}

#[test]
fn each_way_to_turn_thinking_off_works_on_every_route() {
    // The scripted template closes the thinking if it is off, and the model goes on from the prompt's last token.
    let server = scripted::serve(&["<think>", "Hm.", "</think", ">", "Noon."]);
    let ways = [
        json!({ "think": false }),
        json!({ "reasoning_effort": "none" }),
        json!({ "reasoning": { "effort": "none" } }),
        json!({ "thinking": { "type": "disabled" } }),
        json!({ "enable_thinking": false }),
        json!({ "chat_template_kwargs": { "enable_thinking": false }, "reasoning_effort": "high" }),
    ];
    for route in ROUTES {
        assert_eq!(said(&server.ok(route, request(route, json!({})))), ["Hm.", "Noon."], "{route}");
        for way in &ways {
            assert_eq!(said(&server.ok(route, request(route, way.clone()))), ["", "Noon."], "{route} {way}");
        }
    }
}

#[test]
fn thinking_never_lands_in_the_answer() {
    let plain = json!({ "chat_template": TURNS });
    let opened = json!({ "chat_template": format!("{TURNS}<think>\n\n") });
    let begun = messages(&[("user", "Hi"), ("assistant", "<think>Well")]);
    let cases = [
        (&["<think>", "Hm.", "</think>", "Noon."][..], &plain, json!({}), "Hm."),
        (
            &["<think>", "Hm.", "</think>\n", "<think>Again.", "</think>", "Noon."],
            &plain,
            json!({}),
            "Hm.Again.",
        ),
        (&["Hm.", "</think>", "Noon."], &opened, json!({ "think": false }), "Hm."),
        (&["</think>\n\n", "Noon."], &json!({}), json!({ "think": false }), ""),
        (&["Hm.", "</think>", "Noon."], &json!({}), begun, "Hm."),
    ];
    for (script, settings, fields, thinking) in cases {
        assert_eq!(
            said(&ask(&serve_configured(script, settings.clone()), fields)),
            [thinking, "Noon."],
            "{script:?}"
        );
    }
}

#[test]
fn a_budget_ends_the_thinking() {
    // The closing tag's last token is `>`, which leads to the answer.
    let server = scripted::serve(&["<think>", "One.", "Two.", "Three.", "Four.", "</think", ">", "Noon."]);
    let fields = json!({ "thinking": { "type": "enabled", "budget_tokens": 3 } });
    assert_eq!(said(&server.ok("/v1/messages", request("/v1/messages", fields))), ["One.Two.", "Noon."]);
}
