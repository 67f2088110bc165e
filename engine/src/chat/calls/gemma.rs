//! Gemma 4's `call:NAME{KEY:<|"|>TEXT<|"|>,KEY:1}`. Keys are bare, and strings have a token for quotes and no escapes.

use super::literal::{Notation, Taken};
use super::outcome::{Ending, Invocation, Miss, Read, before};

pub(super) const CALL_END: &str = "<tool_call|>";
const QUOTE: &str = "<|\"|>";

pub(super) fn call(text: &str, ending: Ending) -> Read<'_> {
    let (written, rest) = before(text, &[CALL_END], ending)?;
    Ok((vec![invocation(written).ok_or(Miss::Broken)?], rest))
}

fn invocation(written: &str) -> Option<Invocation> {
    let (name, fields) = written.strip_prefix("call:")?.split_once('{')?;
    let (arguments, rest) = Notation { string, key }.fields(fields, '}', key, 0)?;
    rest.trim().is_empty().then(|| (name.trim().into(), arguments))
}

/// Models fall back to JSON's strings now and then.
fn string(text: &str) -> Taken<'_, String> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter();
        return Some((strings.next()?.ok()?, &text[strings.byte_offset()..]));
    }
    text.strip_prefix(QUOTE)?.split_once(QUOTE).map(|(string, rest)| (string.into(), rest))
}

fn key(text: &str) -> Taken<'_, String> {
    let (key, rest) = string(text).or_else(|| {
        let (key, rest) = text.split_at(text.find([':', ',', '{', '}', '[', ']', '"'])?);
        (!key.is_empty()).then(|| (key.trim_end().into(), rest))
    })?;
    Some((key, rest.trim_start().strip_prefix(':')?))
}
