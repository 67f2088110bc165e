//! Outlives a mapped file that is truncated while it is read, as `cp` does to its target.
//!
//! Unix answers a read beyond a file's end with SIGBUS. The handler puts zeros in the map's place, and what was made of
//! them is thrown away. Windows does not let a mapped file be truncated.

use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

/// The maps of one model's files.
#[derive(Default)]
pub(super) struct Reading {
    maps: RwLock<Vec<Range<usize>>>,
    is_torn: AtomicBool,
}

thread_local! {
    static READING: RefCell<Option<Arc<Reading>>> = const { RefCell::new(None) };
}

impl Reading {
    /// None once this or an earlier `read` has met a page that was gone, in a file that one of them had mapped.
    pub(super) fn surviving<T>(self: &Arc<Self>, read: impl FnOnce() -> T) -> Option<T> {
        let outcome = within(Some(Arc::clone(self)), read);
        // A parser may panic when bytes that it has checked turn to zeros.
        let is_torn = self.is_torn.load(Ordering::Relaxed);
        (!is_torn).then(|| outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

fn within<T>(reading: Option<Arc<Reading>>, read: impl FnOnce() -> T) -> std::thread::Result<T> {
    let outer = READING.replace(reading);
    let outcome = catch_unwind(AssertUnwindSafe(read));
    READING.set(outer);
    outcome
}

/// `read` as a part of what this thread is reading, on whichever thread it then runs.
pub(super) fn shared<A, T>(read: impl Fn(A) -> T) -> impl Fn(A) -> T {
    let reading = READING.with_borrow(Clone::clone);
    move |argument| within(reading.clone(), || read(argument)).unwrap_or_else(|panic| resume_unwind(panic))
}

/// `map` is the whole of a new map.
pub(super) fn cover(map: &[u8]) {
    let Range { start, end } = map.as_ptr_range();
    if let Some(reading) = READING.with_borrow(Clone::clone) {
        reading.maps.write().unwrap_or_else(PoisonError::into_inner).push(start.addr()..end.addr());
    }
}

/// Makes a model's file that is truncated while it is being opened or converted an error, where it would end the process.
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
    use std::sync::atomic::Ordering;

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
            let reading = reading.try_borrow().ok()?;
            let reading = reading.as_ref()?;
            let maps = reading.maps.try_read().ok()?;
            // An older map of these addresses has been dropped.
            let map = maps.iter().rfind(|map| map.contains(&address))?;
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON;
            reading.is_torn.store(true, Ordering::Relaxed);
            // SAFETY: the range is one whole read-only map, which this thread is reading. Its owner will unmap the
            // zeros as it would have the file.
            let zeros = unsafe { libc::mmap(map.start as _, map.len(), libc::PROT_READ, flags, -1, 0) };
            (zeros != libc::MAP_FAILED).then_some(())
        });
        replaced.ok()?
    }
}
