//! Room for libraries that recurse through their input, whatever the stack of the caller.

/// Enough for the deepest schema or template that is let through. Only what is touched is resident.
const DEEP_STACK: usize = 64 << 20;

/// The error says why `work` did not end.
pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(DEEP_STACK).spawn_scoped(scope, work);
        let thread = thread.map_err(|cause| format!("cannot start a thread: {cause}"))?;
        thread.join().map_err(|_| "the library that reads it panicked".into())
    })
}
