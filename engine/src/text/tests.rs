//! Tokenizers against `tokenizers` and llama.cpp, and templates against Jinja2.

use serde_json::Value;

use super::{ChatTemplate, Tokenizer, Vocabulary};
use crate::format::{Checkpoint, Source};
use crate::testing::{fixture, fixture_json, outside_folder};

fn tokenizer(source: impl Into<Source>) -> Tokenizer {
    Tokenizer::new(Vocabulary::read(&Checkpoint::open(&source.into().0).unwrap()).unwrap()).unwrap()
}

#[test]
fn fixtures_tokenize_as_their_references_do() {
    for (name, cases) in fixture_json("tokens.json").as_object().unwrap() {
        let tokenizer = tokenizer(fixture(name));
        for (text, ids) in serde_json::from_value::<Vec<(String, Vec<u32>)>>(cases.clone()).unwrap() {
            assert_eq!(tokenizer.encode(&text, false), ids, "{name}: {text:?}");
        }
    }
}

#[test]
fn any_text_survives_the_round_trip() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, prefix) in [("llama", ""), ("mixed.gguf", " ")] {
        let tokenizer = tokenizer(fixture(name));
        for _ in 0..300 {
            let character = |random: &mut fastrand::Rng| match random.u8(..4) {
                0 => random.char(..),
                _ => random.choice(" \n\t'the ship 12".chars().collect::<Vec<_>>()).unwrap(),
            };
            let text: String = (0..random.usize(1..40)).map(|_| character(&mut random)).collect();
            let bytes =
                tokenizer.encode(&text, false).into_iter().flat_map(|id| tokenizer.piece(id).to_vec());
            assert_eq!(String::from_utf8(bytes.collect()).unwrap(), format!("{prefix}{text}"));
        }
    }
}

#[test]
fn control_tokens_are_parsed_only_when_asked() {
    let tokenizer = tokenizer(fixture("llama.gguf"));
    assert_eq!(tokenizer.encode("<|im_start|><|im_end|>", true), [1, 2]);
    assert!(tokenizer.encode("<|im_start|><|im_end|>", false).iter().all(|id| !tokenizer.is_control(*id)));
    // The file names only one of the two as its end.
    assert_eq!([0, 1, 2].map(|id| tokenizer.ends_turn(id)), [true, false, true]);
}

#[test]
fn llama_cpps_vocabularies_pass_their_cases() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    for name in ["llama-spm", "gpt-2"] {
        let read =
            |ending| std::fs::read_to_string(folder.join(format!("vocab/{name}.gguf.{ending}"))).unwrap();
        let tokenizer = tokenizer(folder.join(format!("vocab/{name}.gguf")));
        for (text, ids) in read("inp").split_terminator("\n__ggml_vocab_test__\n").zip(read("out").lines()) {
            let ids: Vec<u32> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(tokenizer.encode(text, false), ids, "{name}: {text:?}");
        }
    }
}

fn render(source: &str, messages: &Value) -> Result<String, String> {
    let template = ChatTemplate::new(Some(source), ["<s>".into(), "</s>".into()]);
    template.render(messages, None).map_err(|error| error.to_string())
}

#[test]
fn templates_have_what_transformers_gives_them() {
    let messages = serde_json::json!([{ "role": "user", "content": " <é> " }]);
    let cases = [
        ("{{ bos_token }}{{ messages[0].content.strip() }}{{ eos_token }}", "<s><é></s>"),
        ("{{ messages | tojson }}", r#"[{"role": "user", "content": " <é> "}]"#),
        ("  {% if messages is sequence %}\r\n{{ 'a' | safe }}\r\n  {% endif %}\r\n", "a\n"),
        ("{% generation %}\nb{% endgeneration %}", "b"),
    ];
    for (source, expected) in cases {
        assert_eq!(render(source, &messages).unwrap(), expected, "{source}");
    }
    assert!(
        render("{{ raise_exception('no system role') }}", &messages).unwrap_err().contains("no system role")
    );
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    assert!(render(endless, &messages).unwrap_err().contains("fuel"));
}
