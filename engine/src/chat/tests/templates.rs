//! Chat templates against Jinja2, as `transformers` sets it up.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::chat::{ChatTemplate, Conversation, Dialect, Marks, Writer};
use crate::conversation::{Message, Tool, ToolCall};
use crate::testing::{fixture_json, outside_folder};

fn render(source: &str, messages: &Value, tools: Option<&Value>) -> Result<String, String> {
    let template = ChatTemplate::new(source, ["<s>".into(), "</s>".into()]);
    template.render(messages, tools).map_err(|error| error.to_string())
}

#[test]
fn templates_have_what_transformers_gives_them() {
    let messages = json!([{ "role": "user", "content": " <é> " }]);
    let render = |source| render(source, &messages, None);
    let cases = [
        ("{{ bos_token }}{{ messages[0].content.strip() }}{{ eos_token }}", "<s><é></s>"),
        ("{{ messages | tojson }}", r#"[{"role": "user", "content": " <é> "}]"#),
        ("{{ messages[0] | tojson(sort_keys=true) }}", r#"{"content": " <é> ", "role": "user"}"#),
        ("{{ [0.00001, 1e22, 1e15, 2.0] | tojson }}", "[1e-05, 1e+22, 1000000000000000.0, 2.0]"),
        ("  {% if messages is sequence %}\r\n{{ 'a' | safe }}\r\n  {% endif %}\r\n", "a\n"),
        ("{% generation %}\nb{% endgeneration %}", "b"),
    ];
    for (source, expected) in cases {
        assert_eq!(render(source).unwrap(), expected, "{source}");
    }
    assert!(render("{{ raise_exception('no system role') }}").unwrap_err().contains("no system role"));
}

/// The expected texts are Jinja2's.
#[test]
fn bounding_a_template_changes_no_result() {
    let cases = [
        (
            "{% set n = namespace(l=[], s='') %}{% for i in range(3) %}{% set n.l = n.l + [i] %}{% set n.s = n.s ~ i %}{% endfor %}{{ n.l[1:] | join('-') }} {{ n.s }}",
            "1-2 012",
        ),
        (
            "{% set n = namespace({'a': 1}, b=2) %}{% macro up(space) %}{% set space.a = space.a + space.b %}{% endmacro %}{{ up(space=n) }}{{ n.a }}",
            "3",
        ),
        (
            "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x }}{% else %}none{% endfor %}",
            "123",
        ),
        (
            "{% for x in [1, 1, 2, 3, 4] if x != 3 %}{% if x > 3 %}{% break %}{% elif loop.changed(x) %}{{ x }}{% endif %}{% endfor %}",
            "12",
        ),
        (
            "{{ (0 or 1 < 2 < 3) and ' a ' | trim ~ 'xbx' | trim('x') }}{{ '{}:{:>3}'.format(1, 'c') }}{{ 'd e'.split() | last }}",
            "ab1:  ce",
        ),
    ];
    for (source, expected) in cases {
        assert_eq!(render(source, &json!([]), None).unwrap(), expected, "{source}");
    }
}

#[test]
fn published_templates_render_as_jinja2_does() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    let chats = fixture_json("text/chats.json");
    let mut wrong = Vec::new();
    for (name, digests) in chats["digests"].as_object().unwrap() {
        let source = std::fs::read_to_string(folder.join("chat-templates").join(name)).unwrap();
        let source = [chats["clock"].as_str().unwrap(), &source].concat();
        let conversations = chats["conversations"].as_array().unwrap().iter();
        let cases = conversations.flat_map(|messages| [(messages, None), (messages, Some(&chats["tools"]))]);
        for (case, ((messages, tools), expected)) in cases.zip(digests.as_array().unwrap()).enumerate() {
            let text = render(&source, messages, tools);
            let digest =
                |text| format!("{:016x}", u64::from_be_bytes(*Sha256::digest(text).first_chunk().unwrap()));
            if text.as_ref().ok().map(digest).as_deref() != expected.as_str() {
                wrong.push(format!("{name}, case {case}: {text:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_published_template_shows_all_of_an_agents_long_conversation() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    let parameters =
        json!({ "type": "object", "properties": { "path": { "type": "string", "description": "Where" } } });
    let tools: Vec<_> =
        (0..128).map(|index| Tool::new(format!("tool{index}"), "Reads", parameters.clone())).collect();
    let mut messages = vec![Message::user("Begin")];
    for round in 0..1000 {
        let arguments = json!({ "path": format!("file{round}.") }).as_object().unwrap().clone();
        let call = ToolCall::new("abcdefghi", "tool1", arguments);
        let result = Message::tool(&call, format!("result{round}. {}", "word ".repeat(400)));
        messages.extend([Message { tool_calls: vec![call], ..Message::assistant("") }, result]);
    }
    for entry in folder.join("chat-templates").read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name();
        let source = std::fs::read_to_string(entry.path()).unwrap();
        let template = ChatTemplate::new(&source, ["<s>".into(), "</s>".into()]);
        let dialect = Dialect::of_jinja(&source);
        let text = Writer::jinja(&template, &dialect)
            .write(Conversation { messages: &messages, tools: &tools, think: None }, &Marks::default());
        let text = text.unwrap_or_else(|error| panic!("{name:?}: {error}"));
        assert!(
            ["file0.", "result0.", "file999.", "result999."].iter().all(|part| text.contains(part)),
            "{name:?}"
        );
    }
}

#[test]
fn the_longest_chain_of_elif_reaches_its_last_branch() {
    let links: String = (1..=2048).map(|at| format!("{{% elif messages[0] == {at} %}}{at}")).collect();
    let source = format!("{{% if false %}}{links}{{% endif %}}");
    assert_eq!(render(&source, &json!([2048]), None).unwrap(), "2048");
}
