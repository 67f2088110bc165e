//! Ollama's own routes.

pub(super) mod manage;
pub(super) mod models;
mod reply;

use std::sync::Arc;

use axum::extract::State;
use keel_engine::Message;
use reply::{Form, Replier};
use serde::Deserialize;
use serde_json::Value;

use super::answer::Delivery;
use super::ask::{Ask, Prompt};
use super::body::Body;
use super::error::ApiError;
use super::media::{Said, Sender};
use super::model_name::require_name;
use super::options::Given;
use super::pieces::Pieces;
use super::target::Target;
use super::toolbox::{ToolFields, Toolbox};
use super::{Reply, Server, Shared, shared_options, wire};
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
    images: Vec<String>,
    tools: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chat {
    messages: Vec<Turn>,
    tools: Vec<ToolFields>,
    tool_choice: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Turn {
    role: String,
    content: String,
    thinking: String,
    images: Vec<String>,
    tool_calls: Vec<wire::CallFields>,
    tool_name: String,
    tool_call_id: String,
}

impl Turn {
    fn into_message(self, earlier: Option<&Message>) -> Result<Message, ApiError> {
        let mut message = Message::new(self.role.to_lowercase(), "");
        let sender = Sender::of(&message.role, earlier.map(|earlier| earlier.role.as_str()));
        Said::of_ollama(&self.content, &self.images, sender)?.add_to(&mut message);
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
    let shared = shared_options::ask(&body)?;
    drop(body);
    require_name(&fields.model)?;
    if raw && !(template.is_empty() && system.is_empty() && history.is_empty()) {
        return Err(ApiError::bad_request("raw mode does not support template, system, or context"));
    }
    let Said { text, images, .. } = Said::of_ollama(&text, &{ images }, Sender::User)?;
    ApiError::refuse_if(!tools.is_empty(), "tools on this route; use /api/chat")?;
    let ask = (!text.is_empty() || !suffix.is_empty() || !images.is_empty()).then(|| {
        let prompt = if raw {
            Prompt::Raw(vec![Pieces::text(text)])
        } else {
            Prompt::Turn { system, text, suffix, history }
        };
        Ask { prompt, images, template, ..shared }
    });
    respond(&server, fields, ask, Form::Generate { returns_context: !raw }).await
}

pub(super) async fn chat(State(server): Shared, body: Body) -> Reply {
    let Chat { messages: turns, tools, tool_choice } = body.fields()?;
    let mut messages = Vec::new();
    for turn in turns {
        messages.push(turn.into_message(messages.last())?);
    }
    let is_asking = !messages.is_empty();
    let toolbox = Toolbox::new(tools, &tool_choice)?;
    let ask =
        Ask { prompt: Prompt::Chat(wire::name_results(messages)), toolbox, ..shared_options::ask(&body)? };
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
    let ask = Ask { target, logprobs: fields.logprobs, top_logprobs: fields.top_logprobs, ..ask };
    match fields.stream {
        _ if fields._debug_render_only => Ok(replier.rendering(&ask.render(server).await?.0)),
        Some(false) => replier.whole(ask.answer(server, Delivery::Whole).await?).await,
        _ => Ok(replier.stream(ask.answer(server, Delivery::Streamed).await?)),
    }
}
