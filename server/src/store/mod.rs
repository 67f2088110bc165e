//! Models on disk, in Ollama's layout: `manifests/HOST/NAMESPACE/MODEL/TAG` and `blobs/sha256-HEX`.
//!
//! A file is written under another name and then renamed, and a manifest after all its blobs. So a
//! reader sees a model whole or not at all, whenever a writer is stopped. Ollama's own store is read
//! beside Keel's, and never written. A manifest whose weights or conversation would be lost with it moves to `replaced/`.
//! `verified/` records when each blob was last hashed.

mod blob;
mod create;
mod download;
mod entry;
mod error;
mod folder;
mod headers;
mod hub;
mod integrity;
mod json;
mod listings;
mod lookup;
mod manifest;
mod name;
mod partial;
mod privacy;
mod progress;
mod pull;
mod ranges;
mod recipe;
mod records;
mod registry;
mod remote;
mod remove;
mod retry;
mod room;
mod shelf;
mod throttle;
mod tidy;
mod write;

pub use create::Creation;
pub use entry::Entry;
pub use error::StoreError;
use error::disk;
pub use hub::HubOptions;
pub use integrity::{Depth, Integrity};
pub use lookup::Store;
pub use manifest::{Config, Digest};
pub use name::Name;
pub use progress::{Progress, Report};
pub use pull::Pull;
pub use recipe::{Recipe, Turn};
pub use remove::{Unused, UnusedKind};
