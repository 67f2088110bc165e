//! Anthropic's `/v1/messages`.

mod input;
mod writer;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use input::{Content, Conversation};
use serde::Deserialize;
use serde_json::{Value, json};
use writer::Writer;

use super::answer::Delivery;
use super::ask::{Ask, Prompt};
use super::body::Body;
use super::error::ApiError;
use super::toolbox::{ToolFields, Toolbox};
use super::{Reply, Shared, scope, shared_options, wire};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    messages: Vec<Turn>,
    system: Content,
    max_tokens: i64,
    stream: bool,
    tools: Vec<ToolFields>,
    tool_choice: Value,
    context_management: Value,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    #[serde(default)]
    content: Content,
}

fn ask(body: Body, fields: Fields) -> Result<Ask, ApiError> {
    if fields.messages.is_empty() {
        return Err(ApiError::bad_request("messages is required"));
    }
    if fields.context_management["edits"].as_array().into_iter().flatten().any(|edit| edit["keep"] != "all") {
        scope::leave_out("context_management");
    }
    let mut conversation = Conversation { messages: Vec::new(), tools: fields.tools };
    conversation.add("system", fields.system)?;
    for Turn { role, content } in fields.messages {
        conversation.add(&role.to_lowercase(), content)?;
    }
    let shared = shared_options::ask(&body)?;
    Ok(Ask {
        target: wire::target(&body, &[])?,
        prompt: Prompt::Chat(wire::name_results(conversation.messages)),
        toolbox: Toolbox::new(conversation.tools, &fields.tool_choice)?,
        one_call: shared.one_call || fields.tool_choice["disable_parallel_tool_use"] == true,
        previews: fields.stream,
        ..shared
    })
}

pub(super) async fn count_tokens(State(server): Shared, body: Body) -> Result<Json<Value>, ApiError> {
    let fields = body.fields()?;
    Ok(Json(json!({ "input_tokens": ask(body, fields)?.render(&server).await?.1 })))
}

pub(super) async fn messages(State(server): Shared, body: Body) -> Reply {
    let fields: Fields = body.fields()?;
    if fields.max_tokens <= 0 {
        return Err(ApiError::bad_request("max_tokens is required and must be positive"));
    }
    let delivery = if fields.stream { Delivery::Streamed } else { Delivery::Whole };
    let ask = ask(body, fields)?;
    let mut writer = Writer::new(&ask.target.model);
    let mut answer = ask.answer(&server, delivery).await?;
    if let Delivery::Streamed = delivery {
        return Ok(answer.stream(wire::EVENT_STREAM, move |step| writer.write(step)));
    }
    while let Some(step) = answer.next().await {
        writer.write(Ok(step?));
    }
    Ok(Json(writer.message).into_response())
}
