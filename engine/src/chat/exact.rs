//! Whether parsing JSON lost anything of its text.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Number, Value};

/// Strings, colons and numbers.
static LEXEMES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|:|-?[0-9][0-9.eE+-]*"#).expect("the pattern is valid"));

pub(super) fn is_exact(text: &str, value: &Value) -> bool {
    let mut lexemes = LEXEMES.find_iter(text).map(|lexeme| lexeme.as_str());
    lexemes.all(|lexeme| lexeme.starts_with(['"', ':']) || is_kept(lexeme)) && !repeats_a_field(text, value)
}

/// Parsing keeps only the last of two fields with one name.
pub(crate) fn repeats_a_field(text: &str, value: &Value) -> bool {
    LEXEMES.find_iter(text).filter(|lexeme| lexeme.as_str() == ":").count() != count_fields(value)
}

fn count_fields(value: &Value) -> usize {
    match value {
        Value::Object(fields) => fields.len() + fields.values().map(count_fields).sum::<usize>(),
        Value::Array(items) => items.iter().map(count_fields).sum(),
        _ => 0,
    }
}

/// A whole number must fit 64 bits. Any other must be a double, in its fewest digits or in C's seventeen.
fn is_kept(literal: &str) -> bool {
    let significant = |number: &str| {
        let digits = number.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "");
        digits.trim_matches('0').to_string()
    };
    match literal.parse::<Number>().map(|number| number.as_f64().filter(|_| number.is_f64())) {
        Ok(None) => true,
        Ok(Some(double)) if literal.contains(['.', 'e', 'E']) || literal == "-0" => {
            let spellings = [serde_json::json!(double).to_string(), format!("{double:.16e}")];
            spellings.iter().any(|spelled| significant(spelled) == significant(literal))
        }
        _ => false,
    }
}
