//! The model that a request is for, and holding it in memory while the request runs.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::Server;
use super::error::ApiError;
use super::options::{Given, Options};
use crate::pool::{KeepAlive, Lease};
use crate::store::{Depth, Entry};

/// Which model to ask, and how to load it.
#[derive(Default)]
pub(super) struct Target {
    pub model: String,
    pub options: Given,
    /// The protocol's defaults, for the options that neither the request nor the model sets.
    pub defaults: Given,
    pub keep_alive: Option<KeepAlive>,
}

/// A loaded model, held for one request.
pub(super) struct Held {
    pub entry: Entry,
    pub lease: Lease,
    _permit: OwnedSemaphorePermit,
}

impl Target {
    pub(super) async fn hold(&self, server: &Arc<Server>) -> Result<(Held, Options), ApiError> {
        let entry = server.entry(&self.model).await?;
        let options = Options::merge([
            &self.defaults,
            &entry.recipe.parameters,
            &server.presets.options,
            &self.options,
        ])?;
        let mut permit = server.acquire_permit()?;
        // Loading checks too, but a long hash there would hold up every other model's load.
        if server.pool.peek(&entry).is_none() {
            let integrity = entry.integrity.clone();
            permit = server.blocking(move |_| Ok(integrity.check(Depth::Changed).map(|()| permit)?)).await?;
        }
        let mut loading = options.for_loading(&server.pool.defaults);
        // A request's own limit is no reason to load the model again.
        let lasting = Options::merge([&entry.recipe.parameters, &server.presets.options]);
        loading.skips_drafts = lasting.is_ok_and(|options| options.forbids_drafts());
        let lease = server.pool.lease(entry.clone(), loading, self.keep_alive).await?;
        Ok((Held { entry, lease, _permit: permit }, options))
    }
}
