//! The main function of a worker process.

use std::io::{self, Write};
use std::sync::{Mutex, PoisonError, mpsc};

#[cfg(target_os = "linux")]
use super::spread::Spreading as Session;
use super::{GREETING, read_frame, write_frame};
use crate::device::protocol::Message;
#[cfg(not(target_os = "linux"))]
use crate::device::session::Session;
use crate::device::worker::serve;

/// Drives a device for the process that started this one, and exits when that process is gone.
///
/// Call it first thing in the program that a [`WorkerCommand`](super::WorkerCommand) names. It
/// takes over standard input and output, and the logger.
pub fn serve_worker() -> ! {
    #[cfg(target_os = "linux")]
    // SAFETY: this only asks for a signal. It covers a process that is stopped, and so cannot see
    // its input close.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
    }
    if log::set_logger(&WARNINGS).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let Ok(mut output) = private_output() else { exit() };
    let _ = output.write_all(GREETING.as_bytes()).and_then(|()| output.flush());
    let output = Mutex::new(output);
    let send = move |mut message: Message| {
        if let Message::Done(reply) = &mut message {
            let warning = WARNINGS.0.lock().unwrap_or_else(PoisonError::into_inner).take();
            if let (Err(fault), Some(warning)) = (reply, warning) {
                fault.detail += &format!(" (the driver: {warning})");
            }
        }
        let _ = write_frame(&mut *output.lock().unwrap_or_else(PoisonError::into_inner), &message);
    };

    // This thread only reads, so it sees the parent go even while the driver holds the other.
    let (calls, incoming) = mpsc::channel();
    let thread = std::thread::Builder::new().stack_size(16 << 20);
    if thread.spawn(move || serve(Session::new, incoming.into_iter(), send)).is_ok() {
        while read_frame(&mut io::stdin()).is_ok_and(|call| calls.send(call).is_ok()) {}
    }
    exit()
}

fn exit() -> ! {
    // SAFETY: nothing is left to flush, and a hung driver's exit handlers might never return.
    unsafe { libc::_exit(0) }
}

/// Standard output, with the usual descriptor redirected so that a driver's prints cannot corrupt it.
#[cfg(unix)]
fn private_output() -> io::Result<impl Write + Send> {
    let output = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
    // SAFETY: both descriptors are open, and no Rust object owns either.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
    Ok(std::fs::File::from(output))
}

/// The same on Windows, where a driver may print through the C library or through the process's own handle.
#[cfg(windows)]
fn private_output() -> io::Result<impl Write + Send> {
    use std::os::windows::io::{AsHandle, AsRawHandle};

    use windows_sys::Win32::System::Console::{STD_OUTPUT_HANDLE, SetStdHandle};
    let output = io::stdout().as_handle().try_clone_to_owned()?;
    // SAFETY: both descriptors are open. This closes the pipe's first handle, which Rust looks up at each write and
    // does not own.
    unsafe {
        libc::dup2(2, 1);
        SetStdHandle(STD_OUTPUT_HANDLE, io::stderr().as_raw_handle());
    }
    Ok(std::fs::File::from(output))
}

/// wgpu logs what the driver said, and reports only that the device was lost. This keeps the
/// latest such warning of each call.
struct Warnings(Mutex<Option<String>>);

static WARNINGS: Warnings = Warnings(Mutex::new(None));

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("wgpu_hal") && !metadata.target().ends_with("instance")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let words = record.args().to_string().split_whitespace().collect::<Vec<_>>().join(" ");
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(words);
        }
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs itself as a child, which prints in each way that a driver might.
    #[test]
    fn what_a_driver_prints_stays_out_of_the_pipe() {
        const IS_CHILD: &str = "KEEL_TEST_IS_CHILD";
        if std::env::var_os(IS_CHILD).is_some() {
            let mut pipe = private_output().unwrap();
            pipe.write_all(b"<first frame>").unwrap();
            io::stdout().write_all(b"through the handle\n").unwrap();
            // SAFETY: the text ends in a zero, and a null stream means every stream.
            unsafe {
                libc::puts(c"through the C library".as_ptr());
                libc::fflush(std::ptr::null_mut());
            }
            pipe.write_all(b"<second frame>").unwrap();
            exit();
        }
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let ran = child.arg("what_a_driver_prints").env(IS_CHILD, "1").output().unwrap();
        let [pipe, log] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(pipe.ends_with("<first frame><second frame>"), "{pipe}");
        assert!(log.contains("through the handle") && log.contains("through the C library"), "{log}");
    }
}
