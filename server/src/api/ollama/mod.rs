//! Ollama's own routes.

pub(super) mod manage;
pub(super) mod models;
mod reply;
pub(super) mod tokens;

use std::sync::Arc;

use axum::extract::State;
use keel_engine::{Message, Think};
use reply::{Form, Replier};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ask::{Ask, Delivery, Prompt};
use super::body::Body;
use super::error::ApiError;
use super::model_name::require_name;
use super::options::Given;
use super::target::Target;
use super::wire::{self, ToolFields};
use super::{Reply, Server, Shared};
use crate::pool::KeepAlive;

/// The fields of both routes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    model: String,
    stream: Option<bool>,
    options: Given,
    keep_alive: Option<KeepAlive>,
    logprobs: bool,
    top_logprobs: usize,
    format: Value,
    think: Value,
    truncate: Option<bool>,
    shift: Option<bool>,
    _debug_render_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Generate {
    prompt: String,
    system: String,
    context: Vec<u32>,
    raw: bool,
    template: String,
    suffix: String,
    images: Vec<Value>,
    tools: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chat {
    messages: Vec<Turn>,
    tools: Vec<ToolFields>,
    tool_choice: Value,
    parallel_tool_calls: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Turn {
    role: String,
    content: String,
    thinking: String,
    images: Vec<Value>,
    tool_calls: Vec<wire::CallFields>,
    tool_name: String,
    tool_call_id: String,
}

impl Turn {
    fn into_message(self) -> Result<Message, ApiError> {
        ApiError::refuse_if(!self.images.is_empty(), "images")?;
        let mut message = Message::new(self.role.to_lowercase(), self.content);
        message.thinking = self.thinking;
        message.tool_name = self.tool_name;
        message.tool_call_id = self.tool_call_id;
        message.tool_calls = wire::calls(&self.tool_calls)?;
        Ok(message)
    }
}

pub(super) async fn generate(State(server): Shared, body: Body) -> Reply {
    let Generate { prompt: text, system, context: history, raw, template, suffix, images, tools } =
        body.fields()?;
    let fields: Fields = body.fields()?;
    body.refuse_foreign_constraints()?;
    drop(body);
    require_name(&fields.model)?;
    if raw && !(template.is_empty() && system.is_empty() && history.is_empty()) {
        return Err(ApiError::bad_request("raw mode does not support template, system, or context"));
    }
    ApiError::refuse_if(!images.is_empty(), "images")?;
    ApiError::refuse_if(!tools.is_empty(), "tools on this route; use /api/chat")?;
    let ask = (!text.is_empty() || !suffix.is_empty()).then(|| {
        let prompt = if raw { Prompt::Raw(text) } else { Prompt::Turn { system, text, suffix, history } };
        Ask { prompt, template, ..Ask::default() }
    });
    respond(&server, fields, ask, Form::Generate { returns_context: !raw }).await
}

pub(super) async fn chat(State(server): Shared, body: Body) -> Reply {
    let Chat { messages, tools, tool_choice, parallel_tool_calls } = body.fields()?;
    body.refuse_foreign_constraints()?;
    let is_asking = !messages.is_empty();
    let ask = Ask {
        prompt: Prompt::Chat(wire::name_results(
            messages.into_iter().map(Turn::into_message).collect::<Result<_, _>>()?,
        )),
        tools: wire::tools(tools),
        tool_choice: wire::tool_choice(&tool_choice)?,
        one_call: parallel_tool_calls == Some(false),
        ..Ask::default()
    };
    respond(&server, body.into_fields()?, is_asking.then_some(ask), Form::Chat).await
}

/// With nothing to ask, only loads or unloads the model.
async fn respond(server: &Arc<Server>, fields: Fields, ask: Option<Ask>, form: Form) -> Reply {
    let replier = Replier::new(fields.model.clone(), form);
    let target = Target {
        model: fields.model,
        options: fields.options,
        keep_alive: fields.keep_alive,
        ..Target::default()
    };
    let think = think(&fields.think)?;
    let Some(ask) = ask else {
        if target.keep_alive.is_some_and(|time| time.0.is_zero()) {
            let entry = server.entry(&target.model).await?;
            server
                .pool
                .unload(|loaded| {
                    loaded.name == entry.name
                        || keel_engine::tools::are_same_files(&loaded.source, &entry.source)
                })
                .await;
            return Ok(replier.empty("unload"));
        }
        return target.hold(server).await.map(|_| replier.empty("load"));
    };
    let ask = Ask {
        target,
        think,
        schema: schema(fields.format)?,
        logprobs: fields.logprobs,
        top_logprobs: fields.top_logprobs,
        drops_turns: fields.truncate != Some(false),
        cuts_tokens: fields.truncate == Some(true) && fields.shift != Some(false),
        ..ask
    };
    match fields.stream {
        _ if fields._debug_render_only => Ok(replier.rendering(&ask.render(server).await?.0)),
        Some(false) => replier.whole(ask.answer(server, Delivery::Whole).await?).await,
        _ => Ok(replier.stream(ask.answer(server, Delivery::Streamed).await?)),
    }
}

fn schema(format: Value) -> Result<Option<Value>, ApiError> {
    match format {
        Value::Object(_) => Ok(Some(format)),
        _ if format.is_null() || format == "" => Ok(None),
        _ if format == "json" => Ok(Some(json!({ "type": "object" }))),
        _ => Err(ApiError::bad_request("invalid format: expected \"json\" or a JSON Schema object")),
    }
}

fn think(think: &Value) -> Result<Option<Think>, ApiError> {
    match think {
        Value::Null => Ok(None),
        Value::Bool(is_on) => Ok(Some(if *is_on { Think::On } else { Think::Off })),
        _ => wire::effort(think.as_str().unwrap_or_default()).map(Some),
    }
}
