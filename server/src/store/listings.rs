//! Finds a folder's children by name in any case, at a cost that does not grow with their number.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use keel_engine::tools::Stamp;

use super::folder;

/// FAT keeps times in steps of two seconds, so a younger folder could change again under the same stamp.
const SETTLED: Duration = Duration::from_secs(3);

/// Each child's path and the part of a name that it spells, by that part in lower case.
type Listing = HashMap<String, Vec<(PathBuf, String)>>;

#[derive(Default)]
pub(super) struct Listings(Mutex<HashMap<PathBuf, (Stamp, Arc<Listing>)>>);

impl Listings {
    /// The children that spell `part`, each with the case that it has.
    pub(super) fn matching(&self, parent: &Path, part: &str) -> Vec<(PathBuf, String)> {
        self.of(parent)
            .and_then(|listing| listing.get(&part.to_ascii_lowercase()).cloned())
            .unwrap_or_default()
    }

    fn of(&self, parent: &Path) -> Option<Arc<Listing>> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let metadata = parent.metadata().ok()?;
        let stamp = Stamp::of(&metadata);
        if let Some((_, listing)) = known().get(parent).filter(|(listed_at, _)| *listed_at == stamp) {
            return Some(Arc::clone(listing));
        }
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        let mut listing = Listing::new();
        for child in parent.read_dir().ok()? {
            let child = child.ok()?;
            if let Some(part) = child.file_name().to_str().and_then(folder::read) {
                listing.entry(part.to_ascii_lowercase()).or_default().push((child.path(), part));
            }
        }
        let listing = Arc::new(listing);
        if age > Some(SETTLED) {
            known().insert(parent.into(), (stamp, Arc::clone(&listing)));
        }
        Some(listing)
    }
}
