//! Embeddings, in each protocol that has them, and the running of texts that reranking shares.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use keel_engine::{EmbedOptions, Embedding, Model, Task};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::body::{Body, TEXT_FACTOR};
use super::error::ApiError;
use super::lanes::Pace;
use super::memory::Size;
use super::model_name::require_name;
use super::target::Target;
use super::wire::{self, Texts};
use super::{Reply, Server, Shared, scope};

const MAX_TEXTS: usize = 16_384;
pub(super) const MAX_TEXT_BYTES: usize = 4 << 20;
/// A client that hangs up is noticed after this many texts.
const TEXTS_AT_ONCE: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    input: Option<Texts>,
    prompt: String,
    truncate: bool,
    dimensions: Option<usize>,
    encoding_format: String,
    embd_normalize: Option<i32>,
}

/// A reply with a field that is written as it is: in a [`Value`], each f32 would get seventeen digits.
#[derive(Serialize)]
struct With<T> {
    #[serde(flatten)]
    exact: std::collections::BTreeMap<&'static str, T>,
    #[serde(flatten)]
    rest: Value,
}

fn with<T>(name: &'static str, value: T, rest: Value) -> With<T> {
    With { exact: [(name, value)].into(), rest }
}

/// A result for each text, and how long the model took to load. `work` reads `query_bytes` more with each text.
pub(super) async fn compute<T: Send + 'static>(
    server: &Arc<Server>,
    target: &Target,
    task: Task,
    texts: Vec<String>,
    query_bytes: usize,
    work: impl Fn(&Model, &[String]) -> keel_engine::Result<Vec<T>> + Clone + Send + 'static,
) -> Result<(Vec<T>, Duration), ApiError> {
    if texts.len() > MAX_TEXTS || texts.iter().any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(ApiError::bad_request(format!(
            "there can be at most {MAX_TEXTS} texts, of up to {MAX_TEXT_BYTES} bytes each"
        )));
    }
    let started = Instant::now();
    let held = target.hold(server).await.map_err(|error| match error.status {
        StatusCode::NOT_FOUND => {
            ApiError::new(error.status, format!("model {:?} not found, try pulling it first", target.model))
        }
        _ => error,
    });
    let held = held?.0;
    let load_time = started.elapsed();
    if held.lease.model.info().task != task {
        let what = if task == Task::Embed { "embeddings" } else { "reranking" };
        return Err(ApiError::unable(format!(
            "{:?} does not support {what}; use a model that was made for that",
            target.model
        )));
    }
    let account = scope::account();
    let width = if task == Task::Embed { held.lease.model.info().width } else { 1 };
    account.charge(texts.len() * width * size_of::<f32>())?;
    let mut results = Vec::new();
    let mut texts = texts.into_iter().peekable();
    while texts.peek().is_some() {
        let model = held.lease.model.clone();
        let some: Vec<_> = texts.by_ref().take(TEXTS_AT_ONCE).collect();
        let longest = some.iter().map(String::len).fold(query_bytes, usize::max);
        let work = work.clone();
        let work = move || Ok(work(&model, &some)?);
        // The work also waits for the engine, so it takes up a lane only if a text is dear to tokenize.
        results.extend(match Size::of(longest * TEXT_FACTOR) {
            Size::Small => server.blocking(move |_| work()).await?,
            size => server.lanes.run(size, Pace::Waits, work).await?,
        });
    }
    Ok((results, load_time))
}

fn embedder(
    truncate: bool,
    dimensions: Option<usize>,
    power: Option<i32>,
) -> impl Fn(&Model, &[String]) -> keel_engine::Result<Vec<Embedding>> + Clone {
    move |model, texts| {
        let mut options = EmbedOptions::default();
        // As in Ollama, a count that would not shorten the vector leaves it whole.
        options.dimensions = dimensions.filter(|count| (1..model.info().width).contains(count));
        (options.truncate, options.normalize) = (truncate, power.is_none());
        let mut embeddings = model.embed(texts, &options)?;
        if let Some(power) = power {
            embeddings.iter_mut().for_each(|embedding| normalise(&mut embedding.values, power));
        }
        Ok(embeddings)
    }
}

fn note_truncation(reply: &mut Value, embeddings: &[Embedding]) {
    let dropped: usize = embeddings.iter().map(|embedding| embedding.truncated_tokens).sum();
    wire::set(reply, "truncated_tokens", (dropped > 0).then_some(dropped));
}

/// `/api/embed`
pub(super) async fn embed(State(server): Shared, body: Body) -> Reply {
    let fields: Fields = body.fields()?;
    let target = wire::target(&body, &[])?;
    drop(body);
    let started = Instant::now();
    require_name(&target.model)?;
    let texts = match fields.input {
        Some(Texts::One(text)) if text.is_empty() => Vec::new(),
        input => input.map(Texts::into_vec).unwrap_or_default(),
    };
    let work = embedder(fields.truncate, fields.dimensions, fields.embd_normalize);
    let (embeddings, load_time) = compute(&server, &target, Task::Embed, texts, 0, work).await?;
    let mut reply = json!({ "model": target.model });
    if !embeddings.is_empty() {
        reply["total_duration"] = (started.elapsed().as_nanos() as u64).into();
        reply["load_duration"] = (load_time.as_nanos() as u64).into();
        reply["prompt_eval_count"] =
            embeddings.iter().map(|embedding| embedding.tokens).sum::<usize>().into();
    }
    note_truncation(&mut reply, &embeddings);
    let vectors: Vec<_> = embeddings.into_iter().map(|embedding| embedding.values).collect();
    Ok(Json(with("embeddings", vectors, reply)).into_response())
}

/// `/api/embeddings`, the older route, which takes one text.
pub(super) async fn embed_one(State(server): Shared, body: Body) -> Reply {
    let Fields { prompt, truncate, .. } = body.fields()?;
    let target = wire::target(&body, &[])?;
    drop(body);
    let mut reply = json!({});
    let texts = Vec::from_iter(Some(prompt).filter(|prompt| !prompt.is_empty()));
    let work = move |model: &Model, texts: &[String]| {
        let mut options = EmbedOptions::default();
        // Indexes that were built through this route hold Nomic's vectors at their own lengths.
        options.normalize = model.info().architecture != "nomic-bert";
        options.truncate = truncate;
        model.embed(texts, &options)
    };
    let mut embeddings = compute(&server, &target, Task::Embed, texts, 0, work).await?.0;
    note_truncation(&mut reply, &embeddings);
    let vector = embeddings.pop().map(|embedding| embedding.values).unwrap_or_default();
    Ok(Json(with("embedding", vector, reply)).into_response())
}

/// `/v1/embeddings`
pub(super) async fn embeddings(State(server): Shared, body: Body) -> Reply {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Encoded {
        Floats(Vec<f32>),
        Base64(String),
    }
    refuse_token_ids(&body)?;
    let fields: Fields = body.fields()?;
    let target = wire::target(&body, &[])?;
    drop(body);
    let texts = fields.input.map(Texts::into_vec).unwrap_or_default();
    if texts.is_empty() {
        return Err(ApiError::bad_request("input must have at least one text"));
    }
    require_name(&target.model)?;
    let as_base64 = match fields.encoding_format.to_lowercase().as_str() {
        "" | "float" => false,
        "base64" => true,
        _ => return Err(ApiError::bad_request("encoding_format must be float or base64")),
    };
    let work = embedder(fields.truncate, fields.dimensions, fields.embd_normalize);
    let embeddings = compute(&server, &target, Task::Embed, texts, 0, work).await?.0;
    let tokens: usize = embeddings.iter().map(|embedding| embedding.tokens).sum();
    let mut reply = json!({ "object": "list", "model": target.model, "usage": { "prompt_tokens": tokens, "total_tokens": tokens } });
    note_truncation(&mut reply, &embeddings);
    let data = embeddings.into_iter().enumerate().map(|(index, Embedding { values, .. })| {
        let encoded = match as_base64 {
            true => Encoded::Base64(
                BASE64_STANDARD.encode(Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()))),
            ),
            false => Encoded::Floats(values),
        };
        with("embedding", encoded, json!({ "object": "embedding", "index": index }))
    });
    Ok(Json(with("data", data.collect::<Vec<_>>(), reply)).into_response())
}

fn refuse_token_ids(body: &Body) -> Result<(), ApiError> {
    #[derive(Deserialize)]
    struct Tokens {
        #[serde(default, alias = "content")]
        input: Value,
    }
    let Tokens { input } = body.fields()?;
    if input[0].is_number() || input[0].is_array() {
        return Err(ApiError::bad_request(
            "input has token ids, which belong to some other model's vocabulary; send text \
             (in LangChain, set check_embedding_ctx_length=False)",
        ));
    }
    Ok(())
}

/// `/embeddings` is OpenAI's route for a client that names a model, as all of those must, and llama-server's for any other.
pub(super) async fn either(server: Shared, body: Body) -> Reply {
    if body.names_model { embeddings(server, body).await } else { embedding(server, body).await }
}

/// llama-server's `/embedding`
pub(super) async fn embedding(State(server): Shared, body: Body) -> Reply {
    #[derive(Deserialize)]
    struct Own {
        #[serde(alias = "content")]
        input: Option<Texts>,
        embd_normalize: Option<i32>,
        #[serde(default)]
        truncate: bool,
    }
    refuse_token_ids(&body)?;
    let Own { input, embd_normalize, truncate } = body.fields()?;
    let target = wire::target(&body, &[])?;
    drop(body);
    let texts = input.map(Texts::into_vec).filter(|texts| !texts.is_empty());
    let texts = texts.ok_or_else(|| ApiError::bad_request("content or input must have at least one text"))?;
    let work = embedder(truncate, None, embd_normalize);
    let embeddings = compute(&server, &target, Task::Embed, texts, 0, work).await?.0;
    let listed = embeddings.into_iter().enumerate().map(|(index, embedding)| {
        let mut item = json!({ "index": index });
        note_truncation(&mut item, std::slice::from_ref(&embedding));
        with("embedding", [embedding.values], item)
    });
    Ok(Json(listed.collect::<Vec<_>>()).into_response())
}

/// Scales to a length of one in the norm of this power. 0 fits the values to 16 bits, and a negative power leaves them.
fn normalise(values: &mut [f32], power: i32) {
    let sizes = || values.iter().map(|value| f64::from(value.abs()));
    let largest = sizes().fold(1e-12, f64::max);
    let length = match power {
        ..0 => 1.0,
        0 => largest / 32760.0,
        _ => {
            largest
                * sizes()
                    .map(|size| (size / largest).powi(power))
                    .sum::<f64>()
                    .max(1.0)
                    .powf(1.0 / f64::from(power))
        }
    };
    values.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
}
