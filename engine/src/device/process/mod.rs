//! A worker in a child process, spoken to over its standard input and output.

mod child;
mod secrets;
#[cfg(target_os = "linux")]
mod spread;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

pub use child::serve_worker;
use keel_core::{Fault, FaultKind};
pub use secrets::withhold_secrets;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::{Call, Message};
use super::worker::{Worker, crash};

/// A child starts by writing this, so that another program or release is not taken for a worker.
const GREETING: &str = concat!("keel worker ", env!("CARGO_PKG_VERSION"), "\n");

/// A command that does nothing but call [`serve_worker`], built from the same release of Keel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkerCommand {
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl WorkerCommand {
    /// Usually the program is [`std::env::current_exe`], with an argument that its `main` looks for.
    pub fn new(
        program: impl Into<PathBuf>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self { program: program.into(), arguments: arguments.into_iter().map(Into::into).collect() }
    }

    /// An upgrade may have replaced the running program's file. Linux can still start the old one.
    fn present_program(&self) -> &Path {
        let mut replaced = self.program.clone().into_os_string();
        replaced.push(" (deleted)");
        if std::env::current_exe().is_ok_and(|own| own == replaced) {
            "/proc/self/exe".as_ref()
        } else {
            &self.program
        }
    }
}

pub(super) fn launch(worker: &WorkerCommand) -> Result<Worker, Fault> {
    let mut command = Command::new(worker.present_program());
    withhold_secrets(&mut command)
        .args(&worker.arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // A group of its own keeps the terminal's Ctrl-C from looking like a crash.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(&mut command, 0x200);
    let failed =
        |cause| Fault::new(FaultKind::Crash, format!("cannot start {}: {cause}", worker.program.display()));
    let mut child = command.spawn().map_err(failed)?;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((input, output), errors) = pipes.ok_or_else(|| failed(io::ErrorKind::BrokenPipe.into()))?;

    let child = Arc::new(Mutex::new(child));
    let to_kill = Arc::clone(&child);
    let body = move |calls: Receiver<Call>, messages: Sender<Message>| {
        let last_words = std::thread::Builder::new().spawn(|| last_line(errors));
        let ended = relay(&calls, &messages, input, BufReader::new(output));
        let status = reap(&child).map_or_else(|error| error.to_string(), |status| status.to_string());
        let detail = match ended {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => error.to_string(),
            _ => match last_words.ok().and_then(|thread| thread.join().ok()).flatten() {
                Some(words) => format!("the device's process died ({status}) after writing {words:?}"),
                None => format!("the device's process died ({status})"),
            },
        };
        let _ = messages.send(Message::Done(Err(crash(detail))));
    };
    let kill = move || drop(to_kill.lock().unwrap_or_else(PoisonError::into_inner).kill());
    Worker::spawn(body, Some(Box::new(kill)))
}

fn relay(
    calls: &Receiver<Call>,
    messages: &Sender<Message>,
    mut input: impl Write,
    mut output: impl Read,
) -> io::Result<()> {
    let mut greeting = [0; GREETING.len()];
    output.read_exact(&mut greeting)?;
    if greeting != GREETING.as_bytes() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the worker program is not this release of Keel",
        ));
    }
    for call in calls {
        write_frame(&mut input, &call)?;
        loop {
            let message: Message = read_frame(&mut output)?;
            let done = matches!(message, Message::Done(_));
            let _ = messages.send(message);
            if done {
                break;
            }
        }
    }
    Ok(())
}

/// Polls, because waiting would hold the lock that a kill needs.
fn reap(child: &Mutex<Child>) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = child.lock().unwrap_or_else(PoisonError::into_inner).try_wait()? {
            return Ok(status);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Drivers chatter on standard error. It matters only as the last words of one that died.
fn last_line(errors: impl Read) -> Option<String> {
    let lines = BufReader::new(errors).split(b'\n').map_while(Result::ok);
    let lines =
        lines.map(|line| String::from_utf8_lossy(&line).trim().to_string()).filter(|line| !line.is_empty());
    lines.inspect(|line| log::debug!("worker: {line}")).last()
}

fn write_frame(writer: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(value, vec![0; 4]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    writer.write_all(&frame)?;
    writer.flush()
}

fn read_frame<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_le_bytes(length) as usize];
    reader.read_exact(&mut frame)?;
    postcard::from_bytes(&frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
