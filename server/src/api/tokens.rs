//! Text to tokens and back, for Ollama's clients and llama-server's. Neither needs a device.

use std::sync::{Arc, PoisonError};

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use keel_engine::Tokenizer;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::body::Body;
use super::error::ApiError;
use super::lanes::Pace;
use super::memory::Account;
use super::pieces::{Pieces, with_special};
use super::scope::{self, Protocol};
use super::{Reply, Server, Shared};
use crate::store::Depth;

/// What a token takes with its piece, as a value and then as text.
const PIECE_BYTES: usize = 128;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    model: String,
    content: Option<Value>,
    add_special: bool,
    parse_special: Option<bool>,
    with_pieces: bool,
    tokens: Vec<u32>,
}

/// As a JSON value, each token would take eighteen times the memory.
#[derive(Serialize)]
struct Tokens<T> {
    model: String,
    tokens: Vec<T>,
}

#[derive(Serialize)]
struct Spelled {
    id: u32,
    /// Its text, or else its bytes.
    piece: Value,
}

pub(super) async fn tokenize(State(server): Shared, body: Body) -> Reply {
    let mut fields: Fields = body.into_fields()?;
    if scope::protocol() == Protocol::Llama {
        fields.content.get_or_insert(json!([]));
    }
    with_tokenizer(&server, fields, |tokenizer, fields, account| {
        let content = fields.content.ok_or_else(|| ApiError::bad_request("content is required"))?;
        let options = with_special(fields.add_special, fields.parse_special != Some(false));
        let tokens = Pieces::read(content, "content")?.tokens(tokenizer, options)?;
        if !fields.with_pieces {
            return Ok(Json(Tokens { model: fields.model, tokens }).into_response());
        }
        account.charge(tokens.len() * PIECE_BYTES)?;
        let spelled = |id: u32| {
            let bytes = tokenizer.piece(id);
            Spelled { id, piece: str::from_utf8(bytes).map_or_else(|_| bytes.into(), Value::from) }
        };
        Ok(Json(Tokens { model: fields.model, tokens: tokens.into_iter().map(spelled).collect() })
            .into_response())
    })
    .await
}

pub(super) async fn detokenize(State(server): Shared, body: Body) -> Reply {
    with_tokenizer(&server, body.into_fields()?, |tokenizer, fields, _| {
        let content = tokenizer.detokenize(&fields.tokens)?;
        Ok(Json(json!({ "model": fields.model, "content": content })).into_response())
    })
    .await
}

async fn with_tokenizer(
    server: &Arc<Server>,
    fields: Fields,
    work: fn(&Tokenizer, Fields, &Account) -> Reply,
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
    server
        .lanes
        .run_for(&scope::account(), Pace::Even, move |account| work(&tokenizer, fields, account))
        .await
}
