//! `/v1/chat/completions`

use axum::extract::State;
use keel_engine::Message;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Content;
use super::choices::{Choice, Wording, respond};
use crate::api::answer::Part;
use crate::api::ask::{Ask, Prompt};
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::wire::{self, CallFields, ToolFields};
use crate::api::{Reply, Shared};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    messages: Vec<Turn>,
    logprobs: bool,
    top_logprobs: usize,
    tools: Vec<ToolFields>,
    tool_choice: Value,
    parallel_tool_calls: Option<bool>,
    reasoning: Value,
    reasoning_effort: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Turn {
    role: String,
    content: Option<Content>,
    reasoning: Option<String>,
    reasoning_content: String,
    tool_calls: Vec<CallFields>,
    name: String,
    tool_call_id: String,
}

impl Turn {
    fn into_message(self) -> Result<Message, ApiError> {
        if self.content.is_none() && self.tool_calls.is_empty() {
            return Err(ApiError::bad_request("a message has neither content nor tool_calls"));
        }
        let mut message =
            super::message(&self.role, self.content.map(Content::into_text).transpose()?.unwrap_or_default());
        message.thinking = self.reasoning.unwrap_or(self.reasoning_content);
        message.tool_calls = wire::calls(&self.tool_calls)?;
        message.tool_name = self.name;
        message.tool_call_id = self.tool_call_id;
        Ok(message)
    }
}

pub(in crate::api) async fn completions(State(server): Shared, body: Body) -> Reply {
    let fields: Fields = body.fields()?;
    if fields.messages.is_empty() {
        return Err(ApiError::bad_request("messages must have at least one item"));
    }
    let messages = fields.messages.into_iter().map(Turn::into_message).collect::<Result<_, _>>()?;
    let ask = Ask {
        prompt: Prompt::Chat(wire::name_results(messages)),
        tools: wire::tools(fields.tools),
        tool_choice: wire::tool_choice(&fields.tool_choice)?,
        one_call: fields.parallel_tool_calls == Some(false),
        think: super::think(&fields.reasoning, fields.reasoning_effort.as_deref())?,
        logprobs: fields.logprobs,
        top_logprobs: fields.top_logprobs,
        ..Ask::default()
    };
    let wording = Wording { id: "chatcmpl-", objects: ["chat.completion", "chat.completion.chunk"], choice };
    respond(&server, body, ask, wording).await
}

fn choice(part: &Part, sent: &Choice) -> Value {
    let mut message = if sent.has_begun { json!({}) } else { json!({ "role": "assistant" }) };
    message["content"] = part.text().into();
    wire::set(&mut message, "reasoning", part.thinking());
    let calls = (sent.calls..).zip(&part.calls).map(|(index, call)| {
        let function = json!({ "name": call.name, "arguments": json!(call.arguments).to_string() });
        json!({ "id": call.id, "index": index, "type": "function", "function": function })
    });
    wire::set(&mut message, "tool_calls", calls.collect::<Value>());
    let mut choice = json!({ if sent.is_streamed { "delta" } else { "message" }: message });
    wire::set(
        &mut choice,
        "logprobs",
        wire::logprobs(&part.chunks).map(|tokens| json!({ "content": tokens })),
    );
    choice
}
