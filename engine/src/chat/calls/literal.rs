//! Values in the notations that nest as JSON does, and differ from it in their strings and keys.

use serde_json::{Map, Value};

use crate::chat::exact::is_exact;

/// As deep as JSON is read.
const MAX_DEPTH: usize = 127;

/// Something that was read, and the text that follows it.
pub(super) type Taken<'a, T> = Option<(T, &'a str)>;

#[derive(Clone, Copy)]
pub(super) struct Notation {
    pub string: fn(&str) -> Taken<'_, String>,
    /// It reads an object's key, and the colon after it.
    pub key: fn(&str) -> Taken<'_, String>,
}

impl Notation {
    /// The fields up to `close`, each of which begins with what `key` reads. None may come twice.
    pub(super) fn fields<'a>(
        self,
        text: &'a str,
        close: char,
        key: fn(&str) -> Taken<'_, String>,
        depth: usize,
    ) -> Taken<'a, Map<String, Value>> {
        let mut fields = Map::new();
        let rest = each(text, close, |text| {
            let (key, rest) = key(text)?;
            let (value, rest) = self.value(rest.trim_start(), depth + 1)?;
            fields.insert(key, value).is_none().then_some(rest)
        })?;
        Some((fields, rest))
    }

    fn value(self, text: &str, depth: usize) -> Taken<'_, Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        if let Some(inner) = text.strip_prefix('{') {
            return self.fields(inner, '}', self.key, depth).map(|(fields, rest)| (fields.into(), rest));
        }
        let Some(inner) = text.strip_prefix('[') else {
            return (self.string)(text).map(|(string, rest)| (string.into(), rest)).or_else(|| word(text));
        };
        let mut items = Vec::new();
        let rest = each(inner, ']', |text| {
            let (item, rest) = self.value(text, depth + 1)?;
            items.push(item);
            Some(rest)
        })?;
        Some((items.into(), rest))
    }
}

/// Has `read` take each item of a list that ends with `close`, and gives what follows that.
pub(super) fn each<'a>(
    mut text: &'a str,
    close: char,
    mut read: impl FnMut(&'a str) -> Option<&'a str>,
) -> Option<&'a str> {
    loop {
        if let Some(rest) = text.trim_start().strip_prefix(close) {
            return Some(rest);
        }
        let rest = read(text.trim_start())?.trim_start();
        text = if rest.starts_with(close) { rest } else { rest.strip_prefix(',')? };
    }
}

/// A number or a constant. Templates are Python, so models have seen its constants too.
fn word(text: &str) -> Taken<'_, Value> {
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || "+-.".contains(letter);
    let (word, rest) = text.split_at(text.find(|letter| !is_part(letter)).unwrap_or(text.len()));
    let value = match word {
        "True" | "False" => Value::Bool(word == "True"),
        "None" => Value::Null,
        _ => serde_json::from_str(word).ok().filter(|value| is_exact(word, value))?,
    };
    Some((value, rest))
}
