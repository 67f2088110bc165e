//! `/api/tokenize` and `/api/detokenize`, which need no device.

use std::sync::{Arc, PoisonError};

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use keel_engine::{TokenizeOptions, Tokenizer};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::lanes::Pace;
use crate::api::{Reply, Server, Shared, scope};
use crate::store::Depth;

const MAX_CONTENT_BYTES: usize = 8 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    model: String,
    content: Option<String>,
    add_special: bool,
    parse_special: Option<bool>,
    tokens: Vec<u32>,
}

/// As a JSON value, each token would take eighteen times the memory.
#[derive(Serialize)]
struct Tokens {
    model: String,
    tokens: Vec<u32>,
}

pub(in crate::api) async fn tokenize(State(server): Shared, body: Body) -> Reply {
    with_tokenizer(&server, body.into_fields()?, |tokenizer, fields| {
        let content = fields.content.as_ref().ok_or_else(|| ApiError::bad_request("content is required"))?;
        if content.len() > MAX_CONTENT_BYTES {
            return Err(ApiError::bad_request(format!("content can have at most {MAX_CONTENT_BYTES} bytes")));
        }
        let mut options = TokenizeOptions::default();
        options.add_special = fields.add_special;
        options.parse_special = fields.parse_special != Some(false);
        let tokens = tokenizer.tokenize(content, &options);
        Ok(Json(Tokens { model: fields.model, tokens }).into_response())
    })
    .await
}

pub(in crate::api) async fn detokenize(State(server): Shared, body: Body) -> Reply {
    with_tokenizer(&server, body.into_fields()?, |tokenizer, fields| {
        let content = tokenizer.detokenize(&fields.tokens)?;
        Ok(Json(json!({ "model": fields.model, "content": content })).into_response())
    })
    .await
}

async fn with_tokenizer(
    server: &Arc<Server>,
    fields: Fields,
    work: fn(&Tokenizer, Fields) -> Reply,
) -> Reply {
    let entry = server.entry(&fields.model).await?;
    let _permit = server.acquire_permit()?;
    let tokenizer = server.blocking(move |server| {
        entry.integrity.check(Depth::Changed)?;
        Ok(match server.pool.peek(&entry) {
            Some(model) => model.tokenizer(),
            None => match &mut *server.tokenizer.lock().unwrap_or_else(PoisonError::into_inner) {
                Some((source, tokenizer)) if *source == entry.source => tokenizer.clone(),
                latest => latest.insert((entry.source.clone(), Tokenizer::load(entry.source)?)).1.clone(),
            },
        })
    });
    let tokenizer = tokenizer.await?;
    server.lanes.run_for(&scope::account(), Pace::Even, move |_| work(&tokenizer, fields)).await
}
