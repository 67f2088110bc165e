//! Qwen3-Coder's `<function=NAME><parameter=KEY>VALUE</parameter>…</function>`.
//!
//! It has no escapes. So a tag counts only where its template would put one, and only the schema tells text from JSON.

use serde_json::Map;

use super::json;
use super::outcome::{Ending, Miss, Read};
use super::types::typed;
use crate::conversation::Tool;

pub(super) const FUNCTION: &str = "<function=";
const FUNCTION_END: &str = "</function>";
const PARAMETER: &str = "<parameter=";
const PARAMETER_END: &str = "</parameter>";
const CALL_END: &str = "</tool_call>";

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
        .ok_or(Miss::Lacks(&[PARAMETER, FUNCTION_END]))?;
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
