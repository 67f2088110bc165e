//! Writes the grammar that holds an answer to a JSON Schema or to tool calls, in llguidance's Lark.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::breadth::Breadth;
use super::patterns;
use crate::chat::Punctuation;
use crate::conversation::Tool;
use crate::error::{Error, Result, quoted};
use crate::platform::on_deep_stack;
use crate::tokenizer::Tokenizer;

const MAX_SCHEMA_DEPTH: usize = 64;
/// The compiler recurses through references, so the depths of all that they point at are added up. A browser's own
/// call stack, which nothing can enlarge, ends at about a thousand.
const MAX_REFERENCE_DEPTH: usize = if crate::platform::IS_BROWSER { 512 } else { 4096 };
const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// Of one value's [`Breadth`].
pub(super) const MAX_OPEN_KEYS: usize = 1024;
const MAX_APPLIED_SCHEMAS: usize = 1 << 16;
/// Enough to indent, and bounded, so that a model that favours white space still gets on.
const WHITE_SPACE: &str = r"[ \t]|\n[ \t]{0,20}";

/// The calls that an answer may consist of.
pub(crate) struct Calls<'a> {
    pub tools: Vec<&'a Tool>,
    pub several: bool,
}

pub(crate) fn grammar(
    schema: Option<&Value>,
    calls: Option<Calls<'_>>,
    marker: &str,
    after_thinking: bool,
    tokenizer: &Tokenizer,
) -> Result<String> {
    let punctuation = Punctuation::of(marker);
    let mut choices = Vec::new();
    let mut rules = String::new();
    if let Some(schema) = schema {
        choices.push(format!("{} answer", literal(punctuation.before_words, tokenizer)));
        rules += &format!("answer: %json {}\n", prepared(schema.clone(), "the schema")?);
    }
    if let Some(Calls { tools, several }) = calls {
        let [before, after] = punctuation.arguments.map(|text| literal(text, tokenizer));
        let mut forms = Vec::new();
        for (index, tool) in tools.iter().enumerate() {
            let schema = arguments(tool)?;
            forms
                .push(format!("{} {before} arguments{index} {after}", json!(punctuation.naming(&tool.name))));
            rules += &format!("arguments{index}: %json {schema}\n");
        }
        rules += &format!("call: {}\n", forms.join(" | "));
        let [open, between, close] = punctuation.list.each_ref().map(|text| literal(text, tokenizer));
        let more =
            if several && !punctuation.has_headers { format!("({between} call)*") } else { String::new() };
        choices.push(format!("{open} call {more} {close}"));
    }
    require_room(rules.len())?;
    let gap = if after_thinking && !punctuation.has_headers { r"/\n{1,2}/? " } else { "" };
    Ok(format!("start: {gap}({})\n{rules}", choices.join(" | ")))
}

/// Refuses schemas that have too many bytes between them.
pub(crate) fn require_room(bytes: usize) -> Result<()> {
    match bytes {
        ..=MAX_SCHEMA_BYTES => Ok(()),
        _ => Err(Error::Invalid(format!("the schemas have over {MAX_SCHEMA_BYTES} bytes"))),
    }
}

/// The rest of a call that has named `tool` and come to its arguments.
pub(crate) fn rest_of_call(tool: &Tool) -> Result<String> {
    // The token that closes it may hold more, as Qwen's `"}}\n` does.
    let end = r"END: /\}(?s:.{0,32})/";
    Ok(format!("start: /{WHITE_SPACE}/? arguments END\n{end}\narguments: %json {}\n", arguments(tool)?))
}

fn arguments(tool: &Tool) -> Result<Value> {
    let mut schema = tool.parameters.clone();
    schema["type"] = "object".into();
    if schema.as_object().is_some_and(|fields| fields.len() == 1) {
        schema["properties"] = json!({});
    }
    prepared(schema, &title(tool))
}

pub(crate) fn title(tool: &Tool) -> String {
    format!("the schema of the tool {}", quoted(&tool.name))
}

/// Text as terminals of the grammar, in which a control token goes by its id.
fn literal(mut text: &str, tokenizer: &Tokenizer) -> String {
    let spelled = |text: &str| if text.is_empty() { String::new() } else { json!(text).to_string() };
    let mut terminals = String::new();
    for id in tokenizer.encode(text, true).into_iter().filter(|id| tokenizer.is_control(*id)) {
        if let Some((before, after)) = text.split_once(&*String::from_utf8_lossy(tokenizer.piece(id))) {
            terminals += &format!("{} <[{id}]> ", spelled(before));
            text = after;
        }
    }
    terminals + &spelled(text)
}

/// Refuses a schema that is too deep or too long to be compiled.
pub(crate) fn require_limits(schema: &Value, what: &str) -> Result<()> {
    if !schema.is_object() {
        return Err(Error::Invalid(format!("{what} must be a JSON object")));
    }
    if depth(schema, MAX_SCHEMA_DEPTH + 1) > MAX_SCHEMA_DEPTH {
        return Err(Error::Invalid(format!("{what} nests more than {MAX_SCHEMA_DEPTH} deep")));
    }
    let mut references = BTreeSet::new();
    list_references(schema, &mut references);
    let target = |reference: &str| schema.pointer(reference.strip_prefix('#')?);
    let depths = references
        .into_iter()
        .map(|to| target(to).map_or(MAX_SCHEMA_DEPTH, |it| depth(it, MAX_SCHEMA_DEPTH).max(1)));
    if depths.sum::<usize>() > MAX_REFERENCE_DEPTH {
        return Err(Error::Invalid(format!(
            "{what} refers to definitions of over {MAX_REFERENCE_DEPTH} levels in all"
        )));
    }
    if schema.to_string().len() > MAX_SCHEMA_BYTES {
        return Err(Error::Invalid(format!("{what} has over {MAX_SCHEMA_BYTES} bytes")));
    }
    Ok(())
}

/// Refuses at once what would otherwise exhaust the parser in the middle of an answer.
fn require_narrow(schema: &Value, what: &str) -> Result<()> {
    let breadth = on_deep_stack(|| Breadth::of(schema)).map_err(Error::Invalid)?;
    if breadth.keys > MAX_OPEN_KEYS {
        return Err(Error::Invalid(format!(
            "{what} lets over {MAX_OPEN_KEYS} properties come next at one place; require some, or nest them"
        )));
    }
    if breadth.schemas > MAX_APPLIED_SCHEMAS {
        return Err(Error::Invalid(format!(
            "{what} cannot be followed: it applies over {MAX_APPLIED_SCHEMAS} schemas to one value, counting each $ref anew; simplify it"
        )));
    }
    Ok(())
}

fn prepared(mut schema: Value, what: &str) -> Result<Value> {
    require_limits(&schema, what)?;
    require_narrow(&schema, what)?;
    // The parts of an `allOf` each list only some of the properties.
    if !schema.to_string().contains("\"allOf\"") {
        close_objects(&mut schema);
    }
    restate(&mut schema);
    // What the grammar cannot enforce, the contract checks.
    schema["x-guidance"] = json!({ "whitespace_pattern": WHITE_SPACE, "lenient": true });
    Ok(schema)
}

fn inside(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values))
}

/// It counts no further than `max_depth`.
fn depth(value: &Value, max_depth: usize) -> usize {
    inside(value)
        .take_while(|_| max_depth > 0)
        .map(|inner| 1 + depth(inner, max_depth - 1))
        .max()
        .unwrap_or(0)
}

fn list_references<'a>(value: &'a Value, found: &mut BTreeSet<&'a str>) {
    found.extend(value["$ref"].as_str());
    inside(value).for_each(|inner| list_references(inner, found));
}

/// An object that lists its properties gets no others, unless it says so. Small models invent them without end.
fn close_objects(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    if let Some(listed) = fields.get("properties").and_then(Value::as_object) {
        if ["anyOf", "oneOf", "$ref"].iter().any(|key| fields.contains_key(*key)) {
            return;
        }
        let mut required = fields.get("required").and_then(Value::as_array).into_iter().flatten();
        let suffice = required.all(|name| name.as_str().is_some_and(|name| listed.contains_key(name)));
        if suffice && !fields.contains_key("minProperties") {
            fields.entry("additionalProperties").or_insert(false.into());
        }
    }
    for (key, inner) in fields {
        match (key.as_str(), inner) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(close_objects)
            }
            ("anyOf" | "oneOf" | "prefixItems", Value::Array(listed)) => {
                listed.iter_mut().for_each(close_objects)
            }
            ("items" | "additionalProperties", inner) => close_objects(inner),
            _ => {}
        }
    }
}

/// Puts what the grammar would refuse or pass over in terms that it follows.
fn restate(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    for (key, inner) in fields.iter_mut() {
        match (key.as_str(), inner) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(restate)
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(listed)) => {
                listed.iter_mut().for_each(restate)
            }
            ("items" | "additionalItems" | "additionalProperties", inner) => restate(inner),
            _ => {}
        }
    }
    let mut conditions = Vec::new();
    // This is how zod says "never", and so "absent".
    if fields.get("not").is_some_and(|not| *not == true || *not == json!({})) {
        conditions.push(false.into());
    }
    if let Some(loose) = fields.get("pattern").and_then(Value::as_str).and_then(patterns::loosened) {
        fields.shift_remove("pattern");
        conditions.extend(loose.into_iter().map(|pattern| json!({ "pattern": pattern })));
    }
    if !conditions.is_empty()
        && let Value::Array(all) = fields.entry("allOf").or_insert(json!([]))
    {
        all.extend(conditions);
    }
}
