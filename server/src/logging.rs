//! The log, on standard error: plain for commands, and with times and fields for the server.

use std::io::Write;

use serde_json::{Map, Value, json};

use crate::environment::{flag, variable};

/// Records with this target hold a JSON object of fields in place of a message.
const FIELDS: &str = "keel::requests";

/// Logs `fields`, of which `message` says what happened. None may hold a prompt or an answer.
pub fn event(level: log::Level, fields: &Value) {
    log::log!(target: FIELDS, level, "{fields}");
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
    let mut logger = env_logger::Builder::from_env(env_logger::Env::new().filter_or("KEEL_LOG", level));
    logger.format(move |out, record| {
        let text = record.args().to_string();
        if !is_server {
            return writeln!(out, "{}", harmless(&text));
        }
        let parsed = (record.target() == FIELDS).then(|| serde_json::from_str(&text).ok()).flatten();
        let mut fields: Map<String, Value> =
            parsed.unwrap_or_else(|| Map::from_iter([("message".into(), text.into())]));
        fields.retain(|_, value| !value.is_null());
        let time = format!("{:.3}", jiff::Timestamp::now());
        if as_json {
            let head = [("time".into(), json!(time)), ("level".into(), json!(record.level().as_str()))];
            return writeln!(out, "{}", Value::Object(head.into_iter().chain(fields).collect()));
        }
        let field = |(name, value): (&String, &Value)| match value.as_str() {
            Some(text) if name == "message" => text.to_string(),
            Some(text) if text.chars().all(|letter| letter.is_ascii_graphic() && letter != '"') => {
                format!("{name}={text}")
            }
            _ => format!("{name}={value}"),
        };
        writeln!(
            out,
            "{time} {:5} {}",
            record.level(),
            harmless(&fields.iter().map(field).collect::<Vec<_>>().join(" "))
        )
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
