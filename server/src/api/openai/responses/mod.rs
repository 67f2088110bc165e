//! `/v1/responses`

mod call;
mod input;
mod writer;

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use input::ItemFields;
use serde::Deserialize;
use serde_json::{Value, json};
use writer::{Keeper, Writer};

use crate::api::answer::{Answer, Delivery};
use crate::api::ask::{Ask, Prompt};
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::stored::Item;
use crate::api::toolbox::Toolbox;
use crate::api::typed::typed;
use crate::api::{Reply, Server, Shared, shared_options, wire};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    input: Value,
    instructions: Option<String>,
    stream: bool,
    store: Option<bool>,
    tools: Vec<Value>,
    tool_choice: Value,
    text: Value,
    reasoning: Value,
    metadata: Value,
    max_output_tokens: Option<i64>,
    previous_response_id: Option<String>,
    include: Vec<String>,
}

pub(in crate::api) async fn create(State(server): Shared, body: Body) -> Reply {
    body.refuse(&["conversation", "background", "prompt"])?;
    let fields: Fields = body.fields()?;
    let has_logprobs = fields.include.iter().any(|name| name.ends_with("logprobs"));
    ApiError::refuse_if(has_logprobs, "logprobs on this route; use /v1/chat/completions")?;
    let ask = Ask {
        target: wire::target(&body, super::DEFAULTS)?,
        previews: fields.stream,
        ..shared_options::ask(&body)?
    };
    drop(body);
    let or = |value: &Value, default: Value| if value.is_null() { default } else { value.clone() };
    let started = Instant::now();
    let stores = fields.store != Some(false);
    let mut response = json!({
        "id": wire::id("resp_"), "object": "response", "created_at": wire::unix_time(SystemTime::now()),
        "completed_at": null, "status": "in_progress", "incomplete_details": null, "error": null,
        "model": ask.target.model, "output": [], "usage": null, "instructions": fields.instructions,
        "tools": fields.tools, "tool_choice": or(&fields.tool_choice, json!("auto")),
        "parallel_tool_calls": !ask.one_call,
        "text": or(&fields.text, json!({ "format": { "type": "text" } })), "reasoning": fields.reasoning,
        "max_output_tokens": fields.max_output_tokens, "metadata": or(&fields.metadata, json!({})),
        "previous_response_id": fields.previous_response_id, "store": stores, "background": false,
        "truncation": if ask.drops_turns { "auto" } else { "disabled" },
        "presence_penalty": 0, "frequency_penalty": 0, "top_logprobs": 0, "max_tool_calls": null,
        "service_tier": "default", "safety_identifier": null, "prompt_cache_key": null,
    });
    let items = input::items(&server.stored, fields.previous_response_id.as_deref(), &fields.input)?;
    let ask = Ask {
        prompt: Prompt::Chat(input::conversation(fields.instructions.as_deref(), &items)),
        toolbox: Toolbox::new(typed(&response["tools"], "tools")?, &fields.tool_choice)?,
        ..ask
    };
    let (origins, keeper) =
        (ask.toolbox.origins.clone(), stores.then_some(items).map(|items| keeper(&server, items)));
    let delivery = if fields.stream { Delivery::Streamed } else { Delivery::Whole };
    drop(fields);
    let prepared = ask.prepare(&server).await?;
    let sampling = &prepared.request.sampling;
    for (name, used) in [("temperature", sampling.temperature), ("top_p", sampling.top_p)] {
        // Through text, so that 0.2 does not gain the digits of its f32.
        response[name] = used.to_string().parse::<f64>().ok().into();
    }
    let mut answer = Answer::start(&server, prepared, 1, started, delivery).await?;
    let mut writer = Writer::new(response, origins, keeper);
    if let Delivery::Streamed = delivery {
        return Ok(answer.stream(wire::EVENT_STREAM, move |step| writer.write(step)));
    }
    while let Some(step) = answer.next().await {
        writer.write(Ok(step?));
    }
    Ok(Json(writer.response).into_response())
}

/// The output is read as input is, so that naming it means the same as sending it back.
fn keeper(server: &Arc<Server>, items: Vec<Item>) -> Keeper {
    let server = Arc::clone(server);
    Box::new(move |response| {
        let read = |item: ItemFields| Ok((item.id.clone(), item.into_message(None)?));
        let output = typed::<Vec<_>>(&response["output"], "")
            .and_then(|output| output.into_iter().map(read).collect());
        let id = response["id"].as_str().unwrap_or_default();
        output.is_ok_and(|output| server.stored.keep(id, response.to_string(), items, output))
    })
}

pub(in crate::api) async fn retrieve(State(server): Shared, Path(id): Path<String>) -> Reply {
    let json = server.stored.response(&id).ok_or_else(absent)?.value.json.clone();
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

pub(in crate::api) async fn remove(State(server): Shared, Path(id): Path<String>) -> Reply {
    server.stored.remove(&id).ok_or_else(absent)?;
    Ok(Json(json!({ "id": id, "object": "response", "deleted": true })).into_response())
}

fn absent() -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "no such response is stored; Keel keeps only the latest, until it stops",
    )
}
