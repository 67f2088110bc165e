//! llama-server's own routes.

pub(super) mod completion;
mod settings;

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::response::IntoResponse;
use keel_engine::Request;
use keel_engine::tools::{self, ModelCard};
use serde::Deserialize;
use serde_json::json;

use super::ask::Ask;
use super::body::Body;
use super::error::ApiError;
pub use settings::DEFAULTS;

use super::target::Target;
use super::{Reply, Shared, openai, wire};

pub(super) async fn apply_template(State(server): Shared, body: Body) -> Reply {
    #[derive(Deserialize)]
    struct Fields {
        add_generation_prompt: Option<bool>,
    }
    let Fields { add_generation_prompt } = body.fields()?;
    ApiError::refuse_if(add_generation_prompt == Some(false), "a prompt that does not open the next answer")?;
    let ask = Ask { target: wire::target(&body, &[])?, ..openai::chat::ask(&body)? };
    drop(body);
    Ok(Json(json!({ "prompt": ask.render(&server).await?.0 })).into_response())
}

/// It loads the model, since the context depends on where that runs.
pub(super) async fn props(State(server): Shared, RawQuery(query): RawQuery) -> Reply {
    let named = query.iter().flat_map(|query| query.split('&')).find_map(|pair| pair.strip_prefix("model="));
    let named = named.map(|name| percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned());
    let model = server.implied_model(named.is_some()).await?.or(named).unwrap_or_default();
    let target = Target { model, defaults: wire::as_options(DEFAULTS), ..Target::default() };
    let (held, options) = target.hold(&server).await?;
    let mut request = Request::text("");
    options.apply(&mut request);
    let source = held.entry.source.clone();
    let template = match server.pool.defaults.chat_template.clone() {
        None => server.blocking(|_| Ok(ModelCard::read(source, None, false)?.template)).await?,
        given => given,
    };
    let model = &held.lease.model;
    let [bos, eos] = tools::markers(&model.tokenizer());
    let has_tools = model.features(None).tools;
    Ok(Json(json!({
        "default_generation_settings": { "params": settings::of(&request), "n_ctx": model.context() },
        "total_slots": tools::max_running(&server.pool.defaults),
        "model_alias": target.model,
        "model_path": held.entry.weights.as_ref().map(|path| path.to_string_lossy()).unwrap_or_default(),
        "modalities": { "vision": model.features(None).vision, "audio": false },
        "endpoint_slots": false, "endpoint_props": false, "endpoint_metrics": true,
        "chat_template": template.unwrap_or_default(),
        "chat_template_caps": { "supports_tools": has_tools, "supports_tool_calls": has_tools, "supports_system_role": true },
        "bos_token": bos, "eos_token": eos,
        "build_info": concat!("keel-", env!("CARGO_PKG_VERSION")),
        "is_sleeping": false,
    }))
    .into_response())
}
