//! Gemma 4: calls and their results lie inside the model's turn, and all data is in a notation of its own.

use serde_json::{Map, Value};

use super::parts::{fields, instructions, items, role, thought_and_words, type_name};
use super::sheet::Sheet;
use crate::chat::conversation::{Conversation, newest_answer};
use crate::chat::dialect::GEMMA_TAGS;
use crate::conversation::{Message, Think, Tool};

const QUOTE: &str = "<|\"|>";

pub(super) fn small(sheet: &mut Sheet<'_>, conversation: Conversation<'_>) {
    render(sheet, conversation, "");
}

/// From 12B up, a model that is not to think is shown that it has not.
pub(super) fn large(sheet: &mut Sheet<'_>, conversation: Conversation<'_>) {
    render(sheet, conversation, "<|channel>thought\n<channel|>");
}

fn render(
    sheet: &mut Sheet<'_>,
    Conversation { messages, tools, think }: Conversation<'_>,
    no_thought: &'static str,
) {
    let (system, messages) = instructions(messages);
    let thinks = think.is_some_and(Think::is_on);
    sheet.own("<bos>");
    if thinks || system.is_some() || !tools.is_empty() {
        sheet.own("<|turn>system\n").own_if(thinks, "<|think|>\n").given(system.unwrap_or_default().trim());
        sheet.each(tools, "", declare).own("<turn|>\n");
    }
    let newest = newest_answer(messages);
    let mut is_models_turn = false;
    for (index, message) in messages.iter().enumerate() {
        let was_models_turn = is_models_turn;
        is_models_turn = ["assistant", "tool"].contains(&role(message));
        sheet.own_if(was_models_turn && !is_models_turn, "<turn|>\n");
        sheet.own_if(is_models_turn && !was_models_turn, "<|turn>model\n");
        match role(message) {
            "assistant" => answer(sheet, message, index < newest),
            "tool" => {
                let name = if message.tool_name.is_empty() { "unknown" } else { &message.tool_name };
                sheet.own("<|tool_response>response:").given(name).own("{value:");
                string(sheet, &message.content).own("}<tool_response|>");
            }
            role => {
                _ = sheet.own("<|turn>").given(role).own("\n").given(message.content.trim()).own("<turn|>\n")
            }
        }
    }
    if messages.last().is_some_and(|last| last.role == "tool") {
        sheet.own_if(thinks, "<|channel>thought\n");
    } else {
        sheet.own_if(is_models_turn, "<turn|>\n").own("<|turn>model\n").own_if(!thinks, no_thought);
    }
}

fn answer(sheet: &mut Sheet<'_>, message: &Message, is_past: bool) {
    let (thought, words) = thought_and_words(message, GEMMA_TAGS);
    if !is_past && !thought.is_empty() {
        sheet.own("<|channel>thought\n").given(thought.trim_end_matches('\n')).own("\n<channel|>");
    }
    sheet.given(words.trim());
    for call in &message.tool_calls {
        object(sheet.own("<|tool_call>call:").given(&call.name), &call.arguments, false).own("<tool_call|>");
    }
}

fn string<'s, 'm>(sheet: &'s mut Sheet<'m>, text: &str) -> &'s mut Sheet<'m> {
    sheet.own(QUOTE).given(text).own(QUOTE)
}

fn sorted<'a>(fields: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Vec<(&'a String, &'a Value)> {
    let mut fields: Vec<_> = fields.into_iter().collect();
    fields.sort_by_cached_key(|(key, _)| key.to_lowercase());
    fields
}

/// Keys are quoted in a schema's values, and bare in a call's. One that would be ambiguous so is in JSON.
fn literal<'s, 'm>(sheet: &'s mut Sheet<'m>, value: &Value, quotes_keys: bool) -> &'s mut Sheet<'m> {
    match value {
        Value::String(text) => string(sheet, text),
        Value::Array(items) => {
            sheet.own("[").each(items, ",", |sheet, item| literal(sheet, item, quotes_keys)).own("]")
        }
        Value::Object(fields) => object(sheet, fields, quotes_keys),
        _ => sheet.json(value),
    }
}

fn object<'s, 'm>(
    sheet: &'s mut Sheet<'m>,
    fields: &Map<String, Value>,
    quotes_keys: bool,
) -> &'s mut Sheet<'m> {
    sheet.own("{").each(sorted(fields), ",", |sheet, (key, value)| {
        let is_plain =
            !key.is_empty() && key.trim() == key && !key.contains([':', ',', '{', '}', '[', ']', '"']);
        let sheet = match (quotes_keys, is_plain) {
            (true, _) => string(sheet, key),
            (false, true) => sheet.given(key),
            (false, false) => sheet.json(&key.as_str().into()),
        };
        literal(sheet.own(":"), value, quotes_keys)
    });
    sheet.own("}")
}

fn declare<'s, 'm>(
    sheet: &'s mut Sheet<'m>,
    Tool { name, description, parameters, .. }: &Tool,
) -> &'s mut Sheet<'m> {
    string(sheet.own("<|tool>declaration:").given(name).own("{description:"), description)
        .own(",parameters:{");
    if fields(&parameters["properties"]).next().is_some() {
        properties(sheet.own("properties:"), &parameters["properties"]).own(",");
    }
    string(required(sheet, parameters).own("type:"), "OBJECT").own("}}<tool|>")
}

fn required<'s, 'm>(sheet: &'s mut Sheet<'m>, schema: &Value) -> &'s mut Sheet<'m> {
    match items(&schema["required"]) {
        [] => sheet,
        _ => literal(sheet.own("required:"), &schema["required"], true).own(","),
    }
}

fn properties<'s, 'm>(sheet: &'s mut Sheet<'m>, schemas: &Value) -> &'s mut Sheet<'m> {
    sheet
        .own("{")
        .each(sorted(fields(schemas)), ",", |sheet, (name, schema)| property(sheet.given(name), schema));
    sheet.own("}")
}

/// The model was shown only these keywords.
fn property<'s, 'm>(sheet: &'s mut Sheet<'m>, schema: &Value) -> &'s mut Sheet<'m> {
    // The template leaves a choice of schemas with no type at all, where a list of their types says more.
    let choice =
        || Value::from_iter(items(&schema["anyOf"]).iter().filter_map(|branch| branch["type"].as_str()));
    let is_choice = schema["type"].is_null() && schema["anyOf"].is_array();
    let kind = if is_choice { type_name(&choice()) } else { type_name(&schema["type"]) }.to_uppercase();
    sheet.own(":{");
    if let Some(description) = schema["description"].as_str().filter(|text| !text.is_empty()) {
        string(sheet.own("description:"), description).own(",");
    }
    if kind == "STRING" && !items(&schema["enum"]).is_empty() {
        literal(sheet.own("enum:"), &schema["enum"], true).own(",");
    }
    if kind == "ARRAY" && fields(&schema["items"]).next().is_some() {
        let keywords = sorted(fields(&schema["items"]).filter(|(_, value)| !value.is_null()));
        sheet
            .own("items:{")
            .each(keywords, ",", |sheet, (key, value)| item_keyword(sheet, key, value))
            .own("},");
    }
    sheet.own_if(schema["nullable"] == true, "nullable:true,");
    if kind == "OBJECT" {
        required(properties(sheet.own("properties:"), &schema["properties"]).own(","), schema);
    }
    string(sheet.own("type:"), &kind).own("}")
}

fn item_keyword<'s, 'm>(sheet: &'s mut Sheet<'m>, key: &str, value: &Value) -> &'s mut Sheet<'m> {
    let upper = |kind: &Value| Value::from(type_name(kind).to_uppercase());
    sheet.given(key).own(":");
    match (key, value) {
        ("properties", _) => properties(sheet, value),
        ("type", Value::Array(kinds)) => literal(sheet, &kinds.iter().map(upper).collect(), true),
        ("type", _) => literal(sheet, &upper(value), true),
        _ => literal(sheet, value, true),
    }
}
