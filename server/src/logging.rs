//! The log, on standard error: plain for commands, and with times and fields for the server.

use std::io::{self, Write};
use std::sync::OnceLock;

use log::Level;
use serde_json::{Value, json};

use crate::environment::{flag, variable};

/// `KEEL_LOG` filters events by this target.
const EVENTS: &str = "keel::requests";

static FORMAT: OnceLock<Format> = OnceLock::new();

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
        // One write keeps the line whole beside a worker's output.
        let _ = io::stderr().write_all((format.fields(level, fields) + "\n").as_bytes());
    }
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
    logger.format(move |out, record| {
        writeln!(out, "{}", format.message(record.level(), &record.args().to_string()))
    });
    logger.init();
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
