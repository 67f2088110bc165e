//! `/v1/chat/completions`

use axum::extract::State;
use keel_engine::{CallPiece, Message, ToolCall};
use serde::Deserialize;
use serde_json::{Value, json};

use super::choices::{Choice, Wording, respond};
use super::content::{self, Content};
use crate::api::answer::Part;
use crate::api::ask::{Ask, Prompt};
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::media::Sender;
use crate::api::toolbox::{ToolFields, Toolbox, custom_input};
use crate::api::wire::{self, CallFields};
use crate::api::{Reply, Shared, shared_options};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    messages: Vec<Turn>,
    logprobs: bool,
    top_logprobs: usize,
    tools: Vec<ToolFields>,
    tool_choice: Value,
    modalities: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Turn {
    role: String,
    content: Option<Content>,
    refusal: String,
    function_call: Value,
    audio: Value,
    images: Vec<Value>,
    reasoning: Option<String>,
    reasoning_content: String,
    tool_calls: Vec<CallFields>,
    name: String,
    tool_call_id: String,
}

impl Turn {
    fn into_message(self, earlier: Option<&Message>) -> Result<Message, ApiError> {
        ApiError::refuse_if(!self.function_call.is_null(), "function_call; use tool_calls")?;
        ApiError::refuse_if(!self.audio.is_null(), "audio")?;
        ApiError::refuse_if(
            !self.images.is_empty(),
            "images beside the content; give each as an image_url part",
        )?;
        let mut message = content::message(&self.role, self.refusal);
        match self.content {
            Some(content) => {
                let sender = Sender::of(&message.role, earlier.map(|earlier| earlier.role.as_str()));
                content.read(sender)?.add_to(&mut message);
            }
            None if ["assistant", "tool"].contains(&message.role.as_str()) => {}
            None => {
                return Err(ApiError::bad_request(
                    "only the assistant's or a tool's message may have no content",
                ));
            }
        }
        message.thinking = self.reasoning.unwrap_or(self.reasoning_content);
        message.tool_calls = wire::calls(&self.tool_calls)?;
        message.tool_name = self.name;
        message.tool_call_id = self.tool_call_id;
        Ok(message)
    }
}

pub(in crate::api) async fn completions(State(server): Shared, body: Body) -> Reply {
    let ask = ask(&body)?;
    let objects = ["chat.completion", "chat.completion.chunk"];
    respond(&server, body, ask, Wording { id: "chatcmpl-", objects, choice, echoed: Vec::new() }).await
}

/// All of it but its model.
pub(in crate::api) fn ask(body: &Body) -> Result<Ask, ApiError> {
    let fields: Fields = body.fields()?;
    if fields.messages.is_empty() {
        return Err(ApiError::bad_request("messages must have at least one item"));
    }
    ApiError::refuse_if(fields.modalities.iter().any(|kind| kind != "text"), "modalities other than text")?;
    let mut messages = Vec::new();
    for turn in fields.messages {
        messages.push(turn.into_message(messages.last())?);
    }
    Ok(Ask {
        prompt: Prompt::Chat(wire::name_results(messages)),
        toolbox: Toolbox::new(fields.tools, &fields.tool_choice)?,
        logprobs: fields.logprobs,
        top_logprobs: fields.top_logprobs,
        ..shared_options::ask(body)?
    })
}

fn choice(part: &Part, sent: &mut Choice) -> Value {
    let mut message = if sent.has_begun { json!({}) } else { json!({ "role": "assistant" }) };
    message["content"] = part.text().into();
    wire::set(&mut message, sent.thinking_field, part.thinking());
    let mut calls: Vec<_> = part.calls.iter().map(|call| finish_call(call, sent)).collect();
    calls.extend(part.piece.as_ref().and_then(|piece| add_piece(piece, sent)));
    wire::set(&mut message, "tool_calls", calls);
    let mut choice = json!({ if sent.is_streamed { "delta" } else { "message" }: message });
    wire::set(
        &mut choice,
        "logprobs",
        wire::logprobs(&part.chunks).map(|tokens| json!({ "content": tokens })),
    );
    choice
}

/// A custom tool's call is sent whole, since clients know how to join only a function's pieces.
fn add_piece(piece: &CallPiece, sent: &mut Choice) -> Option<Value> {
    if sent.origins.of(&piece.name).is_custom {
        return None;
    }
    let written = more_arguments(&piece.id, &piece.name, &piece.arguments, sent);
    // The client then tells the model that its arguments could not be read.
    sent.calls += usize::from(piece.retracts);
    Some(written)
}

fn finish_call(call: &ToolCall, sent: &mut Choice) -> Value {
    let written = if sent.origins.of(&call.name).is_custom {
        let custom = json!({ "name": call.name, "input": custom_input(call) });
        json!({ "id": call.id, "index": sent.calls, "type": "custom", "custom": custom })
    } else {
        let arguments = json!(call.arguments).to_string();
        more_arguments(&call.id, &call.name, arguments.get(sent.argument_bytes..).unwrap_or_default(), sent)
    };
    (sent.calls, sent.argument_bytes) = (sent.calls + 1, 0);
    written
}

fn more_arguments(id: &str, name: &str, arguments: &str, sent: &mut Choice) -> Value {
    let is_first = sent.argument_bytes == 0;
    sent.argument_bytes += arguments.len();
    if is_first {
        json!({ "id": id, "index": sent.calls, "type": "function", "function": { "name": name, "arguments": arguments } })
    } else {
        json!({ "index": sent.calls, "function": { "arguments": arguments } })
    }
}
