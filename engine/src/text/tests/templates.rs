//! Chat templates against Jinja2, as `transformers` sets it up.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::text_fixture_json;
use crate::testing::outside_folder;
use crate::text::ChatTemplate;

fn render(source: &str, messages: &Value, tools: Option<&Value>) -> Result<String, String> {
    let template = ChatTemplate::new(Some(source), ["<s>".into(), "</s>".into()]);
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
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    assert!(render(endless).unwrap_err().contains("fuel"));
    assert!(
        render("{% for a in range(99999) %}{{ 'a' * 9999 }}{% endfor %}").unwrap_err().contains("wrote over")
    );
}

#[test]
fn published_templates_render_as_jinja2_does() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    let (chats, mut wrong) = (text_fixture_json("chats.json"), Vec::new());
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
