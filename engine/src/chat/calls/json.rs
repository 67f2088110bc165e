//! Calls that are written in JSON, which is read only if nothing of it is lost.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::outcome::{Ending, Invocation, Miss, Read};
use crate::chat::exact::is_exact;
use crate::conversation::Tool;

const NAME_KEYS: [&str; 3] = ["name", "tool_name", "function"];
const ARGUMENT_KEYS: [&str; 2] = ["arguments", "parameters"];
/// Beside the arguments, these keys say nothing about what is to be run.
const IDLE_KEYS: [&str; 3] = ["id", "index", "type"];

/// With no marker before it, a name alone is as likely to be an answer, so it `needs_arguments`.
pub(super) fn calls<'a>(text: &'a str, tools: &[Tool], needs_arguments: bool, ending: Ending) -> Read<'a> {
    let (object, rest) = object(text)?;
    let calls = match object.get("tool_calls") {
        Some(Value::Array(items)) if object.len() == 1 && !items.is_empty() => {
            items.iter().map(|item| invocation(item.as_object()?.clone(), tools, needs_arguments)).collect()
        }
        _ => invocation(object, tools, needs_arguments).map(|call| vec![call]),
    };
    let calls = calls.ok_or(Miss::Broken)?;
    require_end(rest, ending).map(|()| (calls, rest))
}

/// The object that `text` starts with, and what follows it.
pub(super) fn object(text: &str) -> Result<(Map<String, Value>, &str), Miss> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    match (values.next(), values.byte_offset()) {
        (Some(Ok(value)), end) if is_exact(&text[..end], &value) => match value {
            Value::Object(object) => Ok((object, &text[end..])),
            _ => Err(Miss::Broken),
        },
        (Some(Err(error)), _) if error.is_eof() => Err(Miss::Unclosed),
        _ => Err(Miss::Broken),
    }
}

/// An object that was closed too early is followed by more of its fields, or by another brace.
pub(super) fn require_end(rest: &str, ending: Ending) -> Result<(), Miss> {
    let rest = rest.trim_start();
    match rest.strip_prefix(',').unwrap_or(rest).trim_start().chars().next() {
        None if ending != Ending::Whole => Err(Miss::Undecided),
        Some('"' | ':' | '}') => Err(Miss::Broken),
        _ => Ok(()),
    }
}

fn invocation(mut object: Map<String, Value>, tools: &[Tool], needs_arguments: bool) -> Option<Invocation> {
    // A call may also be an object whose one key is the tool's name.
    if object.len() == 1
        && let Some((name, Value::Object(arguments))) = object.iter().next()
        && tools.iter().any(|tool| tool.name == *name)
    {
        return Some((name.clone(), arguments.clone()));
    }
    let name = NAME_KEYS.iter().find_map(|key| object.remove(*key))?;
    let arguments = ARGUMENT_KEYS.iter().find_map(|key| object.remove(*key));
    if arguments.is_some() || name.is_object() {
        object.retain(|key, value| {
            !IDLE_KEYS.contains(&key.as_str()) || (key == "type" && value != "function")
        });
    }
    match (name, arguments) {
        _ if !object.is_empty() => None,
        (Value::Object(function), None) if function.contains_key("name") => {
            invocation(function, &[], needs_arguments)
        }
        (Value::String(name), None) if !needs_arguments => Some((name, Map::new())),
        (Value::String(name), Some(Value::Object(arguments))) => Some((name, arguments)),
        (Value::String(name), Some(Value::String(text))) => {
            let (arguments, rest) = self::object(&text).ok()?;
            rest.trim().is_empty().then_some((name, arguments))
        }
        _ => None,
    }
}

/// The name in a call that has got as far as its arguments, and all that it has of those.
pub(super) fn begun(text: &str) -> Option<(&str, &str)> {
    static HEAD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\A\{\s*"name"\s*:\s*"([^"]*)"\s*,\s*"(?:arguments|parameters)"\s*:"#)
            .expect("the pattern is valid")
    });
    let (head, [name]) = HEAD.captures(text)?.extract();
    Some((name, &text[head.len()..]))
}
