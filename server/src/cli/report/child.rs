//! Runs a program until a deadline, and hands on its lines as they come.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::cli::speeds::is_interrupted;

const POLL: Duration = Duration::from_millis(50);

enum Line {
    Output(String),
    Errors(String),
}

/// The error says how the program failed. One that is past its deadline is killed, and is not waited for, since
/// a hung driver can keep it from ending.
pub(super) fn run(
    command: &mut Command,
    deadline: Instant,
    mut on_line: impl FnMut(&str),
) -> Result<(), String> {
    let (sender, lines) = mpsc::channel();
    let spawned = keel_engine::tools::withhold_secrets(command)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child =
        spawned.map_err(|cause| format!("cannot start {}: {cause}", command.get_program().display()))?;
    let forward = |pipe: Box<dyn Read + Send>, kind: fn(String) -> Line| {
        let sender = sender.clone();
        std::thread::spawn(move || {
            let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
            lines
                .map(|line| kind(String::from_utf8_lossy(&line).trim().into()))
                .try_for_each(|line| sender.send(line))
        });
    };
    child.stdout.take().into_iter().for_each(|pipe| forward(Box::new(pipe), Line::Output));
    child.stderr.take().into_iter().for_each(|pipe| forward(Box::new(pipe), Line::Errors));
    drop(sender);

    let mut last_words = String::new();
    while Instant::now() < deadline && !is_interrupted() {
        match lines.recv_timeout(POLL) {
            Ok(Line::Output(line)) => on_line(&line),
            Ok(Line::Errors(line)) if !line.is_empty() => last_words = line,
            Ok(Line::Errors(_)) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                match child.try_wait().map_err(|cause| cause.to_string())? {
                    Some(status) if status.success() => return Ok(()),
                    Some(status) => {
                        return Err(format!("{last_words} ({status})")
                            .trim()
                            .trim_start_matches("Error: ")
                            .into());
                    }
                    None => std::thread::sleep(POLL / 10),
                }
            }
        }
    }
    let _ = child.kill();
    Err(if is_interrupted() {
        "it was interrupted"
    } else {
        "it was stopped at the end of its share of --minutes"
    }
    .into())
}
