//! Pulls a model from where its name points: Hugging Face, or a registry.

use std::num::NonZeroU64;

use super::{HubOptions, Name, Progress, Report, Store, StoreError, hub, registry};

pub struct Pull {
    pub name: Name,
    /// Whether the registry is reached over plain HTTP.
    pub insecure: bool,
    pub hub: HubOptions,
    /// The limit, in bytes a second.
    pub rate: Option<NonZeroU64>,
}

impl Store {
    pub fn pull(&self, pull: &Pull, report: Report<'_>) -> Result<(), StoreError> {
        report(Progress::status("pulling manifest"))?;
        let Pull { name, insecure, hub: options, rate } = pull;
        self.changing(|| match name.hub_repository() {
            Some((repository, tag)) => hub::pull(
                self,
                hub::Wanted { name, repository: &repository, tag, rate: *rate, options },
                report,
            ),
            None => registry::pull(self, name, *insecure, *rate, report),
        })
    }
}
