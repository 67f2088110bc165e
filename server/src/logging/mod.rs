//! The log, on standard error: plain for commands, and with times and fields for the server.

mod spool;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

use log::Level;
use serde_json::{Value, json};
use spool::Spool;

use crate::environment::{flag, variable};

/// `KEEL_LOG` filters events by this target.
const EVENTS: &str = "keel::requests";

const TIME_TO_FLUSH: Duration = Duration::from_secs(1);

static FORMAT: OnceLock<Format> = OnceLock::new();
/// Only a server has one. A command's lines must keep their order with what else it prints.
static SPOOL: OnceLock<&Spool> = OnceLock::new();

#[derive(Clone, Copy)]
enum Format {
    Plain,
    Text,
    Json,
}

impl Format {
    fn message(self, level: Level, text: &str) -> String {
        match self {
            Self::Plain => harmless(text),
            Self::Text | Self::Json => self.fields(level, &json!({ "message": text })),
        }
    }

    fn fields(self, level: Level, fields: &Value) -> String {
        let time = format!("{:.3}", jiff::Timestamp::now());
        let present = fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        match self {
            Self::Plain => harmless(&fields.to_string()),
            Self::Text => {
                let pairs: Vec<_> = present.map(|(name, value)| pair(name, value)).collect();
                format!("{time} {level:5} {}", harmless(&pairs.join(" ")))
            }
            Self::Json => {
                let mut line = json!({ "time": time, "level": level.as_str() });
                present.for_each(|(name, value)| line[name] = value.clone());
                line.to_string()
            }
        }
    }
}

fn pair(name: &str, value: &Value) -> String {
    match value.as_str() {
        Some(text) if name == "message" => text.into(),
        Some(text) if text.chars().all(|letter| letter.is_ascii_graphic() && letter != '"') => {
            format!("{name}={text}")
        }
        _ => format!("{name}={value}"),
    }
}

/// Logs an object of `fields`, of which `message` says what happened. No field may hold a prompt or an answer.
pub fn event(level: Level, fields: &Value) {
    if let Some(format) = FORMAT.get().filter(|_| log::log_enabled!(target: EVENTS, level)) {
        write(format.fields(level, fields));
    }
}

fn write(line: String) {
    let line = line + "\n";
    match SPOOL.get() {
        Some(spool) => spool.push(line),
        // One write keeps the line whole beside a worker's output.
        None => drop(io::stderr().write_all(line.as_bytes())),
    }
}

/// Waits a moment for the server's lines to be written, and says whether they were.
pub fn flush() -> bool {
    SPOOL.get().is_none_or(|spool| spool.flush(TIME_TO_FLUSH))
}

/// Logs at the level that `KEEL_LOG` names.
pub fn start(is_server: bool) {
    let level = match is_server {
        true if flag("DEBUG") => "keel=debug",
        true => "keel=info",
        // A command without a server runs one inside itself, and reports its failures once.
        false => "keel=info,keel::requests=off,keel::pool=off",
    };
    let as_json = variable("KEEL_LOG_FORMAT").is_some_and(|format| format.eq_ignore_ascii_case("json"));
    let format = *FORMAT.get_or_init(|| match (is_server, as_json) {
        (false, _) => Format::Plain,
        (true, false) => Format::Text,
        (true, true) => Format::Json,
    });
    let mut logger = env_logger::Builder::from_env(env_logger::Env::new().filter_or("KEEL_LOG", level));
    logger.format(move |_, record| {
        write(format.message(record.level(), &record.args().to_string()));
        Ok(())
    });
    // The logger only filters. It would otherwise take the lock on standard error, which the spool may be holding.
    logger.target(env_logger::Target::Pipe(Box::new(io::sink()))).init();
    if is_server {
        start_spool(format);
    }
}

fn start_spool(format: Format) {
    let report_loss = move |count: usize| {
        let fields =
            json!({ "message": "lines were dropped because the log was not being read", "lines": count });
        format.fields(Level::Warn, &fields) + "\n"
    };
    match Spool::start(io::stderr(), report_loss) {
        Ok(spool) => drop(SPOOL.set(spool)),
        Err(cause) => {
            return log::warn!("cannot start the log's thread, so requests will wait for the log: {cause}");
        }
    }
    // The usual hook writes to standard error itself.
    std::panic::set_hook(Box::new(move |panic| {
        let trace = Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
        let fields =
            json!({ "message": panic.to_string(), "backtrace": trace.map(|trace| trace.to_string()) });
        write(format.fields(Level::Error, &fields));
        flush();
    }));
}

/// `text` with every control character but newline and tab made visible.
pub fn harmless(text: &str) -> String {
    let shown = |character: char| match character {
        '\r' => String::new(),
        '\n' | '\t' => character.into(),
        _ if character.is_control() => character.escape_unicode().to_string(),
        _ => character.into(),
    };
    text.chars().map(shown).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_are_shown_and_not_obeyed() {
        assert_eq!(super::harmless("a\x1b[2J\u{9b}\r\n\té"), "a\\u{1b}[2J\\u{9b}\n\té");
    }
}
