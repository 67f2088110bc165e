//! `tojson` and floats, as Python writes them.

use minijinja::value::{Kwargs, Value};
use minijinja::{Error, State};
use serde_json::Value as Json;

use super::budget::Weight;
use super::errors::invalid;
use super::fuel::spend;

/// Python's `json.dumps`, which is what models were trained on: spaced, and with no HTML escapes.
pub(super) fn to_json(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    const MAX_INDENT: usize = 16;
    let indent = options.get::<Option<usize>>("indent")?.map(|indent| indent.min(MAX_INDENT));
    let separators = options.get::<Option<Vec<String>>>("separators")?.and_then(|pair| pair.try_into().ok());
    let [item, key] =
        separators.unwrap_or_else(|| [if indent.is_some() { "," } else { ", " }.into(), ": ".into()]);
    let Weight { bytes, values, depth } = Weight::of(value, usize::MAX)?;
    spend(
        state,
        values.saturating_mul(item.len() + key.len() + indent.unwrap_or(0) * depth).saturating_add(bytes),
    )?;
    let mut value = serde_json::to_value(value).map_err(invalid)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    let mut json = String::new();
    Layout { indent, item, key }.write(&value, 0, &mut json);
    if options.get::<Option<bool>>("ensure_ascii")? != Some(true) {
        return Ok(json);
    }
    let escape =
        |unit: u16| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    Ok(json.encode_utf16().map(escape).collect())
}

/// What `tojson` gives with no options.
pub(in crate::chat) fn dumps(value: &Json) -> String {
    let mut json = String::new();
    Layout { indent: None, item: ", ".into(), key: ": ".into() }.write(value, 0, &mut json);
    json
}

struct Layout {
    indent: Option<usize>,
    /// What goes between items, and between a key and its value.
    item: String,
    key: String,
}

impl Layout {
    fn write(&self, value: &Json, depth: usize, output: &mut String) {
        let (brackets, items): (_, Vec<_>) = match value {
            Json::Array(items) if !items.is_empty() => {
                ("[]", items.iter().map(|item| (None, item)).collect())
            }
            Json::Object(map) if !map.is_empty() => {
                ("{}", map.iter().map(|(key, item)| (Some(key), item)).collect())
            }
            Json::Number(number) if number.is_f64() => {
                return *output += &float(number.as_f64().unwrap_or_default());
            }
            _ => return *output += &value.to_string(),
        };
        let line = |depth: usize| {
            self.indent.map_or(String::new(), |indent| format!("\n{}", " ".repeat(indent * depth)))
        };
        for (index, (key, item)) in items.into_iter().enumerate() {
            output.extend([if index == 0 { &brackets[..1] } else { &self.item }, &line(depth + 1)]);
            if let Some(key) = key {
                output.extend([&*Json::from(key.as_str()).to_string(), &self.key]);
            }
            self.write(item, depth + 1, output);
        }
        output.extend([&line(depth), &brackets[1..]]);
    }
}

pub(super) fn as_float(value: &Value) -> Option<String> {
    (value.is_number() && !value.is_integer()).then(|| f64::try_from(value.clone()).ok().map(float))?
}

/// Rust turns to an exponent where Python does, but gives it no sign and no leading zero.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}
