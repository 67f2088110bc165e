//! LFM2's `[NAME(KEY='TEXT', KEY=1), …]`: a list of calls in Python, with literals for arguments.

use super::literal::{Notation, Taken, each};
use super::outcome::{Ending, Invocation, Miss, Read, before};

pub(super) const CALLS_END: &str = "<|tool_call_end|>";

/// `text` starts after the list's bracket.
pub(super) fn calls(text: &str, ending: Ending) -> Read<'_> {
    let (written, rest) = before(text, &[CALLS_END], ending)?;
    let is_all = |after: &str| after.trim().is_empty();
    let mut calls = Vec::new();
    let after = each(written, ']', |text| {
        let (call, rest) = invocation(text)?;
        calls.push(call);
        Some(rest)
    });
    // A lone call may have no list around it.
    let is_lone = || invocation(written).is_some_and(|(_, after)| is_all(after));
    if !calls.is_empty() && (after.is_some_and(is_all) || is_lone()) {
        Ok((calls, rest))
    } else {
        Err(Miss::Broken)
    }
}

fn invocation(text: &str) -> Taken<'_, Invocation> {
    let (name, rest) = text.split_once('(')?;
    let (arguments, rest) = Notation { string, key }.fields(rest, ')', keyword, 0)?;
    Some(((name.trim_end().into(), arguments), rest))
}

/// An argument with no keyword is refused, since a schema gives its properties no order.
fn keyword(text: &str) -> Taken<'_, String> {
    let (keyword, rest) = text.split_at(text.find(['=', ',', '(', ')', '[', '{', '"', '\''])?);
    Some((keyword.trim_end().into(), rest.strip_prefix('=').filter(|_| !keyword.is_empty())?))
}

fn key(text: &str) -> Taken<'_, String> {
    let (key, rest) = string(text)?;
    Some((key, rest.trim_start().strip_prefix(':')?))
}

fn string(text: &str) -> Taken<'_, String> {
    let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| text.starts_with(quote))?;
    let mut rest = &text[quote.len()..];
    // JSON's escapes, which objects are written with, spell some characters in two halves.
    let mut units = Vec::new();
    while !rest.starts_with(quote) {
        let (code, after) = match rest.strip_prefix('\\') {
            Some(escape) => escaped(escape)?,
            None => rest.chars().next().map(|letter| (Some(letter.into()), &rest[letter.len_utf8()..]))?,
        };
        match code {
            Some(half @ 0xd800..0xe000) => units.push(half as u16),
            Some(code) => units.extend_from_slice(char::from_u32(code)?.encode_utf16(&mut [0; 2])),
            None => {}
        }
        rest = after;
    }
    Some((String::from_utf16(&units).ok()?, &rest[quote.len()..]))
}

/// The character that an escape stands for, if any. `text` starts after its backslash.
fn escaped(text: &str) -> Taken<'_, Option<u32>> {
    let number = |start: usize, length: usize, radix: u32| {
        let digits = text.get(start..start + length).filter(|digits| !digits.starts_with('+'))?;
        Some((Some(u32::from_str_radix(digits, radix).ok()?), &text[start + length..]))
    };
    let letter = match text.chars().next()? {
        'x' => return number(1, 2, 16),
        'u' => return number(1, 4, 16),
        'U' => return number(1, 8, 16),
        '0'..='7' => return (1..=3).rev().find_map(|length| number(0, length, 8)),
        '\n' => return Some((None, &text[1..])),
        // Characters' names are not known here.
        'N' => return None,
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        same @ ('\\' | '\'' | '"') => same,
        // Python keeps the backslash of any other, as in a pattern's `\d`.
        _ => return Some((Some('\\'.into()), text)),
    };
    Some((Some(letter.into()), &text[1..]))
}
