//! Input past each stated limit is refused, by a server whose memory and processor time are capped.

use reqwest::Method;
use serde_json::{Value, json};

use crate::scripted;
use crate::support::{Home, Server, merged, outcome};

/// One GiB of data, and two minutes of processor time.
fn capped(home: &Home) -> Server {
    Server::from(home.keel_after("ulimit -d 1048576; ulimit -t 120").args(["serve", "llama.gguf"]))
}

fn assert_refused(cases: impl IntoIterator<Item = (&'static str, Value, u16, &'static str)>) {
    let home = Home::new();
    let server = capped(&home);
    let expected = outcome(server.stream("Hello", 8));
    for (route, fields, status, words) in cases {
        let usual = json!({ "model": "llama", "prompt": "Hi", "messages": [{ "role": "user", "content": "Hi" }], "stream": false });
        let reply = server.refuses(route, merged(usual, fields), status, words);
        assert!(reply.to_string().len() < 1000, "the refusal with {words:?} quotes too much");
    }
    assert_eq!(outcome(server.stream("Hello", 8)), expected);
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!({}), |inner, _| json!({ "items": inner }))
}

#[test]
fn requests_that_are_too_large() {
    let (long, turn) = ("word ".repeat(5 << 20), json!({ "role": "user", "content": "a" }));
    assert_refused([
        ("/api/generate", json!({ "prompt": "a".repeat(32 << 20) }), 413, "at most 33554432 bytes"),
        ("/api/generate", json!({ "context": vec![0; 2_000_001] }), 413, "2000000 values"),
        ("/api/generate", json!({ "other": vec![json!({ "a": 0 }); 300_000] }), 413, "2000000 values"),
        ("/api/generate", json!({ "other": nested(128) }), 400, "recursion limit"),
        ("/api/generate", json!({ "prompt": long }), 400, "far more than a context"),
        ("/api/generate", json!({ "model": long }), 400, "invalid model name"),
        ("/api/generate", json!({ "options": { "seed": long } }), 400, "options.seed"),
        ("/api/generate", json!({ "options": { "stop": vec!["a"; 257] } }), 400, "at most 256 stop strings"),
        ("/api/generate", json!({ "options": { "stop": ["a".repeat(1025)] } }), 400, "1024 bytes each"),
        ("/api/chat", json!({ "messages": vec![turn; 10_001] }), 400, "at most 10000 messages"),
        (
            "/api/chat",
            json!({ "tools": vec![json!({ "name": "a" }); 1025], "tool_choice": "required" }),
            400,
            "at most 1024 tools",
        ),
        ("/api/tokenize", json!({ "content": long }), 400, "at most 8388608 bytes"),
        ("/api/embed", json!({ "input": vec!["a"; 16_385] }), 400, "at most 16384 texts"),
        ("/api/embed", json!({ "input": long }), 400, "4194304 bytes each"),
        ("/v1/completions", json!({ "prompt": "a".repeat(1 << 20) }), 400, "the context holds 2048"),
        (
            "/api/create",
            json!({ "from": "llama", "template": "Gr\u{fffd}ezi {{ .Prompt }}" }),
            400,
            "was not UTF-8",
        ),
        ("/v1/completions", json!({ "n": 129 }), 400, "between 1 and 128"),
        (
            "/v1/completions",
            json!({ "n": 128, "prompt": "a ".repeat(1 << 19) }),
            400,
            "the context holds 2048",
        ),
    ]);
}

#[test]
fn schemas_that_cannot_be_followed() {
    let refer = |index: usize| json!({ "$ref": format!("#/$defs/{index}") });
    let linked = |count, link: &dyn Fn(Value) -> Value| {
        let definitions = (0..count).map(|index| (index.to_string(), link(refer(index + 1))));
        merged(
            refer(0),
            json!({ "$defs": definitions.chain([(count.to_string(), json!({ "type": "object" }))]).collect::<Value>() }),
        )
    };
    let schemas = [
        (nested(65), "nests more than 64 deep"),
        (json!({ "enum": ["a".repeat(1 << 20)] }), "over 1048576 bytes"),
        (json!({ "type": "ship" }), "cannot be followed"),
        (json!({ "type": "integer", "minimum": 2, "maximum": 1 }), "cannot be followed"),
        (json!({ "$ref": "http://127.0.0.1:1/schema" }), "cannot be followed"),
        (json!({ "type": "string", "pattern": "(" }), "cannot be followed"),
        (json!({ "type": "string", "pattern": "(".repeat(100_000) }), "cannot be followed"),
        (json!({ "$ref": "#" }), "cannot be followed"),
        (linked(20_000, &|next| next), "over 4096 levels"),
        (merged(linked(4000, &|next| next), json!({ "type": "array" })), "cannot be followed"),
        (
            linked(
                40,
                &|next| json!({ "allOf": [{ "anyOf": [next, { "required": ["a"] }] }, { "anyOf": [next, { "required": ["b"] }] }] }),
            ),
            "cannot be followed",
        ),
    ];
    assert_refused(schemas.map(|(schema, words)| ("/api/generate", json!({ "format": schema }), 400, words)));
}

#[test]
fn templates_that_would_not_end() {
    let doubled =
        |step: &str| format!("{{{{ $a := .Prompt }}}}{{{{ range 99 }}}}{{{{ $a = {step} }}}}{{{{ end }}}}");
    let templates = [
        ("a".repeat((1 << 20) + 1), "over 1048576 bytes"),
        ("{{ range 9999 }}{{ range 9999 }}{{ end }}{{ end }}".into(), "template"),
        (format!("{{{{ range 99999 }}}}{}{{{{ end }}}}", "a".repeat(9999)), "wrote over 67108864 bytes"),
        (doubled("print $a $a"), "steps"),
        (doubled("json $a"), "steps"),
        (
            r#"{{ $a := printf "%65000d" 1 }}{{ range 999999 }}{{ $b := slice $a 1 }}{{ end }}"#.into(),
            "steps",
        ),
        (doubled(&format!("print {}", "$a ".repeat(5000))), "steps"),
        (doubled(&format!("printf \"{}\" $a", "%[1]s".repeat(5000))), "template"),
        (format!("{{{{ printf \"{}\" {} }}}}", "%999999d".repeat(5000), "1 ".repeat(5000)), "template"),
        (r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#.into(), "template"),
        (format!("{{{{ {}1{} }}}}", "(".repeat(100_000), ")".repeat(100_000)), "template"),
        ("{{ if 1 }}".repeat(50_000) + &"{{ end }}".repeat(50_000), "template"),
        (format!("{{{{ if 0 }}}}{}{{{{ end }}}}", "{{ else if 0 }}".repeat(50_000)), "template"),
    ];
    assert_refused(
        templates.map(|(template, words)| ("/api/generate", json!({ "template": template }), 400, words)),
    );
}

#[test]
fn a_models_own_template_that_would_not_end_costs_only_its_own_chats() {
    let grown = |step: &str, rounds: usize, end: &str| {
        format!(
            "{{% set n = namespace(l=['a']) %}}{{% for i in range({rounds}) %}}{{% set n.l = {step} %}}{{% endfor %}}{{{{ {end} }}}}"
        )
    };
    let large =
        |body: &str| format!("{{% set s = 'a' * 4000000 %}}{{% set many = range(99999) | list %}}{body}");
    let templates = [
        grown("[n.l, n.l]", 40, "n.l | tojson"),
        grown("{'a': n.l, 'b': n.l}", 40, "n.l"),
        grown("(n.l, n.l)", 40, "n.l == n.l"),
        grown("[n.l] * 9", 40, "n.l ~ ''"),
        grown("n.l + n.l", 40, "n.l | join"),
        grown("n.l | string + n.l | string", 40, "n.l"),
        grown("[n.l]", 99999, "n.l"),
        grown("[n]", 1, "n.l"),
        grown("loop", 2, "n.l"),
        "{% macro f(a, k) %}{{ f([a, a], k - 1) if k else a }}{% endmacro %}{{ f(1, 40) }}".into(),
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(),
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}".into(),
        "{% for a in range(99999) %}{{ 'a' * 9999 }}{% endfor %}".into(),
        "{% for a in [1] %}{{ loop.changed(loop) }}{% endfor %}".into(),
        "{% block b %}".to_string() + &grown("[n.l, n.l]", 40, "n.l") + "{% endblock %}",
        "{{ '{:>999999999999}'.format(1) }}".into(),
        "{{ '%999999999999d' | format(1) }}".into(),
        "{{ (' ' * 8000000).split(' ') }}".into(),
        "{{ strftime_now('%255Y' * 999999) }}".into(),
        large("{{ ('{0}' * 99999).format(s) }}"),
        large("{{ s.strip('b' * 4000000 + 'a') }}"),
        large("{{ [s] | map('trim', 'b' * 4000000 + 'a') }}"),
        large("{{ s.replace('a', s) }}"),
        large("{{ s | replace('a', s) }}"),
        large("{{ many | join(s) }}"),
        large("{{ many | groupby('x', default=s) }}"),
        large("{{ many | tojson(separators=[s, s]) }}"),
        large("{% set t = s.upper().lower() %}{% for a in many %}{{ [s] == [t] }}{% endfor %}"),
        format!("{{{{ 1{} }}}}", " + a".repeat(200_000)),
        format!("{{{{ {}1{} }}}}", "(".repeat(900), ")".repeat(900)),
        format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(80_000)),
        "a".repeat((1 << 20) + 1),
    ];
    let home = Home::new();
    let (folder, server) = (scripted::write(home.0.path(), &["Ahoy"]), |folder| {
        Server::from(home.keel_after("ulimit -d 1048576; ulimit -t 120").arg("serve").arg(folder))
    });
    let server = server(&folder);
    for template in templates {
        std::fs::write(folder.join("chat_template.jinja"), &template).unwrap();
        let request = json!({ "model": "scripted", "prompt": "Hi", "stream": false, "keep_alive": "5m" });
        let reply = server.post("/api/generate", &request);
        assert_eq!(reply.status(), 400, "{template:.200}");
        let words = reply.text().unwrap();
        assert!(
            words.contains("template failed") && !words.contains("leaves out"),
            "{template:.200}: {words}"
        );
        if template.contains("'a' * 9999 ") {
            let long = merged(request.clone(), json!({ "prompt": "a ".repeat(3 << 19) }));
            std::thread::scope(|scope| {
                (0..8).for_each(|_| {
                    drop(scope.spawn(|| server.refuses("/api/generate", &long, 400, "template failed")))
                });
            });
        }
        assert_eq!(server.ok("/api/generate", merged(request, json!({ "raw": true })))["response"], "Ahoy");
        server.ok("/api/generate", json!({ "model": "scripted", "keep_alive": 0 }));
        crate::support::eventually("it is unloaded", || server.get_json("/api/ps")["models"] == json!([]));
    }
}

#[test]
fn a_compressed_body_is_held_to_the_same_size() {
    let home = Home::new();
    let server = capped(&home);
    let post = |bytes: Vec<u8>| {
        server
            .request(Method::POST, "/api/chat")
            .header("content-encoding", "zstd")
            .body(bytes)
            .send()
            .unwrap()
            .status()
    };
    // A frame with a window of 128 KiB: blocks that each repeat a space 128 Ki times, and a last one of text.
    let frame = |blocks: usize| {
        [
            &b"\x28\xb5\x2f\xfd\x00\x38"[..],
            &b"\x02\x00\x10 ".repeat(blocks),
            b"\x89\x00\x00{\"model\":\"llama\"}",
        ]
        .concat()
    };
    assert_eq!([post(frame(2)), post(frame(1 << 20)), post(b"{}".into())], [200, 413, 400]);
}
