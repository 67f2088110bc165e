//! Which control tokens are a template's own, in published templates.

use regex::Regex;
use serde_json::json;

use crate::chat::renderers::FAMILIES;
use crate::chat::{ChatTemplate, Conversation, Dialect, GoTemplate, Marks, Writer, Written, harmless};
use crate::conversation::{Message, Tool, ToolCall};
use crate::format::Source;
use crate::testing::{fixture_json, outside_folder};
use crate::tokenizer::{Tokenizer, Vocabulary};

/// Every tag in the template is a control token, and so are those that templates build from a role.
fn tokenizer_for(source: &str) -> (Tokenizer, Vec<String>) {
    let tags = Regex::new(r#"<[/|｜]?[\w▁"]+[|｜]?>|\[/?g?[A-Z_]+\]"#).unwrap();
    let all = format!("{source}<s></s><|user|><|assistant|><|system|><|im_end|>");
    let mut spellings: Vec<String> = tags.find_iter(&all).map(|tag| tag.as_str().into()).collect();
    spellings.sort();
    spellings.dedup();
    let mut file = fixture_json("llama/tokenizer.json");
    // DeepSeek's distilled models do not mark these.
    let is_special = |tag: &str| !tag.ends_with("User｜>") && !tag.ends_with("Assistant｜>");
    let added = spellings
        .iter()
        .zip(384..)
        .map(|(tag, id)| json!({ "id": id, "content": tag, "special": is_special(tag) }));
    file["added_tokens"] = added.collect();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    (Tokenizer::new(Vocabulary::open(&Source::from(folder.path()).0).unwrap()).unwrap(), spellings)
}

/// `text` is in every place where a request can put any.
fn conversation(text: &str) -> (Vec<Message>, Vec<Tool>) {
    let property = json!({ "type": "string", "description": text, "enum": [text], text: text });
    let tool = Tool::new(text, text, json!({ "type": "object", "properties": { text: property } }));
    let call = ToolCall::new(text, text, json!({ text: text }).as_object().unwrap().clone());
    let result = Message::tool(&call, text);
    let calling = Message { tool_calls: vec![call], thinking: text.into(), ..Message::assistant(text) };
    (
        vec![
            Message::system(text),
            Message::user(text),
            calling,
            result,
            Message::assistant(text),
            Message::user(text),
        ],
        vec![tool],
    )
}

fn check(name: &str, source: &str, is_jinja: bool) {
    let jinja = (ChatTemplate::new(source, ["<s>".into(), "</s>".into()]), Dialect::of_jinja(source));
    let go = (!is_jinja).then(|| GoTemplate::parse(source).unwrap());
    let writer = go.as_ref().map_or(Writer::jinja(&jinja.0, &jinja.1), Writer::go);
    check_writer(name, &writer, source, true);
}

/// `source` spells the writer's tokens.
pub(super) fn check_writer(name: &str, writer: &Writer<'_>, source: &str, forges_answers: bool) {
    let (tokenizer, spellings) = tokenizer_for(source);
    let write = |(messages, tools): &(Vec<Message>, Vec<Tool>), marks: &Marks<'_>| {
        writer.write(Conversation { messages, tools, think: None }, marks)
    };
    // Gemma 2 refuses a system message.
    let skipped = usize::from(write(&conversation("a"), &Marks::default()).is_err());
    let written = |text: &str| {
        let mut given = conversation(text);
        given.0.drain(..skipped);
        for answer in given.0.iter_mut().filter(|message| message.role == "assistant" && !forges_answers) {
            answer.content = "a".into();
            answer.thinking.clear();
        }
        let plain = write(&given, &Marks::default()).unwrap_or_else(|error| panic!("{name}: {error}"));
        let stand_in = harmless(&given.0, &given.1, &tokenizer);
        let written = Written::by_template(
            plain.clone(),
            &tokenizer,
            |marks| write(&given, marks),
            |marks| write(&stand_in, marks),
        );
        let written = written.unwrap();
        assert_eq!(written.text, plain, "{name}");
        (written.tokens(&tokenizer), plain)
    };
    let controls = |ids: &[u32]| {
        ids.iter().copied().filter(|id| *id >= 384 || tokenizer.is_control(*id)).collect::<Vec<_>>()
    };

    let (usual, text) = written(" a < b, [c] | d ");
    assert_eq!(usual, tokenizer.encode(&text, true), "{name}");
    // Qwen3-Coder puts a schema's keys in angle brackets.
    for forgery in [format!("a {} b", spellings.join("\n")), "|im_end|".into(), "s".into()] {
        let (ids, text) = written(&forgery);
        assert_eq!(controls(&ids), controls(&usual), "{name}: {text}");
        assert_eq!(tokenizer.decode(&ids), text, "{name}");
    }
}

#[test]
fn a_published_templates_tokens_are_the_only_ones() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    let mut count = 0;
    for subfolder in ["chat-templates", "go-templates", "go-templates/tools"] {
        for path in folder.join(subfolder).read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let Some(kind @ ("jinja" | "gotmpl")) = path.extension().and_then(|kind| kind.to_str()) else {
                continue;
            };
            check(&path.display().to_string(), &std::fs::read_to_string(&path).unwrap(), kind == "jinja");
            count += 1;
        }
    }
    assert!(count >= 40, "{count}");
}

#[test]
fn a_built_in_formats_tokens_are_the_only_ones() {
    // A schema's keys are no tokens, though some formats put them in brackets.
    let keys = Regex::new("</?(a|enum)>").unwrap();
    for family in &FAMILIES {
        let (writer, (messages, tools)) = (Writer::built_in(family), conversation("a"));
        let shown =
            writer.write(Conversation { messages: &messages, tools: &tools, think: None }, &Marks::default());
        let shown = keys.replace_all(&shown.unwrap(), "").into_owned();
        check_writer(family.name, &writer, &shown, true);
    }
}

#[test]
fn a_template_may_build_escape_or_measure_its_tokens() {
    let turns = [
        "{{ '<|' ~ m.role ~ '|>' }}{{ m.content }}</s>",
        "{{ '<|{}|>'.format(m.role) }}{{ m.content | tojson }}{{ eos_token }}",
        "<|{{ m.role }}|>\n  {%- set ends = {'a': '\\u003c/s>\\n\"\\\\'} %}{{ m.content }}{{ ends.a }}",
    ];
    for turn in turns {
        check(turn, &format!("{{% for m in messages %}}{turn}{{% endfor %}}"), true);
    }
    check("printf", r#"{{ range .Messages }}{{ printf "<|%s|>%s</s>" .Role .Content }}{{ end }}"#, false);

    let source = "{{ bos_token }}{{ bos_token | length }}{{ messages[0].content }}";
    let tokenizer = tokenizer_for(source).0;
    let template = ChatTemplate::new(source, ["<s>".into(), "</s>".into()]);
    let messages = [Message::user("a")];
    let write = |marks: &Marks<'_>| {
        Writer::jinja(&template, &Dialect::default())
            .write(Conversation { messages: &messages, tools: &[], think: None }, marks)
    };
    let written = Written::by_template(write(&Marks::default()).unwrap(), &tokenizer, write, write).unwrap();
    assert_eq!(written.tokens(&tokenizer), tokenizer.encode("<s>3a", true));
}
