//! The interactive chat of `keel run`.

use std::sync::atomic::{AtomicBool, Ordering};

use keel_engine::{Error, Input, Message, Model};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::run::Run;
use super::{Failure, terminal};

const FENCE: &str = "\"\"\"";
const HELP: &str = "\
/clear   forget the conversation
/bye     leave (or Ctrl-D)
\"\"\"      begin and end a message of several lines
Ctrl-C   stop an answer
";

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub(super) fn chat(run: &Run, model: &Model, system: Vec<Message>) -> Result<(), Failure> {
    let unusable =
        |cause: &dyn std::error::Error| Failure::Other(format!("cannot use the terminal: {cause}"));
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed)).map_err(|error| unusable(&error))?;
    let mut editor = DefaultEditor::new().map_err(|error| unusable(&error))?;
    let mut turns = Vec::new();
    log::info!("Type a message, or /? for help.");
    loop {
        let message = match read_message(&mut editor) {
            Ok(message) => message,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(unusable(&error)),
        };
        match message.trim() {
            "" => {}
            "/bye" | "/exit" => return Ok(()),
            "/clear" => turns.clear(),
            "/?" | "/help" => terminal::print(HELP)?,
            _ => match take_turn(run, model, &system, &turns, message) {
                Ok(longer) => turns = longer,
                Err(Failure::Engine(error)) => log::error!("Error: {error}"),
                Err(failure) => return Err(failure),
            },
        }
    }
}

/// The conversation with one more exchange, and without any old ones that no longer fit.
fn take_turn(
    run: &Run,
    model: &Model,
    system: &[Message],
    turns: &[Message],
    said: String,
) -> Result<Vec<Message>, Failure> {
    INTERRUPTED.store(false, Ordering::Relaxed);
    let (mut kept, said) = (turns, [Message::user(said)]);
    let answer = loop {
        match run.answer(model, Input::Chat([system, kept, &said].concat()), &INTERRUPTED) {
            Err(Failure::Engine(Error::PromptTooLong { .. })) if !kept.is_empty() => kept = &kept[2..],
            answer => break answer?,
        }
    };
    if kept.len() < turns.len() {
        log::warn!(
            "the {} oldest messages were forgotten, because the context is full",
            turns.len() - kept.len()
        );
    }
    terminal::print("\n")?;
    Ok([kept, &said, &[Message::assistant(answer)]].concat())
}

fn read_message(editor: &mut DefaultEditor) -> Result<String, ReadlineError> {
    let mut message = editor.readline(">>> ")?;
    if let Some(opened) = message.trim_start().strip_prefix(FENCE) {
        message = opened.into();
        while !message.trim_end().ends_with(FENCE) {
            message = format!("{message}\n{}", editor.readline("... ")?);
        }
        message = message.trim_end().trim_end_matches(FENCE).trim_matches('\n').into();
    }
    editor.add_history_entry(&message)?;
    Ok(message)
}
