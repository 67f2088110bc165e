//! Each task has a thread, which it may block.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Enough for the deepest schema or template that is let through. Only what is touched is resident.
const DEEP_STACK: usize = 64 << 20;
/// Parsers recurse, and this is what a main thread has.
const TASK_STACK: usize = 8 << 20;

pub(crate) fn spawn(name: &str, task: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).stack_size(TASK_STACK);
    thread.spawn(|| pollster::block_on(task())).map(drop)
}

pub(crate) async fn sleep(time: Duration) {
    std::thread::sleep(time);
}

/// For libraries that recurse through their input, whatever the stack of the caller. The error says why `work` did not end.
pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(DEEP_STACK).spawn_scoped(scope, work);
        let thread = thread.map_err(|cause| format!("cannot start a thread: {cause}"))?;
        thread.join().map_err(|_| "the library that reads it panicked".into())
    })
}

pub(crate) fn cache_folder() -> Option<PathBuf> {
    Some(crate::environment::home()?.join("cache"))
}

pub(crate) fn read_cached(path: &Path) -> io::Result<Vec<u8>> {
    std::fs::read(path)
}

/// In one step, because other processes may be reading it.
pub(crate) fn replace_cached(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
