//! Messages and tools as a Go template sees them, and as it prints them.

use std::sync::Arc;

use gotmpl::Value;
use serde_json::{Map, Value as Json, json};

use crate::conversation::{Message, Tool, ToolCall};

/// The field in which a record keeps the JSON that it prints as.
const PRINTED: &str = "keel.json";
/// In Ollama a property's `Type` is a list that prints as text. This field is that list.
pub(super) const TYPES: &str = "keel.types";
/// The order in which Ollama prints a schema's keys. It drops the others; here they follow.
const PARAMETERS_ORDER: &[&str] = &["type", "$defs", "items", "required", "properties"];
const PROPERTY_ORDER: &[&str] = &["anyOf", "type", "items", "description", "enum", "properties", "required"];

pub(super) fn text(text: &str) -> Value {
    Value::String(text.into())
}

pub(super) fn map<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Map(Arc::new(fields.into_iter().map(|(name, value)| (name.into(), value)).collect()))
}

pub(super) fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::List(items.into_iter().collect())
}

fn record<'a>(printed: &Json, fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    map(fields.into_iter().chain([(PRINTED, text(&escaped(printed)))]))
}

fn plain(json: &Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => {
            number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or_default()), Value::Int)
        }
        Json::String(string) => text(string),
        Json::Array(items) => list(items.iter().map(plain)),
        Json::Object(fields) => map(fields.iter().map(|(name, value)| (name.as_str(), plain(value)))),
    }
}

fn or_empty(json: &Json) -> Value {
    if json.is_null() { text("") } else { plain(json) }
}

fn or_none(json: &Json) -> Value {
    if json.is_null() { list([]) } else { plain(json) }
}

pub(super) fn message(message: &Message) -> Value {
    let printed = json!({ "role": message.role, "content": message.content });
    record(
        &printed,
        [
            ("Role", text(&message.role)),
            ("Content", text(&message.content)),
            ("Thinking", text(&message.thinking)),
            ("Images", list([])),
            ("ToolCalls", list((0..).zip(&message.tool_calls).map(call))),
            ("ToolName", text(&message.tool_name)),
            ("ToolCallID", text(&message.tool_call_id)),
        ],
    )
}

fn call((index, call): (i64, &ToolCall)) -> Value {
    let mut arguments = Json::Object(call.arguments.clone());
    arguments.sort_all_objects();
    let printed = json!({ "name": call.name, "arguments": arguments });
    let fields = [("Index", Value::Int(index)), ("Name", text(&call.name)), ("Arguments", plain(&arguments))];
    record(&json!({ "function": printed }), [("ID", text(&call.id)), ("Function", record(&printed, fields))])
}

pub(super) fn tool(tool: &Tool) -> Value {
    let schema = ordered(&tool.parameters, PARAMETERS_ORDER);
    let printed = json!({ "name": tool.name, "description": tool.description, "parameters": schema });
    let fields = [
        ("Name", text(&tool.name)),
        ("Description", text(&tool.description)),
        ("Parameters", property(&schema)),
    ];
    record(
        &json!({ "type": "function", "function": printed }),
        [("Type", text("function")), ("Function", record(&printed, fields))],
    )
}

fn property(schema: &Json) -> Value {
    let properties = schema["properties"].as_object().into_iter().flatten();
    // gpt-oss's template takes the first type without asking whether there is one.
    let types = match &schema["type"] {
        Json::Array(names) if !names.is_empty() => plain(&schema["type"]),
        name => list([text(name.as_str().unwrap_or("any"))]),
    };
    record(
        schema,
        [
            (TYPES, types),
            ("Type", or_empty(&schema["type"])),
            ("Description", or_empty(&schema["description"])),
            ("Enum", or_none(&schema["enum"])),
            ("Required", or_none(&schema["required"])),
            ("Items", plain(&schema["items"])),
            ("Defs", plain(&schema["$defs"])),
            ("AnyOf", list(schema["anyOf"].as_array().into_iter().flatten().map(property))),
            ("Properties", map(properties.map(|(name, schema)| (name.as_str(), property(schema))))),
        ],
    )
}

fn ordered(schema: &Json, order: &[&str]) -> Json {
    let Some(fields) = schema.as_object() else { return schema.clone() };
    let mut fields: Vec<(String, Json)> = fields.clone().into_iter().collect();
    fields.sort_by_key(|(name, _)| order.iter().position(|known| known == name).unwrap_or(order.len()));
    for (name, value) in &mut fields {
        if let ("properties", Json::Object(properties)) = (name.as_str(), value) {
            properties.sort_keys();
            properties.values_mut().for_each(|property| *property = ordered(property, PROPERTY_ORDER));
        }
    }
    Json::Object(Map::from_iter(fields))
}

/// Compact, and with the characters escaped that Go escapes.
fn escaped(json: &Json) -> String {
    let unsafe_in_pages = ['<', '>', '&', '\u{2028}', '\u{2029}'];
    let escape = |text: String, mark: char| text.replace(mark, &format!("\\u{:04x}", u32::from(mark)));
    unsafe_in_pages.into_iter().fold(json.to_string(), escape)
}

pub(super) fn to_json(value: &Value) -> String {
    let joined = |items: Vec<String>| items.join(",");
    match value {
        Value::Map(fields) => match fields.get(PRINTED) {
            Some(Value::String(printed)) => printed.to_string(),
            _ => {
                let field =
                    |(name, value): (&Arc<str>, _)| format!("{}:{}", escaped(&json!(**name)), to_json(value));
                format!("{{{}}}", joined(fields.iter().map(field).collect()))
            }
        },
        Value::List(items) => format!("[{}]", joined(items.iter().map(to_json).collect())),
        Value::String(text) => escaped(&json!(**text)),
        Value::Bool(_) | Value::Int(_) | Value::Uint(_) | Value::Float(_) => value.to_string(),
        _ => "null".into(),
    }
}

/// Records, maps and lists of them print as JSON. The rest print as Go prints them.
pub(super) fn shown(value: &Value) -> Value {
    match value {
        Value::Map(_) => text(&to_json(value)),
        Value::List(items) if matches!(items.first(), Some(Value::Map(_))) => text(&to_json(value)),
        _ => value.clone(),
    }
}

pub(super) fn type_script_type(property: &Value) -> String {
    let Value::Map(fields) = property else { return "any".into() };
    let name = |kind: &Value| match kind.to_string().as_str() {
        kind @ ("string" | "number" | "boolean" | "null") => kind.to_string(),
        "integer" => "number".into(),
        "array" => "any[]".into(),
        "object" => "Record<string, any>".into(),
        _ => "any".into(),
    };
    let choices: Vec<String> = match (fields.get("AnyOf"), fields.get("Type")) {
        (Some(Value::List(options)), _) if !options.is_empty() => {
            options.iter().map(type_script_type).collect()
        }
        (_, Some(Value::List(kinds))) if !kinds.is_empty() => kinds.iter().map(name).collect(),
        (_, kind) => vec![name(kind.unwrap_or(&Value::Nil))],
    };
    choices.join(" | ")
}
