//! The routes that change the store.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::io;
use std::num::NonZeroU64;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use keel_engine::{Message, Request, Template, tools};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc::unbounded_channel;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::api::body::{BODY_TIMEOUT, Body};
use crate::api::error::ApiError;
use crate::api::model_name::name;
use crate::api::options::{Given, Options};
use crate::api::scope::Protocol;
use crate::api::wire::{self, Texts};
use crate::api::{Reply, Server, Shared};
use crate::store::{Config, Creation, Digest, Progress, Pull, Recipe, Report, Store, StoreError, Turn};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    model: String,
    /// What older clients call `model`.
    name: String,
    stream: Option<bool>,
    insecure: bool,
    rate_limit: Option<NonZeroU64>,
    source: String,
    destination: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Create {
    from: String,
    files: BTreeMap<String, Digest>,
    adapters: BTreeMap<String, Digest>,
    draft_files: BTreeMap<String, Digest>,
    draft_from: String,
    template: String,
    system: String,
    parameters: Given,
    messages: Vec<Turn>,
    private: Option<bool>,
    license: Option<Texts>,
    renderer: String,
    parser: String,
    requires: String,
    quantize: String,
    quantization: String,
}

impl Create {
    /// Refuses what would make the least request to the new model fail.
    fn check_as_request(&self) -> Result<(), ApiError> {
        let system = (!self.system.is_empty()).then(|| Message::system(""));
        let stored = self.messages.iter().map(|turn| Message::new(&turn.role, ""));
        let mut request = Request::chat(system.into_iter().chain(stored).chain([Message::user("")]));
        Options::merge([&self.parameters])?.apply(&mut request);
        Ok(tools::validate_request(&request)?)
    }
}

pub(super) fn model(body: &Body) -> Result<String, ApiError> {
    body.fields().map(|Fields { model, name, .. }| if model.is_empty() { name } else { model })
}

pub(in crate::api) async fn create(State(server): Shared, body: Body) -> Reply {
    let new_name = name(&model(&body)?)?;
    let fields: Create = body.fields()?;
    if fields.from.is_empty() && fields.files.is_empty() {
        return Err(ApiError::bad_request("neither 'from' or 'files' was specified"));
    }
    fields.check_as_request()?;
    // Ollama's client and the reading of a body both put this in place of bytes that are not UTF-8.
    if fields.template.contains(char::REPLACEMENT_CHARACTER) {
        return Err(ApiError::bad_request(
            "the template holds U+FFFD, so it was not UTF-8; save it as UTF-8",
        ));
    }
    let quantization = [fields.quantize, fields.quantization].into_iter().find(|text| !text.is_empty());
    let Create { template, system, parameters, messages, license, .. } = fields;
    let creation = Creation {
        is_private: fields.private.unwrap_or(!messages.is_empty()),
        name: new_name,
        from: (!fields.from.is_empty()).then(|| name(&fields.from)).transpose()?,
        files: fields.files,
        adapters: fields.adapters,
        draft_files: fields.draft_files,
        draft_from: (!fields.draft_from.is_empty()).then(|| name(&fields.draft_from)).transpose()?,
        recipe: Recipe {
            template,
            system,
            parameters,
            messages,
            licenses: license.map(Texts::into_vec).unwrap_or_default(),
        },
        pull_rate: server.pull_rate,
        renderer: fields.renderer,
        parser: fields.parser,
        requires: fields.requires,
        quantization: quantization.map(|text| text.parse()).transpose()?,
    };
    with_progress(&server, &body, move |store, report| {
        // These are tried before any weights are pulled or converted.
        Template::go(&creation.recipe.template)?;
        let names = Config {
            renderer: creation.renderer.clone(),
            parser: creation.parser.clone(),
            ..Config::default()
        };
        Recipe::default().chat_format(&names)?;
        store.create(creation, report)
    })
    .await
}

pub(in crate::api) async fn require_store(
    State(server): Shared,
    request: axum::extract::Request,
    next: Next,
) -> Reply {
    match &server.catalog.only {
        Some(alias) => {
            Err(ApiError::bad_request(format!("this server has only {alias}; start one without -m or -hf")))
        }
        None => Ok(next.run(request).await),
    }
}

pub(in crate::api) async fn pull(State(server): Shared, body: Body) -> Reply {
    let Fields { insecure, rate_limit, .. } = body.fields()?;
    let pull = Pull {
        name: name(&model(&body)?)?,
        insecure,
        hub: Default::default(),
        rate: rate_limit.into_iter().chain(server.pull_rate).min(),
    };
    with_progress(&server, &body, move |store, report| store.pull(&pull, report)).await
}

/// Runs `work`, which is stopped at its next report if the client hangs up.
async fn with_progress(
    server: &Arc<Server>,
    body: &Body,
    work: impl FnOnce(&Store, Report<'_>) -> Result<(), StoreError> + Send + 'static,
) -> Reply {
    let streams = body.fields::<Fields>()?.stream != Some(false);
    let permit = server.acquire_permit()?;
    let (sender, mut steps) = unbounded_channel();
    let server = Arc::clone(server);
    tokio::task::spawn_blocking(move || {
        let mut report = |progress| sender.send(Ok(progress)).map_err(|_| StoreError::Interrupted);
        let outcome = work(&server.catalog.store, &mut report);
        drop((sender.send(outcome.map(|()| Progress::status("success")).map_err(ApiError::from)), permit));
    });
    let mut latest = steps.recv().await.ok_or(StoreError::Interrupted)??;
    if !streams {
        while let Some(step) = steps.recv().await {
            let step = step?;
            latest = Progress { kept: step.kept.or(latest.kept), ..step };
        }
        return Ok(Json(latest).into_response());
    }
    let steps = stream::iter([Ok(latest)]).chain(stream::poll_fn(move |context| steps.poll_recv(context)));
    let lines = steps.map(|step| {
        let line = step.map_or_else(|error| error.body(Protocol::Ollama), |progress| json!(progress));
        Ok::<_, Infallible>(format!("{line}\n"))
    });
    Ok(([(CONTENT_TYPE, wire::LINES)], axum::body::Body::from_stream(lines)).into_response())
}

pub(in crate::api) async fn copy(State(server): Shared, body: Body) -> Reply {
    let Fields { source, destination, .. } = body.fields()?;
    let (source, destination) = (name(&source)?, name(&destination)?);
    let kept = server
        .blocking(move |server| Ok(server.catalog.stored(&source)?.copy(&source, &destination)?))
        .await?;
    Ok(kept.map_or_else(|| ().into_response(), |kept| Json(kept).into_response()))
}

pub(in crate::api) async fn unused(State(server): Shared) -> Reply {
    let unused = server.blocking(|server| Ok(server.catalog.store.unused()?)).await?;
    Ok(Json(json!({ "unused": unused })).into_response())
}

pub(in crate::api) async fn prune(State(server): Shared, body: Body) -> Reply {
    #[derive(Deserialize)]
    struct Fields {
        remove: HashSet<String>,
    }
    let Fields { remove } = body.fields()?;
    server.pool.unload(|loaded| remove.contains(&loaded.name.to_string())).await;
    let freed = server.blocking(move |server| Ok(server.catalog.store.prune(&remove)?)).await?;
    Ok(Json(json!({ "freed": freed })).into_response())
}

pub(in crate::api) async fn delete(State(server): Shared, body: Body) -> Result<(), ApiError> {
    let name = name(&model(&body)?)?;
    // First, because Windows does not delete a file that is mapped.
    server.pool.unload(|loaded| loaded.name == name).await;
    server.blocking(move |server| Ok(server.catalog.stored(&name)?.delete(&name)?)).await
}

fn digest(text: String) -> Result<Digest, ApiError> {
    let digest = text.starts_with("sha256").then(|| Digest::try_from(text).ok()).flatten();
    digest.ok_or_else(|| ApiError::bad_request("invalid digest format"))
}

pub(in crate::api) async fn has_blob(
    State(server): Shared,
    Path(text): Path<String>,
) -> Result<StatusCode, ApiError> {
    let digest = digest(text)?;
    let _permit = server.acquire_permit()?;
    let is_held = server.blocking(move |server| Ok(server.catalog.store.has_blob(&digest))).await?;
    Ok(if is_held { StatusCode::OK } else { StatusCode::NOT_FOUND })
}

pub(in crate::api) async fn put_blob(
    State(server): Shared,
    Path(text): Path<String>,
    body: axum::body::Body,
) -> Result<StatusCode, ApiError> {
    let digest = digest(text)?;
    let _permit = server.acquire_permit()?;
    let pieces = stream::unfold(body.into_data_stream(), async |mut pieces| {
        let piece = match tokio::time::timeout(BODY_TIMEOUT, pieces.next()).await {
            Ok(piece) => piece?.map_err(io::Error::other),
            Err(late) => Err(late.into()),
        };
        Some((piece, pieces))
    });
    let mut body = SyncIoBridge::new(StreamReader::new(Box::pin(pieces)));
    let stored = server.blocking(move |server| {
        let outcome = match server.catalog.store.has_blob(&digest) {
            true => Ok(StatusCode::OK),
            false => server.catalog.store.receive(&digest, &mut body).map(|()| StatusCode::CREATED),
        };
        // A client that is still sending would see a broken pipe in place of the answer.
        let _ = io::copy(&mut body, &mut io::sink());
        Ok(outcome?)
    });
    stored.await
}
