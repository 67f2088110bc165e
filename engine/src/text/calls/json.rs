//! Calls that are written in JSON, which is read only if nothing of it is lost.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Number, Value};

use super::{Invocation, Miss, Read};
use crate::generate::Tool;
use crate::text::Ending;

const NAME_KEYS: [&str; 3] = ["name", "tool_name", "function"];
const ARGUMENT_KEYS: [&str; 2] = ["arguments", "parameters"];
/// They say nothing about what is to be run.
const IDLE_KEYS: [&str; 3] = ["id", "index", "type"];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

pub(super) fn calls<'a>(text: &'a str, tools: &[Tool], ending: Ending) -> Read<'a> {
    let (object, rest) = object(text)?;
    let calls = match object.get("tool_calls") {
        Some(Value::Array(items)) if object.len() == 1 && !items.is_empty() => {
            items.iter().map(|item| invocation(item.as_object()?.clone(), tools)).collect()
        }
        _ => invocation(object, tools).map(|call| vec![call]),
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
        None if ending == Ending::Open => Err(Miss::Undecided),
        Some('"' | ':' | '}') => Err(Miss::Broken),
        _ => Ok(()),
    }
}

fn invocation(mut object: Map<String, Value>, tools: &[Tool]) -> Option<Invocation> {
    // A call may also be an object whose one key is the tool's name.
    if object.len() == 1
        && let Some((name, Value::Object(arguments))) = object.iter().next()
        && tools.iter().any(|tool| tool.name == *name)
    {
        return Some((name.clone(), arguments.clone()));
    }
    object.retain(|key, _| !IDLE_KEYS.contains(&key.as_str()));
    let name = NAME_KEYS.iter().find_map(|key| object.remove(*key))?;
    let arguments = ARGUMENT_KEYS.iter().find_map(|key| object.remove(*key));
    match (name, arguments) {
        _ if !object.is_empty() => None,
        (Value::Object(function), None) if function.contains_key("name") => invocation(function, &[]),
        (Value::String(name), None) => Some((name, Map::new())),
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
    static HEAD: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\A\{\s*"name"\s*:\s*"([^"]*)"\s*,\s*"(?:arguments|parameters)"\s*:"#));
    let (head, [name]) = HEAD.captures(text)?.extract();
    Some((name, &text[head.len()..]))
}

/// Parsing keeps only the last of two fields with one name, and rounds a number to 64 bits.
pub(super) fn is_exact(text: &str, value: &Value) -> bool {
    static LEXEMES: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.)*"|:|[0-9][0-9.eE+-]*"#));
    let mut fields = 0;
    let keeps_numbers = LEXEMES.find_iter(text).all(|lexeme| {
        fields += usize::from(lexeme.as_str() == ":");
        let is_negative = text[..lexeme.start()].ends_with('-');
        lexeme.as_str().starts_with(['"', ':'])
            || is_kept(&text[lexeme.start() - usize::from(is_negative)..lexeme.end()])
    });
    keeps_numbers && fields == count_fields(value)
}

fn count_fields(value: &Value) -> usize {
    match value {
        Value::Object(fields) => fields.len() + fields.values().map(count_fields).sum::<usize>(),
        Value::Array(items) => items.iter().map(count_fields).sum(),
        _ => 0,
    }
}

fn is_kept(literal: &str) -> bool {
    let significant = |number: &str| {
        let digits = number.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "");
        digits.trim_matches('0').to_string()
    };
    literal.parse::<Number>().is_ok_and(|number| {
        let was_whole = !literal.contains(['.', 'e', 'E']) && literal != "-0";
        !(was_whole && number.is_f64()) && significant(literal) == significant(&number.to_string())
    })
}
