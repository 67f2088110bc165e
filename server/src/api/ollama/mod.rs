//! Ollama's own routes.

pub(super) mod models;
mod reply;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use keel_engine::Message;
use reply::{Form, Replier};
use serde::Deserialize;
use serde_json::Value;

use super::ask::{Ask, Prompt};
use super::error::ApiError;
use super::options::Options;
use super::{Server, body};
use crate::pool::KeepAlive;

/// The fields of both routes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    model: String,
    stream: Option<bool>,
    options: Options,
    keep_alive: Option<KeepAlive>,
    logprobs: bool,
    top_logprobs: usize,
    format: Value,
    think: Value,

    prompt: String,
    system: String,
    context: Vec<u32>,
    raw: bool,
    template: String,
    suffix: String,
    images: Vec<Value>,

    messages: Vec<Turn>,
    tools: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Turn {
    role: String,
    content: String,
    images: Vec<Value>,
    tool_calls: Vec<Value>,
}

pub(super) async fn generate(State(server): State<Arc<Server>>, body: Body) -> Result<Response, ApiError> {
    let mut fields: Fields = body::read(body).await?;
    if fields.raw && !(fields.template.is_empty() && fields.system.is_empty() && fields.context.is_empty()) {
        return Err(ApiError::bad_request("raw mode does not support template, system, or context"));
    }
    ApiError::refuse_if(!fields.template.is_empty(), "template; send the rendered text with raw instead")?;
    ApiError::refuse_if(!fields.suffix.is_empty(), "suffix")?;
    ApiError::refuse_if(!fields.images.is_empty(), "images")?;
    let (text, system) = (std::mem::take(&mut fields.prompt), std::mem::take(&mut fields.system));
    let prompt = match fields.raw {
        _ if text.is_empty() => None,
        true => Some(Prompt::Raw(text)),
        false => Some(Prompt::Turn { system, text, history: std::mem::take(&mut fields.context) }),
    };
    let form = Form::Generate { returns_context: !fields.raw };
    respond(&server, fields, prompt, form).await
}

pub(super) async fn chat(State(server): State<Arc<Server>>, body: Body) -> Result<Response, ApiError> {
    let mut fields: Fields = body::read(body).await?;
    let turns = std::mem::take(&mut fields.messages);
    ApiError::refuse_if(
        !fields.tools.is_empty() || turns.iter().any(|turn| !turn.tool_calls.is_empty()),
        "tools",
    )?;
    ApiError::refuse_if(turns.iter().any(|turn| !turn.images.is_empty()), "images")?;
    let messages: Vec<_> =
        turns.into_iter().map(|turn| Message::new(turn.role.to_lowercase(), turn.content)).collect();
    respond(&server, fields, (!messages.is_empty()).then_some(Prompt::Chat(messages)), Form::Chat).await
}

/// With no prompt, only loads or unloads the model.
async fn respond(
    server: &Server,
    fields: Fields,
    prompt: Option<Prompt>,
    form: Form,
) -> Result<Response, ApiError> {
    let Fields { model, stream, options, keep_alive, logprobs, top_logprobs, format, think, .. } = fields;
    ApiError::refuse_if(!format.is_null() && format != "", "format")?;
    ApiError::refuse_if(!think.is_null() && think != false, "think")?;
    let replier = Replier { model: model.clone(), form };
    let ask = Ask { model, options, keep_alive, logprobs, top_logprobs };
    match prompt {
        Some(prompt) if stream == Some(false) => replier.whole(ask.answer(server, prompt).await?).await,
        Some(prompt) => Ok(replier.stream(ask.answer(server, prompt).await?)),
        None if keep_alive.is_some_and(|time| time.0.is_zero()) => {
            server.pool.unload(&ask.entry(server)?).await;
            Ok(replier.empty("unload"))
        }
        None => ask.load(server).await.map(|_| replier.empty("load")),
    }
}
