//! Tasks share one event loop, and the cache is in memory until the application saves it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

static CACHE: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());

pub(crate) fn spawn(_: &str, task: impl AsyncFnOnce() + 'static) -> io::Result<()> {
    wasm_bindgen_futures::spawn_local(async move { task().await });
    Ok(())
}

/// Dropping it clears its timer.
pub(crate) async fn sleep(time: Duration) {
    gloo_timers::future::sleep(time).await;
}

/// There is only the one stack, whose size the linker sets.
pub(crate) fn on_deep_stack<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    Ok(work())
}

pub(crate) fn cache_folder() -> Option<PathBuf> {
    Some(PathBuf::new())
}

fn cache() -> MutexGuard<'static, BTreeMap<PathBuf, String>> {
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn read_cached(path: &Path) -> io::Result<Vec<u8>> {
    cache().get(path).map(|text| text.clone().into()).ok_or(io::ErrorKind::NotFound.into())
}

pub(crate) fn replace_cached(path: &Path, bytes: &[u8]) -> io::Result<()> {
    cache().insert(path.into(), String::from_utf8(bytes.into()).map_err(io::Error::other)?);
    Ok(())
}

/// What loads have found out about this browser's kernels and about models' files, for [`restore_probes`] on the next visit.
pub fn saved_probes() -> String {
    serde_json::to_string(&*cache()).unwrap_or_default()
}

/// Saves a load the time that probing takes. Text that is not from [`saved_probes`] is ignored.
pub fn restore_probes(saved: &str) {
    *cache() = serde_json::from_str(saved).unwrap_or_default();
}
