//! Qwen3-Coder's `<function=NAME><parameter=KEY>VALUE</parameter>…</function>`.
//!
//! It has no escapes. So a tag counts only where its template would put one, and only the schema tells text from JSON.

use serde_json::{Map, Value};

use super::json;
use super::outcome::{Ending, Miss, Read};
use crate::chat::exact::is_exact;
use crate::conversation::Tool;

pub(super) const FUNCTION: &str = "<function=";
const FUNCTION_END: &str = "</function>";
const PARAMETER: &str = "<parameter=";
const PARAMETER_END: &str = "</parameter>";
const CALL_END: &str = "</tool_call>";
/// How many schemas are looked at to learn one parameter's types.
const MAX_SCHEMAS: usize = 256;

pub(super) fn call<'a>(text: &'a str, tools: &[Tool], ending: Ending) -> Read<'a> {
    let (name, mut rest) = text[FUNCTION.len()..].split_once('>').ok_or(Miss::Unclosed)?;
    let tool = tools.iter().find(|tool| tool.name == name.trim()).ok_or(Miss::Broken)?;
    let mut arguments = Map::new();
    if rest.trim_start().starts_with('{') {
        (arguments, rest) = json::object(rest)?;
    }
    while let Some(parameter) = rest.trim_start().strip_prefix(PARAMETER) {
        let (key, written) = parameter.split_once('>').ok_or(Miss::Unclosed)?;
        let value;
        (value, rest) = split_value(written)?;
        if key.contains(['\n', '<']) || arguments.insert(key.into(), typed(value, key, tool)?).is_some() {
            return Err(Miss::Broken);
        }
    }
    let rest = rest.trim_start();
    match rest.strip_prefix(FUNCTION_END) {
        Some(rest) => require_end(rest, ending).map(|()| (vec![(tool.name.clone(), arguments)], rest)),
        None if FUNCTION_END.starts_with(rest) || PARAMETER.starts_with(rest) => Err(Miss::Unclosed),
        None => Err(Miss::Broken),
    }
}

/// A value that begins on a line of its own ends at a tag on a line of its own. Gives it, and what follows that tag.
fn split_value(written: &str) -> Result<(&str, &str), Miss> {
    let has_own_lines = written.starts_with('\n');
    let mut ends = written
        .match_indices(PARAMETER_END)
        .map(|(at, _)| (&written[..at], &written[at + PARAMETER_END.len()..]));
    let (value, rest) = ends
        .find(|(value, rest)| {
            let goes_on = [PARAMETER, FUNCTION_END].iter().any(|tag| rest.trim_start().starts_with(tag));
            goes_on && (!has_own_lines || (value.ends_with('\n') && rest.starts_with('\n')))
        })
        .ok_or(Miss::Unclosed)?;
    // The model may as well have forgotten to end this value.
    let begins_another = |(at, _): (usize, &str)| {
        let before = value[..at].trim_end_matches([' ', '\t']);
        !has_own_lines || before.ends_with('\n') || before.ends_with(PARAMETER_END)
    };
    if value.match_indices(PARAMETER).any(begins_another) || has_own_lines != value.ends_with('\n') {
        return Err(Miss::Broken);
    }
    let value = value.strip_suffix('\n').unwrap_or(value);
    Ok((value.strip_prefix('\n').unwrap_or(value), rest))
}

/// If a parameter ends again before another call begins, what looked like this call's end was a part of a value.
fn require_end(rest: &str, ending: Ending) -> Result<(), Miss> {
    match (rest.find(PARAMETER_END), rest.find(FUNCTION)) {
        (Some(stray), next) if next.is_none_or(|next| stray < next) => Err(Miss::Broken),
        (_, Some(_)) => Ok(()),
        _ if ending == Ending::Whole => Ok(()),
        _ if ending == Ending::Cut && rest.trim() == CALL_END => Ok(()),
        _ => Err(Miss::Undecided),
    }
}

fn typed(text: &str, key: &str, tool: &Tool) -> Result<Value, Miss> {
    let types = types_of(&tool.parameters["properties"][key], &tool.parameters);
    let parsed = match text.trim() {
        "True" | "False" => Some(Value::Bool(text.trim() == "True")),
        "None" => Some(Value::Null),
        json => serde_json::from_str(json).ok(),
    };
    let Some(parsed) = parsed.filter(|parsed| !parsed.is_string()) else { return Ok(text.into()) };
    let is_allowed = types.is_empty() || types.contains(&type_name(&parsed));
    let may_be_text = types.is_empty() || types.contains(&"string");
    // As a number, 3.10 would come back as 3.1.
    let is_spelled_back = parsed.as_number().is_none_or(|number| number.to_string() == text);
    match is_exact(text, &parsed) {
        true if !may_be_text || (is_allowed && is_spelled_back) => Ok(parsed),
        _ if may_be_text => Ok(text.into()),
        _ => Err(Miss::Broken),
    }
}

fn type_name(value: &Value) -> &str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// The types that `schema` names, through its branches and its references into `root`.
fn types_of<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a str> {
    let listed = |value: &'a Value| value.as_array().into_iter().flatten();
    let mut waiting = vec![schema];
    let mut types = Vec::new();
    for _ in 0..MAX_SCHEMAS {
        let Some(schema) = waiting.pop() else { break };
        let named = listed(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
        types.extend(named.map(|name| if name == "integer" { "number" } else { name }));
        types.extend(listed(&schema["enum"]).chain(schema.get("const")).map(type_name));
        waiting.extend(["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| listed(&schema[key])));
        waiting.extend(schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?)));
    }
    types
}
