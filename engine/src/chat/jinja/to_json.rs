//! Jinja's `tojson` and its floats.

use minijinja::value::{Kwargs, Value};
use minijinja::{Error, State};

use super::budget::Weight;
use super::errors::invalid;
use super::fuel::spend;
use crate::chat::python::{Layout, float};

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

pub(super) fn as_float(value: &Value) -> Option<String> {
    (value.is_number() && !value.is_integer()).then(|| f64::try_from(value.clone()).ok().map(float))?
}
