//! Go templates against Ollama's own cases, and under damage.

use std::fs::read_to_string;

use serde_json::Value;

use crate::chat::{Conversation, GoTemplate, Template};
use crate::conversation::{Message, Think, Tool, ToolCall};
use crate::testing::outside_folder;

/// The shape of Ollama's templates for Qwen 3.
const THINKER: &str = "{{ if .Tools }}{{ range .Tools }}{{ .Function }}{{ end }}{{ end }}\
    {{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 -}} [{{ .Role }}]\
    {{ if and $.IsThinkSet .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content | printf \"%s\" }}\
    {{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{{ json .Function.Arguments }}{{ end }}{{ end }}\
    {{ if $last }}{{ $.ThinkLevel }}{{ else }}{{ continue }}{{ end }}{{ end }}";

fn render(source: &str, messages: &[Message], tools: &[Tool]) -> String {
    GoTemplate::parse(source).unwrap().render(Conversation { messages, tools, think: None }).unwrap()
}

#[test]
fn the_legacy_form_is_rendered_turn_by_turn_and_ends_at_the_response() {
    let messages = [
        Message::system("s"),
        Message::user("a"),
        Message::user("b"),
        Message::assistant("c"),
        Message::user("d"),
    ];
    assert_eq!(render("{{ .System }}<{{ .Prompt }}>", &messages, &[]), "s<a\n\nb>c<d>");
    assert_eq!(render("{{ .Prompt }}[{{ .Response }}]", &messages, &[]), "a\n\nb[c]d[");
    assert_eq!(render("{{ .Prompt }}[{{ .Response }}]", &messages[..4], &[]), "a\n\nb[c");
}

#[test]
fn printf_formats_as_gos_does() {
    let source = r#"{{ printf "%q|%3d|%[1]s" .Prompt 7 }}|{{ .Prompt | printf "<%s>" }}"#;
    assert_eq!(render(source, &[Message::user("a")], &[]), "\"a\"|  7|a|<a>");
}

/// gpt-oss's template counts on this.
#[test]
fn a_propertys_type_is_a_list_that_prints_as_text() {
    let source = "{{ .Messages | len }}{{ range .Tools }}{{ range $it := .Function.Parameters.Properties }} \
        {{ .Type }}:{{ len $it.Type }}:{{ index .Type 0 }}:{{ range $it.Type }}({{ . }}){{ end }}{{ end }}{{ end }}";
    let properties = serde_json::json!({ "a": { "type": "string" }, "b": { "type": ["number", "null"] } });
    let tool = Tool::new("tide", "", serde_json::json!({ "type": "object", "properties": properties }));
    assert_eq!(
        render(source, &[Message::user("a")], &[tool]),
        "1 string:1:string:(string) [number null]:2:number:(number)(null)"
    );
}

#[test]
fn a_template_shows_how_its_model_thinks_and_calls() {
    let dialect = GoTemplate::parse(THINKER).unwrap().dialect;
    assert_eq!(dialect.thinking, Some(["<think>".into(), "</think>".into()]));
    assert_eq!((dialect.calls.as_deref(), dialect.infills), (Some("<tool_call>"), false));
}

#[test]
fn ollamas_templates_render_as_they_do_in_ollama() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    let turns = [
        Message::system("You are a helpful assistant."),
        Message::user("Hello, how are you?"),
        Message::assistant("I'm doing great. How can I help you today?"),
        Message::user("I'd like to show off how chat templating works!"),
    ];
    let cases = [("user", 1..2), ("user-assistant-user", 1..4), ("system-user-assistant-user", 0..4)];
    let entries: Vec<_> =
        folder.join("go-templates/expected").read_dir().unwrap().map(Result::unwrap).collect();
    for (entry, (case, range)) in entries.iter().flat_map(|entry| cases.clone().map(|case| (entry, case))) {
        let name = entry.file_name().into_string().unwrap();
        let mut text =
            render(&read_to_string(folder.join("go-templates").join(&name)).unwrap(), &turns[range], &[]);
        // Ollama's own test does the same.
        if ["chatqa", "llama2-chat", "mistral-instruct", "openchat", "vicuna"]
            .iter()
            .any(|stem| name.starts_with(stem))
        {
            text.truncate(text.strip_suffix(' ').unwrap_or(&text).len());
        }
        assert_eq!(text, read_to_string(entry.path().join(case)).unwrap(), "{name}, {case}");
    }
    assert!(entries.len() >= 20);
}

#[test]
fn ollamas_templates_describe_tools_as_they_do_in_ollama() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE").map(|folder| folder.join("go-templates/tools"))
    else {
        return;
    };
    let list =
        |name| serde_json::from_str::<Vec<Value>>(&read_to_string(folder.join(name)).unwrap()).unwrap();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_string();
    let tool =
        |tool: &Value| Tool::new(text(&tool["name"]), text(&tool["description"]), tool["parameters"].clone());
    let call = |call: &Value| {
        ToolCall::new(
            text(&call["id"]),
            text(&call["function"]["name"]),
            call["function"]["arguments"].as_object().unwrap().clone(),
        )
    };
    let message = |turn: &Value| Message {
        tool_calls: turn["tool_calls"].as_array().into_iter().flatten().map(call).collect(),
        ..Message::new(text(&turn["role"]), text(&turn["content"]))
    };
    let tools: Vec<_> = list("tools.json").iter().map(|entry| tool(&entry["function"])).collect();
    let messages: Vec<_> = list("messages.json").iter().map(message).collect();
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().unwrap() == "gotmpl");
    for path in &paths {
        let expected = read_to_string(path.with_extension("out")).unwrap();
        assert_eq!(render(&read_to_string(path).unwrap(), &messages, &tools), expected, "{path:?}");
    }
    assert!(paths.len() >= 9);
}

#[test]
fn no_damage_to_a_template_panics() {
    let words = "{{ }} {{- -}} ( ) | . $ $i := = , \" ` ' \\ /* */ -1 0 99 1e99 0x nil é range if else with end break define \
        template block index slice len printf \"%*d\" \"%[9]q\" json toTypeScriptType .Response .Suffix .Function.Parameters eq lt not";
    let words: Vec<_> = words.split(' ').collect();
    let original: Vec<_> = THINKER.split(' ').collect();
    let tools = [Tool::new("f", "", serde_json::json!({ "properties": { "a": 1, "b": { "type": [] } } }))];
    let messages = [
        Message::user("é"),
        Message { tool_calls: vec![ToolCall::new("", "f", Default::default())], ..Message::assistant("") },
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut sound = 0;
    for _ in 0..20_000 {
        let mut parts = original.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..parts.len());
            parts.splice(
                at..at + random.usize(..2),
                (0..random.usize(..3)).map(|_| words[random.usize(..words.len())]),
            );
        }
        if let Some(parsed) = Template::go(&parts.join(" ")).ok().as_ref().and_then(Template::as_go) {
            sound += usize::from(
                parsed
                    .render(Conversation { messages: &messages, tools: &tools, think: Some(&Think::On) })
                    .is_ok(),
            );
        }
    }
    assert!(sound > 1000, "{sound}");
}

#[test]
fn a_long_chain_of_else_if_takes_its_first_true_branch_or_is_refused_at_once() {
    let chain = |links: usize, link: &dyn Fn(usize) -> String, last: &str| {
        let links: String = (1..=links).map(link).collect();
        format!("{{{{ if false }}}}{links}{{{{ else }}}}{last}{{{{ end }}}}")
    };
    let link = |at: usize| format!("{{{{ else if le (len .Prompt) {at} }}}}{at}");
    let inner = chain(20, &|at| format!("{{{{ else with eq {at} 0 }}}}no"), "inner");
    let outer = chain(230, &|at| link(at) + if at == 3 { &inner } else { "" }, "none");
    let template = GoTemplate::parse(&format!("{outer}.")).unwrap();
    for length in [1, 3, 15, 16, 17, 32, 200, 230, 231] {
        let messages = [Message::user("a".repeat(length))];
        let expected = match length {
            3 => "3inner.".into(),
            231 => "none.".into(),
            _ => format!("{length}."),
        };
        assert_eq!(
            template.render(Conversation { messages: &messages, tools: &[], think: None }).unwrap(),
            expected
        );
    }

    let declaring = |links| chain(links, &|at| format!("{{{{ else if $v{at} := false }}}}"), "{{ $v1 }}");
    assert_eq!(render(&declaring(198), &[Message::user("a")], &[]), "false");
    assert!(GoTemplate::parse(&declaring(199)).unwrap_err().to_string().contains("over 199 deep"));
}
