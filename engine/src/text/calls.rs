//! Finds tool calls in the text that follows a model's marker for them.

use serde_json::{Map, Value};

use crate::generate::{Tool, ToolCall};

const FUNCTION: &str = "<function=";

pub(super) enum Found {
    /// Nothing is complete yet.
    Nothing,
    /// This many bytes were read, and held these calls, which may be none.
    Read(usize, Vec<ToolCall>),
}

pub(super) fn next(text: &str, tools: &[Tool]) -> Found {
    let brace = text.find('{');
    if let Some(start) = text.find(FUNCTION).filter(|start| brace.is_none_or(|brace| *start < brace)) {
        let Some((body, rest)) = text[start + FUNCTION.len()..].split_once("</function>") else {
            return Found::Nothing;
        };
        return Found::Read(text.len() - rest.len(), tagged(body, tools).into_iter().collect());
    }
    let Some(start) = brace else { return Found::Nothing };
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
    match values.next() {
        Some(Ok(value)) => {
            let mut calls = Vec::new();
            match (named_in(&text[..start], tools), value) {
                (Some(tool), Value::Object(arguments)) if !names(&arguments, tool) => {
                    calls.push(call(tool, arguments))
                }
                (_, value) => collect(&value, tools, &mut calls),
            }
            Found::Read(start + values.byte_offset(), calls)
        }
        Some(Err(error)) if !error.is_eof() => Found::Read(start + 1, Vec::new()),
        _ => Found::Nothing,
    }
}

/// The tool whose name is the last word before the arguments, as DeepSeek and newer Mistrals write it.
fn named_in<'a>(text: &str, tools: &'a [Tool]) -> Option<&'a Tool> {
    let words = text.rsplit(|letter: char| !letter.is_ascii_alphanumeric() && !"_-.".contains(letter));
    let word = words.into_iter().find(|word| !["", "json", "ARGS"].contains(word))?;
    tools.iter().find(|tool| tool.name == word)
}

fn names(object: &Map<String, Value>, tool: &Tool) -> bool {
    ["name", "tool_name", "function"]
        .iter()
        .any(|key| object.get(*key).is_some_and(|name| *name == *tool.name))
}

fn collect(value: &Value, tools: &[Tool], calls: &mut Vec<ToolCall>) {
    let as_arguments = |value: &Value| match value {
        Value::String(text) => serde_json::from_str(text).ok(),
        _ => value.as_object().cloned(),
    };
    match value {
        Value::Object(object) => match tools.iter().find(|tool| names(object, tool)) {
            Some(tool) => {
                let given =
                    ["arguments", "parameters"].iter().find_map(|key| as_arguments(object.get(*key)?));
                calls.push(call(tool, given.unwrap_or_default()));
            }
            None => {
                for (key, inner) in object {
                    match tools.iter().find(|tool| tool.name == *key).zip(as_arguments(inner)) {
                        Some((tool, arguments)) => calls.push(call(tool, arguments)),
                        None => collect(inner, tools, calls),
                    }
                }
            }
        },
        Value::Array(items) => items.iter().for_each(|item| collect(item, tools, calls)),
        _ => {}
    }
}

/// Qwen3-Coder's `NAME><parameter=KEY>VALUE</parameter>…`, in which only the schema tells text from JSON.
fn tagged(body: &str, tools: &[Tool]) -> Option<ToolCall> {
    let (name, rest) = body.split_once('>')?;
    let tool = tools.iter().find(|tool| tool.name == name.trim())?;
    if let Ok(arguments) = serde_json::from_str(rest) {
        return Some(call(tool, arguments));
    }
    let argument = |part: &str| {
        let (key, value) = part.split_once("</parameter>")?.0.split_once('>')?;
        let value = value.strip_prefix('\n').unwrap_or(value);
        let value = value.strip_suffix('\n').unwrap_or(value);
        let parsed = match value {
            _ if tool.parameters["properties"][key]["type"] == "string" => None,
            "True" | "False" => Some((value == "True").into()),
            _ => serde_json::from_str(value).ok(),
        };
        Some((key.to_string(), parsed.unwrap_or(value.into())))
    };
    Some(call(tool, rest.split("<parameter=").skip(1).filter_map(argument).collect()))
}

fn call(tool: &Tool, arguments: Map<String, Value>) -> ToolCall {
    let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(8).collect();
    ToolCall::new(format!("call_{suffix}"), &tool.name, arguments)
}
