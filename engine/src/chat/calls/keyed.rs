//! GLM's `NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>…</tool_call>`.
//!
//! It has no escapes. So a call is judged with all that comes before the next, and only the schema tells text from JSON.

use serde_json::Map;

use super::outcome::{Ending, Miss, Read};
use super::types::typed;
use crate::chat::dialect::PLAIN_MARKER;
use crate::conversation::Tool;

const KEY: &str = "<arg_key>";
const KEY_END: &str = "</arg_key>";
const VALUE: &str = "<arg_value>";
const VALUE_END: &str = "</arg_value>";
const CALL_END: &str = "</tool_call>";

/// Whether `head`, the start of a call, has a name and then one of this format's tags.
pub(super) fn begins(head: &str) -> bool {
    head.find(['<', '{']).is_some_and(|at| goes_on(&head[at..]))
}

fn goes_on(text: &str) -> bool {
    [KEY, CALL_END].iter().any(|tag| text.trim_start().starts_with(tag))
}

pub(super) fn call<'a>(text: &'a str, tools: &[Tool], ending: Ending) -> Read<'a> {
    let next = text.find(PLAIN_MARKER);
    if next.is_none() && ending == Ending::Open {
        return Err(Miss::Lacks(&[PLAIN_MARKER]));
    }
    let written = &text[..next.unwrap_or(text.len())];
    let (name, mut rest) = written.split_at(written.find('<').ok_or(Miss::Broken)?);
    let tool = tools.iter().find(|tool| tool.name == name.trim()).ok_or(Miss::Broken)?;
    let mut arguments = Map::new();
    while let Some(argument) = rest.trim_start().strip_prefix(KEY) {
        let (key, value, after) = split_argument(argument).ok_or(Miss::Broken)?;
        if arguments.insert(key.into(), typed(value, key, tool)?).is_some() {
            return Err(Miss::Broken);
        }
        rest = after;
    }
    let rest = rest.trim_start().strip_prefix(CALL_END).ok_or(Miss::Broken)?;
    // If a value ends again, or might have, what looked like this call's end was a part of one.
    let may_end_again = ending == Ending::Cut && next.is_none() && !rest.trim().is_empty();
    if may_end_again || rest.contains(VALUE_END) {
        return Err(Miss::Broken);
    }
    Ok((vec![(tool.name.clone(), arguments)], &text[written.len() - rest.len()..]))
}

/// The key, the value and what follows them.
fn split_argument(text: &str) -> Option<(&str, &str, &str)> {
    let (key, rest) = text.split_once(KEY_END)?;
    let written = rest.trim_start().strip_prefix(VALUE)?;
    let (end, _) =
        written.match_indices(VALUE_END).find(|(at, _)| goes_on(&written[at + VALUE_END.len()..]))?;
    let value = &written[..end];
    // The model may as well have forgotten to end this value.
    let is_clear = !key.contains('<') && !value.contains(KEY);
    is_clear.then(|| (key, value, &written[end + VALUE_END.len()..]))
}
