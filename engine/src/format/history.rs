//! Asks the system why a file's `ctime` moved, since a `chmod` that changes nothing leaves the same times as a write
//! whose time was set back. Only Linux tells.

#[cfg(not(target_os = "linux"))]
pub(super) use elsewhere::History;
#[cfg(target_os = "linux")]
pub(super) use linux::History;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::HashMap;
    use std::ffi::CString;
    use std::fs::File;
    use std::io::Read;
    use std::os::fd::{AsRawFd, FromRawFd};

    /// A file's time moves just before the event is queued.
    const PATIENCE_MS: i32 = 100;

    pub(crate) struct History {
        inotify: File,
        /// For each file. Two names of one file share a descriptor.
        descriptors: Vec<i32>,
        events: HashMap<i32, Events>,
    }

    #[derive(Clone, Copy, Default)]
    struct Events {
        attributes: u64,
        may_be_written: bool,
    }

    impl History {
        /// None if the user's limit on watches has been reached.
        pub(crate) fn begin<'a>(files: impl Iterator<Item = &'a File>) -> Option<Self> {
            // SAFETY: it takes no pointer.
            let inotify = unsafe { libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC) };
            // SAFETY: the descriptor is new, and nothing else owns it.
            let inotify = (inotify >= 0).then(|| unsafe { File::from_raw_fd(inotify) })?;
            let watch = |file: &File| {
                let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
                // A write through a memory map shows only when its file is closed.
                let mask = libc::IN_ATTRIB | libc::IN_MODIFY | libc::IN_CLOSE_WRITE;
                // SAFETY: the path ends in a zero, and outlives the call.
                let descriptor = unsafe { libc::inotify_add_watch(inotify.as_raw_fd(), path.as_ptr(), mask) };
                (descriptor >= 0).then_some(descriptor)
            };
            let descriptors = files.map(watch).collect::<Option<_>>()?;
            Some(Self { inotify, descriptors, events: HashMap::new() })
        }

        /// A count that rises whenever a file's mode, owner, links or times are set. If it is still at `known` and no
        /// write is on record, the next event is waited for briefly.
        pub(crate) fn attributes_beyond(&mut self, file: usize, known: u64) -> u64 {
            let Events { attributes, may_be_written } = self.of(file);
            if attributes == known && !may_be_written {
                let mut request =
                    libc::pollfd { fd: self.inotify.as_raw_fd(), events: libc::POLLIN, revents: 0 };
                // SAFETY: the pointer is to one live request.
                unsafe { libc::poll(&mut request, 1, PATIENCE_MS) };
            }
            self.of(file).attributes
        }

        pub(crate) fn may_be_written(&mut self, file: usize) -> bool {
            self.of(file).may_be_written
        }

        fn of(&mut self, file: usize) -> Events {
            let mut event = [0; size_of::<libc::inotify_event>()];
            // An event on a file has no name, so all are of one size.
            while self.inotify.read_exact(&mut event).is_ok() {
                let [descriptor, mask, ..]: [u32; 4] = bytemuck::cast(event);
                if mask & libc::IN_Q_OVERFLOW != 0 {
                    self.descriptors
                        .iter()
                        .for_each(|&any| self.events.entry(any).or_default().may_be_written = true);
                }
                let events = self.events.entry(descriptor as i32).or_default();
                events.attributes += u64::from(mask == libc::IN_ATTRIB);
                events.may_be_written |= mask != libc::IN_ATTRIB;
            }
            self.events.get(&self.descriptors[file]).copied().unwrap_or_default()
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use std::fs::File;

    pub(crate) enum History {}

    impl History {
        pub(crate) fn begin<'a>(_: impl Iterator<Item = &'a File>) -> Option<Self> {
            None
        }

        pub(crate) fn attributes_beyond(&mut self, _: usize, _: u64) -> u64 {
            match *self {}
        }

        pub(crate) fn may_be_written(&mut self, _: usize) -> bool {
            match *self {}
        }
    }
}
