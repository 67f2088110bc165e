//! Gives each thread of a software driver a core of its own.
//!
//! Those threads are woken for every dispatch, which in decode lasts a fraction of a millisecond. In a
//! virtual machine Linux tends to wake them all on one core, and they finish before it moves any.

use keel_core::Fault;

use crate::device::protocol::{Call, Reply};
use crate::device::session::Session;
use crate::device::signals::Signals;
use crate::device::worker::Handler;

/// For a worker process only, where every thread that appears while a device opens is a driver's.
pub(super) struct Spreading {
    session: Session,
    own_threads: Vec<libc::pid_t>,
}

impl Spreading {
    pub(super) fn new(signals: Signals) -> Self {
        Self { session: Session::new(signals), own_threads: threads() }
    }
}

impl Handler for Spreading {
    fn handle(&mut self, call: Call) -> Result<Reply, Fault> {
        let opens_software = matches!(&call, Call::Open(target) if target.adapter.is_software());
        let reply = self.session.handle(call)?;
        if opens_software {
            spread(threads().into_iter().filter(|thread| !self.own_threads.contains(thread)));
        }
        Ok(reply)
    }
}

/// Oldest first, so that the threads of one pool are neighbours.
fn threads() -> Vec<libc::pid_t> {
    let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// A call that fails costs only speed.
fn spread(threads: impl Iterator<Item = libc::pid_t>) {
    // SAFETY: a set of zeros is an empty one, each call is given its true size, and every core is below
    // CPU_SETSIZE.
    unsafe {
        let mut allowed = std::mem::zeroed();
        let size = size_of::<libc::cpu_set_t>();
        libc::sched_getaffinity(0, size, &mut allowed);
        let cores = (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &allowed));
        for (thread, core) in threads.zip(cores.cycle()) {
            let mut one = std::mem::zeroed();
            libc::CPU_SET(core, &mut one);
            libc::sched_setaffinity(thread, size, &one);
        }
    }
}
