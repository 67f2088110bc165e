//! JSON and floats, as Python writes them.

use serde_json::Value as Json;

/// What `tojson` gives with no options.
pub(super) fn dumps(value: &Json) -> String {
    let mut json = String::new();
    Layout { indent: None, item: ", ".into(), key: ": ".into() }.write(value, 0, &mut json);
    json
}

pub(super) struct Layout {
    pub indent: Option<usize>,
    /// What goes between items, and between a key and its value.
    pub item: String,
    pub key: String,
}

impl Layout {
    pub(super) fn write(&self, value: &Json, depth: usize, output: &mut String) {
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

/// Rust turns to an exponent where Python does, but gives it no sign and no leading zero.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}
