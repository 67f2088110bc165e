//! How many connections the limit on open files has room for.

/// Models, the pipes of their workers, uploads and pulls get a quarter of the limit, and at least this many.
const MIN_SPARE_FILES: usize = 64;
const MIN_CONNECTIONS: usize = 8;

/// Raises the limit as far as `wanted` connections need, and gives how many there is room for.
pub(super) fn make_room_for(wanted: usize) -> usize {
    let Some(files) = raise_limit(wanted.saturating_mul(2)) else { return wanted };
    let room = files.saturating_sub(MIN_SPARE_FILES.max(files / 4)).max(MIN_CONNECTIONS);
    if room < wanted {
        log::warn!(
            "the limit of {files} open files has room for {room} connections, not {wanted}; \
             raise it with `ulimit -n` or LimitNOFILE"
        );
    }
    room.min(wanted)
}

/// Gives the limit that then holds.
#[cfg(unix)]
fn raise_limit(files: usize) -> Option<usize> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes only to `limit`, which outlives it.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) } != 0 {
        return None;
    }
    let mut raised = libc::rlimit { rlim_cur: limit.rlim_max.min(files as libc::rlim_t), ..limit };
    // macOS has a lower ceiling than the hard limit that it reports.
    // SAFETY: the call only reads `raised`, which outlives it.
    while raised.rlim_cur > limit.rlim_cur && unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } != 0 {
        raised.rlim_cur /= 2;
    }
    usize::try_from(raised.rlim_cur.max(limit.rlim_cur)).ok()
}

/// Windows has no such limit on sockets.
#[cfg(not(unix))]
fn raise_limit(_: usize) -> Option<usize> {
    None
}
