//! A response's input: a list of items, several of which may make one message.

use keel_engine::Message;
use serde::Deserialize;
use serde_json::Value;

use crate::api::error::ApiError;
use crate::api::media::{Said, Sender};
use crate::api::openai::content::{Content, message};
use crate::api::stored::{Item, Stored};
use crate::api::toolbox::{custom_call, flat_name};
use crate::api::typed::typed;
use crate::api::{body, scope, wire};

/// What the tools that a provider runs itself leave in a conversation.
const TRACES: [&str; 4] =
    ["web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ItemFields {
    #[serde(rename = "type")]
    kind: String,
    pub id: String,
    role: String,
    content: Option<Content>,
    summary: Option<Content>,
    output: Option<Content>,
    call_id: String,
    namespace: String,
    name: String,
    arguments: Value,
    input: Value,
}

impl ItemFields {
    fn is_reference(&self) -> bool {
        self.kind == "item_reference" || (self.kind.is_empty() && self.role.is_empty() && !self.id.is_empty())
    }

    pub(super) fn into_message(self, earlier_role: Option<&str>) -> Result<Message, ApiError> {
        let said = |content: Option<Content>, sender| {
            content.map_or(Ok(Said::default()), |content| content.read(sender))
        };
        let name = flat_name(&self.namespace, &self.name);
        let mut read = Message::assistant("");
        match (self.kind.as_str(), self.input) {
            ("" | "message", _) => {
                read = message(&self.role, String::new());
                said(self.content, Sender::of(&self.role, earlier_role))?.add_to(&mut read);
            }
            ("reasoning", _) => {
                let whole = said(self.content, Sender::User)?.text;
                read.thinking = if whole.is_empty() { said(self.summary, Sender::User)?.text } else { whole };
            }
            ("function_call", _) => read.tool_calls.push(wire::call(&self.call_id, &name, &self.arguments)?),
            ("custom_tool_call", Value::String(input)) => {
                read.tool_calls.push(custom_call(&self.call_id, &name, input))
            }
            ("custom_tool_call", _) => {
                return Err(ApiError::bad_request("a custom_tool_call's input must be a string"));
            }
            ("function_call_output" | "custom_tool_call_output", _) => {
                read = Message::new("tool", "");
                said(self.output, Sender::Tool)?.add_to(&mut read);
                read.tool_call_id = self.call_id;
            }
            (kind, _) => return Err(ApiError::unsupported_kind("input items", kind)),
        }
        Ok(read)
    }
}

/// The items of the response `previous`, and then those of `input`. What is not in the request is charged to it.
pub(super) fn items(stored: &Stored, previous: Option<&str>, input: &Value) -> Result<Vec<Item>, ApiError> {
    let mut items = Vec::new();
    let mut recalled_bytes = 0;
    if let Some(id) = previous {
        let absent = || forgotten("the previous response").with_code("previous_response_not_found");
        items = stored.response(id).ok_or_else(absent)?.value.items.clone();
        recalled_bytes = items.iter().map(|item| item.bytes).sum();
    }
    let given: Vec<ItemFields> = match input {
        Value::String(text) => {
            vec![ItemFields {
                role: "user".into(),
                content: Some(Content::Text(text.clone())),
                ..ItemFields::default()
            }]
        }
        Value::Array(_) => typed(input, "input")?,
        _ => Vec::new(),
    };
    if given.is_empty() && (items.is_empty() || !(input.is_null() || input.is_array())) {
        return Err(ApiError::bad_request("input must be a string, or a list with at least one item"));
    }
    for (at, fields) in given.into_iter().enumerate() {
        if fields.is_reference() {
            let item = stored
                .item(&fields.id)
                .ok_or_else(|| forgotten(&format!("the item that input[{at}] names")))?;
            recalled_bytes += item.bytes;
            items.push(item);
        } else if TRACES.contains(&fields.kind.as_str()) {
            scope::leave_out(&fields.kind);
        } else {
            let earlier_role = items.last().map(|item| item.value.role.as_str());
            items.push(stored.counted_item(fields.into_message(earlier_role)?));
        }
    }
    scope::account().charge(recalled_bytes.saturating_mul(body::TEXT_FACTOR))?;
    Ok(items)
}

fn forgotten(what: &str) -> ApiError {
    ApiError::bad_request(format!(
        "{what} is not stored; Keel keeps only the latest, until it stops, so send the whole conversation as input"
    ))
}

/// The assistant's items in a row are one turn, whose calls the next results answer.
pub(super) fn conversation(instructions: Option<&str>, items: &[Item]) -> Vec<Message> {
    let mut messages = Vec::from_iter(instructions.filter(|text| !text.is_empty()).map(Message::system));
    for next in items.iter().map(|item| &item.value) {
        match messages.last_mut() {
            Some(last) if last.role == "assistant" && next.role == "assistant" => {
                keel_engine::tools::absorb(last, next);
            }
            _ => messages.push(next.clone()),
        }
    }
    wire::name_results(messages)
}
