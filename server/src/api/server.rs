//! The state that every route shares.

use std::num::NonZeroU64;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use keel_engine::{LoadOptions, Source, Tokenizer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::checkup::Checkup;
use super::error::ApiError;
use super::guard::Guard;
use super::lanes::{Lanes, Pace};
use super::memory::{Budget, Size};
use super::metrics::Metrics;
use super::model_name::name;
use super::presets::Presets;
use super::stored::Stored;
use crate::catalog::Catalog;
use crate::pool::{KeepAlive, Pool};
use crate::settings::{self, SettingError};
use crate::store::{Entry, StoreError};

pub struct Server {
    pub catalog: Catalog,
    pub is_draining: AtomicBool,
    pub(super) pool: Arc<Pool>,
    pub(super) presets: Arc<Presets>,
    pub(super) guard: Arc<Guard>,
    pub(super) metrics: Arc<Metrics>,
    /// A permit for each request that is running or waiting to.
    permits: Arc<Semaphore>,
    pub(super) max_requests: usize,
    pub(super) lanes: Lanes,
    pub(super) memory: Arc<Budget>,
    pub(super) client_timeout: Duration,
    pub(super) heartbeat: Duration,
    pub(super) stored: Stored,
    pub(super) checkup: Arc<Checkup>,
    pub(super) pull_rate: Option<NonZeroU64>,
    /// The tokenizer that was last needed of a model that was not loaded.
    pub(super) tokenizer: Mutex<Option<(Source, Tokenizer)>>,
}

pub(super) type Shared = axum::extract::State<Arc<Server>>;

impl Server {
    /// The caller must be inside the runtime.
    pub fn new(
        catalog: Catalog,
        options: LoadOptions,
        guard: Guard,
        presets: Presets,
    ) -> Result<Arc<Self>, SettingError> {
        let max_requests = settings::max_requests(&options)?;
        let keep_alive =
            if catalog.only.is_some() { KeepAlive::from_seconds(-1.0) } else { KeepAlive::default() };
        Ok(Arc::new(Self {
            catalog,
            presets: Arc::new(presets),
            is_draining: AtomicBool::new(false),
            pool: Pool::start(
                options,
                settings::keep_alive()?.unwrap_or(keep_alive),
                settings::max_loaded_models()?,
            ),
            guard: Arc::new(guard),
            metrics: Arc::new(Metrics::new()),
            permits: Arc::new(Semaphore::new(max_requests.min(Semaphore::MAX_PERMITS))),
            max_requests,
            lanes: Lanes::new(),
            memory: Budget::new(settings::request_memory()?),
            client_timeout: settings::client_timeout()?,
            heartbeat: settings::heartbeat()?,
            stored: Stored::new(settings::response_memory()?),
            checkup: Arc::default(),
            pull_rate: settings::pull_rate()?,
            tokenizer: Default::default(),
        }))
    }

    /// Runs what may wait for long, on the disk, a client or a model, away from the threads that serve connections.
    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let server = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&server)).await.map_err(ApiError::internal)?
    }

    /// Runs one of the short stages that every request goes through.
    pub(super) async fn briefly<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let server = Arc::clone(self);
        self.lanes.run(Size::Small, Pace::Even, move || work(&server)).await
    }

    pub(super) async fn entry(self: &Arc<Self>, model: &str) -> Result<Entry, ApiError> {
        let name = match (&self.catalog.only, &self.catalog.given[..]) {
            (Some(alias), [only]) if alias == model => only.name.clone(),
            _ => name(model)?,
        };
        let found = self.briefly(move |server| Ok(server.catalog.find(&name)?)).await?;
        Ok(found.ok_or_else(|| StoreError::Absent(model.into()))?)
    }

    /// The model for a request that names none. As in llama-server, one that was started with `-m` answers to any name.
    pub(super) async fn implied_model(self: &Arc<Self>, is_named: bool) -> Result<Option<String>, ApiError> {
        let sole = |entries: &[Entry]| if let [only] = entries { Some(only.name.to_string()) } else { None };
        match &self.catalog.only {
            Some(alias) => Ok(Some(alias.clone())),
            None if is_named => Ok(None),
            None if !self.catalog.given.is_empty() => Ok(sole(&self.catalog.given)),
            None => self.briefly(move |server| Ok(sole(&server.catalog.list()))).await,
        }
    }

    /// Loads the model of `-m`, so that a server that cannot run it as its flags ask does not start.
    pub async fn load_only_model(self: &Arc<Self>) -> Result<(), keel_engine::Error> {
        for entry in self.catalog.given.iter().filter(|_| self.catalog.only.is_some()) {
            let entry = Entry { source: keel_engine::tools::stamped(entry.source.clone()), ..entry.clone() };
            let lease = self.pool.lease(entry, self.pool.defaults.clone(), None).await?;
            self.presets.trial().map(|request| lease.model.generate(request)).transpose()?;
        }
        Ok(())
    }

    pub(super) fn acquire_permit(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        let message = "server busy, please try again; the queue is full, and KEEL_MAX_QUEUE sets its length";
        Arc::clone(&self.permits)
            .try_acquire_owned()
            .map_err(|_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message))
    }
}
