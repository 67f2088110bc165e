//! Standard input and output. Text from models and files must not be able to drive it.

use std::io::{self, IsTerminal, Read, Write};

use super::{Failure, cannot};

const LONGEST_INPUT: u64 = 32 << 20;

pub(super) fn read_input() -> Result<Vec<u8>, Failure> {
    let mut input = Vec::new();
    io::stdin().take(LONGEST_INPUT + 1).read_to_end(&mut input).map_err(cannot("read standard input"))?;
    if input.len() as u64 > LONGEST_INPUT {
        return Err(Failure::Other(format!("standard input has over {LONGEST_INPUT} bytes; send less")));
    }
    Ok(input)
}

/// `text` with every control character but newline and tab made visible.
pub(super) fn harmless(text: &str) -> String {
    let shown = |character: char| match character {
        '\r' => String::new(),
        '\n' | '\t' => character.into(),
        _ if character.is_control() => character.escape_unicode().to_string(),
        _ => character.into(),
    };
    text.chars().map(shown).collect()
}

/// Writes to standard output at once. A pipe or a file gets the text unchanged.
pub(super) fn print(text: &str) -> Result<(), Failure> {
    let mut output = io::stdout().lock();
    let text = if output.is_terminal() { &harmless(text) } else { text };
    output.write_all(text.as_bytes()).and_then(|()| output.flush()).map_err(cannot("write the output"))
}

/// Logs to standard error, at the level that `KEEL_LOG` names.
pub(super) fn start_log(with_times: bool) {
    let mut logger = env_logger::Builder::from_env(env_logger::Env::new().filter_or("KEEL_LOG", "keel=info"));
    logger.format(move |out, record| {
        let message = harmless(&record.args().to_string());
        if with_times {
            writeln!(out, "{:.3} {:5} {message}", jiff::Timestamp::now(), record.level())
        } else {
            writeln!(out, "{message}")
        }
    });
    logger.init();
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_are_shown_and_not_obeyed() {
        assert_eq!(super::harmless("a\x1b[2J\u{9b}\r\n\té"), "a\\u{1b}[2J\\u{9b}\n\té");
    }
}
