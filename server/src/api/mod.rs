//! The HTTP routes. Each protocol is an adapter from its JSON to an [`ask::Ask`], and from the events back.

mod answer;
mod anthropic;
mod ask;
mod body;
mod error;
mod guard;
mod health;
mod observe;
mod ollama;
mod openai;
mod options;
mod vectors;
mod web;
mod wire;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{any, delete, get, head, post};
use error::ApiError;
pub use guard::Guard;
use keel_engine::LoadOptions;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::catalog::Catalog;
use crate::pool::Pool;
use crate::settings::{self, SettingError};
use crate::store::{Entry, Name, StoreError};

/// Threads for brief work beyond one a core, so that a few slow templates hold nobody up.
const SPARE_THREADS: usize = 6;

pub struct Server {
    pub catalog: Catalog,
    pub is_draining: AtomicBool,
    pool: Arc<Pool>,
    guard: Guard,
    metrics: observe::Metrics,
    /// A permit for each request that is running or waiting to.
    places: Arc<Semaphore>,
    /// Without it, a burst of requests would start a thread for each, and every thread keeps some memory.
    brief_work: Arc<Semaphore>,
    pull_rate: Option<NonZeroU64>,
    tokenizer: ollama::tokens::Latest,
}

type Shared = axum::extract::State<Arc<Server>>;
type Reply = Result<axum::response::Response, ApiError>;

impl Server {
    /// Call it inside the runtime.
    pub fn new(catalog: Catalog, options: LoadOptions, guard: Guard) -> Result<Arc<Self>, SettingError> {
        let places = settings::places(&options)?;
        Ok(Arc::new(Self {
            catalog,
            is_draining: AtomicBool::new(false),
            pool: Pool::start(options, settings::keep_alive()?, settings::max_loaded_models()?),
            guard,
            metrics: observe::Metrics::new(),
            places: Arc::new(Semaphore::new(places.min(Semaphore::MAX_PERMITS))),
            brief_work: Arc::new(Semaphore::new(
                SPARE_THREADS + std::thread::available_parallelism().map_or(1, usize::from),
            )),
            pull_rate: settings::pull_rate()?,
            tokenizer: Default::default(),
        }))
    }

    /// Runs what may wait for long, on the disk, a client or a model, away from the threads that serve connections.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let server = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&server)).await.map_err(ApiError::internal)?
    }

    /// Runs one of the short stages that every request goes through.
    async fn briefly<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let permit = Arc::clone(&self.brief_work).acquire_owned().await.map_err(ApiError::internal)?;
        self.blocking(move |server| (work(server), permit).0).await
    }

    async fn entry(self: &Arc<Self>, model: &str) -> Result<Entry, ApiError> {
        let name = name(model)?;
        let found = self.briefly(move |server| Ok(server.catalog.find(&name)?)).await?;
        Ok(found.ok_or_else(|| StoreError::Absent(model.into()))?)
    }

    fn take_place(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        let message = "server busy, please try again; the queue is full, and KEEL_MAX_QUEUE sets its length";
        Arc::clone(&self.places)
            .try_acquire_owned()
            .map_err(|_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message))
    }
}

fn name(model: &str) -> Result<Name, ApiError> {
    if model.is_empty() {
        return Err(ApiError::bad_request("model is required"));
    }
    ApiError::refuse_if(
        model.ends_with(":cloud") || model.ends_with("-cloud") && model.contains(':'),
        "cloud models",
    )?;
    Name::parse(model).ok_or_else(|| ApiError::bad_request("invalid model name"))
}

/// For the routes on which Ollama takes an empty name for that of an absent model.
fn require_name(model: &str) -> Result<(), ApiError> {
    if model.is_empty() { Err(StoreError::Absent(String::new()).into()) } else { Ok(()) }
}

pub fn router(server: Arc<Server>) -> Router {
    let unsupported = |what: &'static str| {
        any(async move || {
            ApiError::new(StatusCode::NOT_IMPLEMENTED, format!("{what} is not supported by Keel"))
        })
    };
    let changes = Router::new()
        .route("/api/create", post(ollama::manage::create))
        .route("/api/pull", post(ollama::manage::pull))
        .route("/api/copy", post(ollama::manage::copy))
        .route("/api/delete", delete(ollama::manage::delete))
        .route("/api/prune", get(ollama::manage::unused).post(ollama::manage::prune))
        .route("/api/blobs/{digest}", head(ollama::manage::has_blob).post(ollama::manage::put_blob))
        .route_layer(from_fn_with_state(Arc::clone(&server), guard::admit_change));
    Router::new()
        .route("/", get(web::home))
        .route("/assets/{file}", get(web::asset))
        .route("/openapi.json", get(web::description))
        .route("/health", get(health::health))
        .route("/health/ready", get(health::health))
        .route("/health/live", get(health::live))
        .route("/metrics", get(observe::metrics))
        .route("/api/version", get(ollama::models::version))
        .route("/api/status", get(ollama::models::status))
        .route("/api/tags", get(ollama::models::tags))
        .route("/api/ps", get(ollama::models::running))
        .route("/api/show", post(ollama::models::show))
        .route("/api/generate", post(ollama::generate))
        .route("/api/chat", post(ollama::chat))
        .route("/api/embed", post(vectors::embed))
        .route("/api/embeddings", post(vectors::embed_one))
        .route("/api/tokenize", post(ollama::tokens::tokenize))
        .route("/api/detokenize", post(ollama::tokens::detokenize))
        .merge(changes)
        .route("/api/push", unsupported("pushing a model"))
        .route("/api/me", unsupported("signing in to a cloud"))
        .route("/api/signout", unsupported("signing in to a cloud"))
        .route("/api/user/{*rest}", unsupported("signing in to a cloud"))
        .route("/api/experimental/{*rest}", unsupported("using a cloud's services"))
        .route("/v1/audio/{*rest}", unsupported("audio"))
        .route("/v1/images/{*rest}", unsupported("making images"))
        .route("/v1/models", get(openai::models))
        .route("/v1/models/{*name}", get(openai::model))
        .route("/v1/chat/completions", post(openai::chat::completions))
        .route("/v1/completions", post(openai::text::completions))
        .route("/v1/embeddings", post(vectors::embeddings))
        .route("/v1/rerank", post(vectors::rerank))
        .route("/v1/responses", post(openai::responses::create))
        .route("/v1/messages", post(anthropic::messages))
        .route("/v1/messages/count_tokens", post(anthropic::count_tokens))
        .fallback(async || (StatusCode::NOT_FOUND, "404 page not found"))
        .method_not_allowed_fallback(async || (StatusCode::METHOD_NOT_ALLOWED, "405 method not allowed"))
        .layer(from_fn_with_state(Arc::clone(&server), guard::admit))
        .layer(from_fn_with_state(Arc::clone(&server), observe::observe))
        .with_state(server)
}
