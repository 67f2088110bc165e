//! What coding agents ask of the protocols. `tests/clients/test_agents.py` runs the real ones.

use serde_json::{Value, json};

use crate::conversations::{ROUTES, request, serve_telling, told};
use crate::scripted::{self, CALLER, tide};
use crate::support::{Home, Server, events, lines, merged, run};

const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const WRITER: [&str; 5] = [
    "<tool_call>\n{\"name\": \"files__write\", ",
    "\"arguments\": {\"input\": \"One",
    " \\\"two\\\"",
    " three",
    "\"}}\n</tool_call>",
];

fn tell() -> Value {
    json!({ "role": "user", "content": "Tell" })
}

fn streamed(server: &Server, route: &str, fields: Value) -> Vec<Value> {
    let tool = json!({ "type": "function", "name": "files__write", "parameters": { "type": "object" } });
    events(server.post(route, request(route, merged(json!({ "stream": true, "tools": [tool] }), fields))))
}

/// The pieces of a call's arguments, in any protocol.
fn pieces(events: &[Value]) -> Vec<&str> {
    let paths = ["/choices/0/delta/tool_calls/0/function/arguments", "/delta/partial_json", "/delta"];
    events.iter().filter_map(|event| paths.iter().find_map(|path| event.pointer(path)?.as_str())).collect()
}

/// The arguments are not JSON, and a client that closes them finds an error where the text was.
#[track_caller]
fn assert_retracted(events: &[Value], start: &str) {
    let sent = pieces(events).concat();
    assert!(sent.starts_with(start) && serde_json::from_str::<Value>(&sent).is_err(), "{sent}");
    assert!(serde_json::from_str::<Value>(&(sent + "}")).unwrap()["input"]["error"].is_string());
}

fn left_out(server: &Server, route: &str, fields: Value) -> String {
    let response = server.post(route, request(route, fields));
    assert_eq!(response.status(), 200);
    response.headers().get("keel-left-out").map_or("", |names| names.to_str().unwrap()).into()
}

#[test]
fn arguments_are_sent_as_they_are_written() {
    let server = scripted::serve(&WRITER);
    for route in [CHAT, RESPONSES, MESSAGES] {
        let events = streamed(&server, route, json!({}));
        assert_eq!(pieces(&events), [r#"{"input":"One"#, r#" \"two\""#, " three", r#""}"#], "{route}");
    }
}

#[test]
fn a_call_that_is_cut_off_stays_open_and_can_be_sent_back() {
    let server = scripted::serve(&WRITER);
    for (route, path, reason) in [
        (CHAT, "/choices/0/finish_reason", "length"),
        (RESPONSES, "/response/incomplete_details/reason", "max_output_tokens"),
        (MESSAGES, "/delta/stop_reason", "max_tokens"),
    ] {
        let events = streamed(&server, route, json!({ "max_tokens": 4 }));
        assert_retracted(&events, r#"{"input":"One \"two\"""#);
        assert!(events.iter().any(|event| event.pointer(path) == Some(&reason.into())), "{route}");
        assert!(!json!(events).to_string().contains("<tool_call>"));
    }
    let call = json!({ "id": "c", "function": { "name": "tide", "arguments": "{\"port\":\"Co" } });
    let messages = json!([{ "role": "assistant", "tool_calls": [call] }, tell()]);
    assert!(told(&serve_telling(), CHAT, json!({ "messages": messages })).contains(r#"{\"port\":\"Co"#));
}

#[test]
fn a_call_that_turns_out_malformed_is_retracted_or_else_an_error() {
    let server = scripted::serve(&[WRITER[0], WRITER[1], "\", \"input\": \"twice\"}}\n</tool_call>", "More"]);
    for (route, path, reason) in [
        (CHAT, "/choices/0/finish_reason", "tool_calls"),
        (RESPONSES, "/response/output/0/type", "function_call"),
        (MESSAGES, "/delta/stop_reason", "tool_use"),
    ] {
        let events = streamed(&server, route, json!({}));
        assert_retracted(&events, r#"{"input":"One""#);
        assert!(events.iter().any(|event| event.pointer(path) == Some(&reason.into())), "{route}");
        let tagged =
            scripted::serve(&["<tool_call>\n<function=files__write>\n<parameter=input>\nOne and", " no end"]);
        let tools = json!([{ "name": "files__write", "strict": true, "parameters": { "properties": { "input": { "type": "string" } } } }]);
        let events = streamed(&tagged, route, json!({ "tools": tools }));
        assert!(events.last().unwrap().to_string().contains("files__write\\\" is malformed"), "{events:?}");
    }
}

#[test]
fn a_namespaces_custom_tool_is_called_by_its_own_name_with_free_text() {
    // A custom tool's call is constrained, and its last token reaches past the end of that.
    let server = scripted::serve(&WRITER);
    let tools = json!([{ "type": "namespace", "name": "files", "description": "", "tools": [{ "type": "custom", "name": "write" }] }]);
    let events = streamed(&server, RESPONSES, json!({ "tools": tools }));
    assert_eq!(pieces(&events), ["One", " \"two\"", " three"]);
    let call = &events.last().unwrap()["response"]["output"][0];
    let fields = ["type", "namespace", "name", "input"].map(|name| call[name].as_str().unwrap());
    assert_eq!(fields, ["custom_tool_call", "files", "write", "One \"two\" three"]);

    let result =
        json!({ "type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Written" });
    assert_eq!(
        told(&serve_telling(), RESPONSES, json!({ "tools": tools, "input": [call, result, tell()] })),
        r#"[assistant:{"name": "files__write", "arguments": {"input": "One \"two\" three"}}][tool:Written][user:Tell]files__write"#
    );
    let tools = json!([{ "type": "custom", "custom": { "name": "files__write" } }]);
    let reply = server.ok(CHAT, request(CHAT, json!({ "tools": tools })));
    assert_eq!(
        reply["choices"][0]["message"]["tool_calls"][0]["custom"],
        json!({ "name": "files__write", "input": "One \"two\" three" })
    );
}

#[test]
fn only_the_allowed_tools_are_offered() {
    let server = serve_telling();
    let tools: Value =
        ["tide", "moon", "wind"].map(|name| json!({ "type": "function", "name": name })).into();
    let flat = json!({ "type": "allowed_tools", "mode": "auto", "tools": [tools[0], tools[2]] });
    let nested = json!({ "type": "allowed_tools", "allowed_tools": { "mode": "required", "tools": [{ "function": tools[1] }] } });
    assert_eq!(
        told(&server, RESPONSES, json!({ "input": "Tell", "tools": tools, "tool_choice": flat })),
        "[user:Tell]tide,wind"
    );
    assert_eq!(
        told(&server, CHAT, json!({ "messages": [tell()], "tools": tools, "tool_choice": nested })),
        "[user:Tell]moon"
    );
    let fields = json!({ "tools": [tools[0]], "tool_choice": flat });
    server.refuses(RESPONSES, request(RESPONSES, fields), 400, "allowed tool 1 is not among");
}

#[test]
fn nothing_is_dropped_unsaid() {
    let server = scripted::serve(&["Noon."]);
    for route in ROUTES {
        assert_eq!(left_out(&server, route, json!({ "user": "me", "tools": [tide()] })), "", "{route}");
        let fields = json!({ "tools": [{ "type": "web_search" }], "min_tokens\r\n": 5 });
        assert_eq!(left_out(&server, route, fields), "min_tokens__, web_search", "{route}");
        server.refuses(
            route,
            request(route, json!({ "tools": [{ "type": "bash_20250124", "name": "bash" }] })),
            400,
            "bash_20250124",
        );
        let unread = json!({ "documents": [{ "text": "Noon" }], "add_generation_prompt": false });
        assert_eq!(left_out(&server, route, unread), "add_generation_prompt, documents", "{route}");
        let refused = json!({
            "mcp_servers": [{}], "enable_thinking": "false", "reasoning": "none", "thinking": { "type": "disable" },
            "tool_choice": { "type": "allowed_tools", "tools": ["tide"] },
        });
        for (name, value) in refused.as_object().unwrap() {
            server.refuses(route, request(route, json!({ name: value })), 400, "");
        }
    }
    server.refuses(
        RESPONSES,
        request(RESPONSES, json!({ "input": [{ "type": "compaction" }] })),
        400,
        "compaction",
    );
}

#[test]
fn the_model_is_told_of_an_image_in_a_result_and_goes_on() {
    let server = serve_telling();
    let url = "data:image/png;base64,AAAA";
    let text = |kind: &str| json!({ "type": kind, "text": "Chart" });
    let block = json!({ "type": "tool_result", "content": [text("text"), { "type": "image", "source": { "data": "AAAA" } }] });
    let output = json!({ "type": "function_call_output", "output": [text("input_text"), { "type": "input_image", "image_url": url }] });
    let parts = json!([text("text"), { "type": "image_url", "image_url": { "url": url } }]);
    let cases = [
        (
            "/api/chat",
            json!({ "messages": [{ "role": "tool", "content": "Chart", "images": ["AAAA"] }, tell()] }),
        ),
        (CHAT, json!({ "messages": [{ "role": "tool", "content": parts }, tell()] })),
        (
            CHAT,
            json!({ "messages": [{ "role": "tool", "content": "" }, { "role": "user", "content": parts }, tell()] }),
        ),
        (RESPONSES, json!({ "input": [output, tell()] })),
        (MESSAGES, json!({ "messages": [{ "role": "user", "content": [block] }, tell()] })),
    ];
    for (route, fields) in cases {
        let prompt = told(&server, route, fields);
        assert!(prompt.contains(":Chart  [An image was left out here"), "{route}: {prompt}");
    }
    server.refuses(
        CHAT,
        request(CHAT, json!({ "messages": [{ "role": "user", "content": parts }] })),
        400,
        "images",
    );
}

#[test]
fn anthropics_blocks_and_later_instructions_reach_the_model() {
    let text = |text: &str| json!({ "type": "text", "text": text });
    let added = json!({ "type": "tool_addition", "tool": { "type": "tool_definition", "definition": { "name": "moon" } } });
    let removed = json!({ "type": "tool_removal", "tool": { "type": "tool_reference", "name": "tide" } });
    let failed =
        json!({ "type": "tool_result", "tool_use_id": "c", "is_error": true, "content": "No such port" });
    let document =
        json!({ "type": "document", "title": "Almanac", "source": { "type": "text", "data": "Noon" } });
    let fields = json!({
        "system": [text("x-anthropic-billing-header: cc_version=2.1; cch=1a2b;"), text("Be brief")], "tools": [tide()],
        "messages": [{ "role": "user", "content": [failed, document] }, { "role": "system", "content": [added, removed] }, tell()],
    });
    assert_eq!(
        told(&serve_telling(), MESSAGES, fields),
        "[system:Be brief][tool:Error: No such port][user:Almanac Noon]\
         [system:The tool moon can now be called.  The tool tide can no longer be called.][user:Tell]moon"
    );
}

#[test]
fn every_protocol_reports_what_the_cache_gave_and_took() {
    let server = scripted::serve(CALLER);
    let paths = [
        ["/prompt_eval_count", "/prompt_eval_cached_count", "/prompt_eval_cache_write_count"],
        [
            "/usage/prompt_tokens",
            "/usage/prompt_tokens_details/cached_tokens",
            "/usage/prompt_tokens_details/cache_write_tokens",
        ],
        [
            "/usage/input_tokens",
            "/usage/input_tokens_details/cached_tokens",
            "/usage/input_tokens_details/cache_write_tokens",
        ],
        ["/usage/input_tokens", "/usage/cache_read_input_tokens", "/usage/cache_creation_input_tokens"],
    ];
    for (index, (route, paths)) in ROUTES.into_iter().zip(paths).enumerate() {
        // Each `~` is a token, so with the template's own there are three pages of 64, and some more.
        let asked = json!([{ "role": "user", "content": format!("{index}{}", "~".repeat(200)) }]);
        let fields = request(route, json!({ if route == RESPONSES { "input" } else { "messages" }: asked }));
        let [first, second] = [(); 2].map(|()| {
            let reply = server.ok(route, &fields);
            paths.map(|path| reply.pointer(path).and_then(Value::as_u64).unwrap())
        });
        let input = if route == MESSAGES { 9..64 } else { 201..256 };
        assert!(input.contains(&first[0]), "{route}: {first:?}");
        assert_eq!([first, second], [[first[0], 0, 192], [first[0], 192, 0]], "{route}");
    }
    assert!(
        server
            .get("/metrics")
            .text()
            .unwrap()
            .contains("keel_cached_tokens_total{model=\"scripted:latest\"} 768")
    );
}

#[test]
fn a_silent_stream_has_a_heartbeat() {
    // No token comes within a millisecond of a prompt this long.
    let server = scripted::serve_with(&["Noon."], &[("KEEL_HEARTBEAT", "1ms")]);
    for (index, route) in ROUTES.into_iter().enumerate() {
        let asked = json!([{ "role": "user", "content": format!("{index}{}", "~".repeat(6000)) }]);
        let fields = json!({ if route == RESPONSES { "input" } else { "messages" }: asked, "stream": true });
        let response = server.post(route, request(route, fields));
        let sent = if route == "/api/chat" { lines(response).collect() } else { events(response) };
        let before: Vec<_> = sent.iter().take_while(|event| !event.to_string().contains("Noon.")).collect();
        let is_beat = |event: &&&Value| {
            [&event["message"]["content"], &event["choices"][0]["delta"]["content"]].contains(&&json!(""))
                || ["ping", "response.in_progress"].contains(&event["type"].as_str().unwrap_or_default())
        };
        assert!(before.len() < sent.len() && before.iter().filter(is_beat).count() > 1, "{route}: {sent:?}");
    }
}

#[cfg(unix)]
#[test]
fn launch_gives_an_agent_a_server_and_returns_its_status() {
    use std::os::unix::fs::PermissionsExt;

    let home = Home::new();
    let model = scripted::write(home.0.path(), &["Noon."]);
    let launch = |model: &std::path::Path| {
        let mut command = home.keel();
        command
            .args(["launch", "claude", "--context", "40000", "--model"])
            .arg(model)
            .args(["--", "-p", "a b"]);
        run(command.env("PATH", home.0.path()).env("ANTHROPIC_API_KEY", "secret"))
    };
    launch(&model).failed_with("npm install -g @anthropic-ai/claude-code");

    let agent = home.0.path().join("claude");
    let script = format!(
        "#!/bin/sh\necho \"$2 $ANTHROPIC_MODEL $CLAUDE_CODE_MAX_CONTEXT_TOKENS $ANTHROPIC_API_KEY\"\n\
         export KEEL_HOST=$ANTHROPIC_BASE_URL\n{0} ps 2>&1\nKEEL_API_KEY=$ANTHROPIC_AUTH_TOKEN {0} run scripted Hi\nexit 7",
        env!("CARGO_BIN_EXE_keel")
    );
    std::fs::write(&agent, script).unwrap();
    std::fs::set_permissions(&agent, std::fs::Permissions::from_mode(0o755)).unwrap();
    let ran = launch(&model);
    let lines: Vec<_> = ran.output.lines().collect();
    assert!(ran.code == Some(7) && lines[1].contains("needs its API key"), "{} {}", ran.output, ran.errors);
    assert_eq!([lines[0], lines[2]], ["a b scripted:latest 40000 ", "Noon."]);
    launch("llama.gguf".as_ref()).failed_with("not taught to call tools");
}
