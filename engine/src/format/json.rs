//! JSON as Python writes it, with the words `NaN` and `Infinity` for numbers that JSON lacks.

use serde::de::DeserializeOwned;

/// An infinity becomes the largest f64, which is infinite again as an f32. NaN becomes text, since `null` would pass
/// for an absent setting. So a setting that cannot be either is refused by its name.
const WORDS: [(&str, &str); 2] = [("Infinity", "1.7976931348623157e308"), ("NaN", "\"NaN\"")];

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&standard(text)))
}

fn standard(mut rest: &str) -> String {
    let mut written = String::with_capacity(rest.len());
    let (mut is_quoted, mut is_escaped) = (false, false);
    while let Some(letter) = rest.chars().next() {
        if let Some((word, number)) = WORDS.iter().find(|(word, _)| !is_quoted && rest.starts_with(word)) {
            written += number;
            rest = &rest[word.len()..];
            continue;
        }
        is_quoted ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        written.push(letter);
        rest = &rest[letter.len_utf8()..];
    }
    written
}
