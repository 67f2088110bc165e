//! Outlives a mapped file that is truncated while it is read, as `cp` does to its target.
//!
//! Unix answers a read beyond a file's end with SIGBUS. The handler puts zeros in the map's place, and what was made of
//! them is thrown away. Windows does not let a mapped file be truncated.

use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

#[derive(Default)]
struct Reading {
    /// The addresses of the files that it has mapped.
    maps: Vec<Range<usize>>,
    is_torn: bool,
}

thread_local! {
    static READING: RefCell<Option<Reading>> = const { RefCell::new(None) };
}

/// None if `read` met a page that was gone, in a file that it had mapped on this thread.
pub(super) fn surviving<T>(read: impl FnOnce() -> T) -> Option<T> {
    let outer = READING.replace(Some(Reading::default()));
    let outcome = catch_unwind(AssertUnwindSafe(read));
    // A parser may panic when bytes that it has checked turn to zeros.
    let is_torn = READING.replace(outer).is_some_and(|reading| reading.is_torn);
    (!is_torn).then(|| outcome.unwrap_or_else(|panic| resume_unwind(panic)))
}

/// `map` is the whole of a new map.
pub(super) fn cover(map: &[u8]) {
    let Range { start, end } = map.as_ptr_range();
    READING
        .with_borrow_mut(|reading| reading.iter_mut().for_each(|it| it.maps.push(start.addr()..end.addr())));
}

/// Makes a model's file that is truncated while it is being opened an error, where it would end the process.
///
/// It installs a handler of SIGBUS for the whole process, which is why a library does not do so unasked.
pub fn survive_truncation() {
    #[cfg(unix)]
    handler::install();
}

#[cfg(unix)]
mod handler {
    use std::ffi::{c_int, c_void};
    use std::sync::OnceLock;

    use super::READING;

    static EARLIER: OnceLock<libc::sigaction> = OnceLock::new();

    pub(super) fn install() {
        // SAFETY: zeros are a valid `sigaction`, both pointers are to live ones, and `handle` has the signature that
        // SA_SIGINFO asks for.
        EARLIER.get_or_init(|| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            let mut earlier = action;
            action.sa_sigaction = handle as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, &mut earlier);
            earlier
        });
    }

    extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: with SA_SIGINFO, the kernel passes a valid `info`.
        let address = unsafe { (*info).si_addr() }.addr();
        if replace_map_at(address).is_none()
            && let Some(earlier) = EARLIER.get()
        {
            // SAFETY: `earlier` came from the kernel. The fault recurs on return, and goes where it would have gone.
            unsafe { libc::sigaction(signal, earlier, std::ptr::null_mut()) };
        }
    }

    fn replace_map_at(address: usize) -> Option<()> {
        let replaced = READING.try_with(|reading| {
            let mut reading = reading.try_borrow_mut().ok()?;
            let reading = reading.as_mut()?;
            // An older map of these addresses has been dropped.
            let map = reading.maps.iter().rfind(|map| map.contains(&address))?;
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON;
            // SAFETY: the range is one whole read-only map, which this thread is reading. Its owner will unmap the
            // zeros as it would have the file.
            let zeros = unsafe { libc::mmap(map.start as _, map.len(), libc::PROT_READ, flags, -1, 0) };
            reading.is_torn = true;
            (zeros != libc::MAP_FAILED).then_some(())
        });
        replaced.ok()?
    }
}
