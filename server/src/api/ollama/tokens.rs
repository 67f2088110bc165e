//! `/api/tokenize` and `/api/detokenize`, which need no device.

use std::sync::{Arc, PoisonError};

use axum::Json;
use axum::extract::State;
use keel_engine::{TokenizeOptions, Tokenizer};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::{Server, Shared};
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

pub(in crate::api) async fn tokenize(State(server): Shared, body: Body) -> Result<Json<Value>, ApiError> {
    with_tokenizer(&server, body.fields()?, |tokenizer, fields| {
        let content = fields.content.as_ref().ok_or_else(|| ApiError::bad_request("content is required"))?;
        if content.len() > MAX_CONTENT_BYTES {
            return Err(ApiError::bad_request(format!("content can have at most {MAX_CONTENT_BYTES} bytes")));
        }
        let mut options = TokenizeOptions::default();
        options.add_special = fields.add_special;
        options.parse_special = fields.parse_special != Some(false);
        Ok(json!({ "model": fields.model, "tokens": tokenizer.tokenize(content, &options) }))
    })
    .await
}

pub(in crate::api) async fn detokenize(State(server): Shared, body: Body) -> Result<Json<Value>, ApiError> {
    with_tokenizer(&server, body.fields()?, |tokenizer, fields| {
        Ok(json!({ "model": fields.model, "content": tokenizer.detokenize(&fields.tokens)? }))
    })
    .await
}

async fn with_tokenizer(
    server: &Arc<Server>,
    fields: Fields,
    work: fn(&Tokenizer, Fields) -> Result<Value, ApiError>,
) -> Result<Json<Value>, ApiError> {
    let entry = server.entry(&fields.model).await?;
    let _permit = server.acquire_permit()?;
    let reply = server.blocking(move |server| {
        entry.integrity.check(Depth::Changed)?;
        let tokenizer = match server.pool.peek(&entry) {
            Some(model) => model.tokenizer(),
            None => match &mut *server.tokenizer.lock().unwrap_or_else(PoisonError::into_inner) {
                Some((source, tokenizer)) if *source == entry.source => tokenizer.clone(),
                latest => latest.insert((entry.source.clone(), Tokenizer::load(entry.source)?)).1.clone(),
            },
        };
        work(&tokenizer, fields)
    });
    reply.await.map(Json)
}
