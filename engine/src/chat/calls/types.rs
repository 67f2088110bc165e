//! Gives a bare value the type that its tool's schema names.

use serde_json::Value;

use super::outcome::Miss;
use crate::chat::exact::is_exact;
use crate::conversation::Tool;

/// How many schemas are looked at to learn one parameter's types.
const MAX_SCHEMAS: usize = 256;

pub(super) fn typed(text: &str, key: &str, tool: &Tool) -> Result<Value, Miss> {
    let types = types_of(key, &tool.parameters);
    let parsed = match text.trim() {
        "True" | "False" => Some(Value::Bool(text.trim() == "True")),
        "None" => Some(Value::Null),
        json => serde_json::from_str(json).ok(),
    };
    let Some(parsed) = parsed.filter(|parsed| !parsed.is_string()) else { return Ok(text.into()) };
    let is_allowed = types.is_empty() || types.contains(&type_name(&parsed));
    let may_be_text = types.is_empty() || types.contains(&"string");
    // As a number, 3.10 would come back as 3.1.
    let is_spelled_back = parsed.as_number().is_none_or(|number| number.to_string() == text);
    match is_exact(text, &parsed) {
        true if !may_be_text || (is_allowed && is_spelled_back) => Ok(parsed),
        _ if may_be_text => Ok(text.into()),
        _ => Err(Miss::Broken),
    }
}

/// Whether the parameter's value is a string, whatever it spells.
pub(in crate::chat) fn is_text(key: &str, tool: &Tool) -> bool {
    let types = types_of(key, &tool.parameters);
    !types.is_empty() && types.iter().all(|name| *name == "string")
}

fn type_name(value: &Value) -> &str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn listed(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The types that `root` names for its property `key`.
fn types_of<'a>(key: &str, root: &'a Value) -> Vec<&'a str> {
    let objects = with_branches(vec![root], root);
    let mut schemas: Vec<_> = objects.iter().filter_map(|object| object["properties"].get(key)).collect();
    if schemas.is_empty() {
        schemas.extend(objects.iter().filter_map(|object| object.get("additionalProperties")));
    }
    let mut types = Vec::new();
    for schema in with_branches(schemas, root) {
        let named = listed(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
        types.extend(named.map(|name| if name == "integer" { "number" } else { name }));
        types.extend(listed(&schema["enum"]).chain(schema.get("const")).map(type_name));
    }
    types
}

/// These schemas, with their branches and what they refer to in `root`.
fn with_branches<'a>(mut schemas: Vec<&'a Value>, root: &'a Value) -> Vec<&'a Value> {
    for at in 0..MAX_SCHEMAS {
        let Some(&schema) = schemas.get(at) else { break };
        let branches = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| listed(&schema[key]));
        let referred = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
        schemas.extend(branches.chain(referred).take(MAX_SCHEMAS.saturating_sub(schemas.len())));
    }
    schemas
}
