//! The interactive chat of `keel run`.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde_json::{Map, Value, json};

use super::client::INTERRUPTED;
use super::session::Session;
use super::{Failure, pictures, show, terminal};
use crate::store::{Name, Progress};
use crate::{environment, modelfile, settings};

const FENCE: &str = "\"\"\"";
const HELP: &str = "\
/set parameter NAME VALUE   set an option, such as temperature or num_ctx
/set system TEXT            set the system message
/set format json            constrain answers to JSON (noformat undoes it)
/set think [LEVEL]          think before answering (nothink)
/set history, wordwrap      and nohistory, nowordwrap
/set verbose                show speeds (quiet)
/show [WHAT]                info, license, modelfile, parameters, system or template
/load MODEL                 chat with another model
/save MODEL                 store this chat and its settings as a model
/clear                      forget the conversation
/bye                        leave (or Ctrl-D)
\"\"\"                         begin and end a message of several lines
./photo.jpg                 show an image, anywhere in a message
Ctrl-C                      stop an answer
";

struct Chat {
    session: Session,
    turns: Vec<Value>,
    keeps_history: bool,
}

pub(super) fn chat(session: Session) -> Result<(), Failure> {
    let unusable =
        |cause: &dyn std::error::Error| Failure::Other(format!("cannot use the terminal: {cause}"));
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed)).map_err(|error| unusable(&error))?;
    let mut editor = DefaultEditor::new().map_err(|error| unusable(&error))?;
    let home = settings::home()?;
    let mut chat = Chat { session, turns: Vec::new(), keeps_history: !environment::flag("NOHISTORY") };
    let history = home.join("history");
    // A chat goes on without its history file.
    let _ = std::fs::create_dir_all(&home).map(|()| editor.load_history(&history));
    log::info!("Type a message, or /? for help.");
    loop {
        let message = match read_message(&mut editor) {
            Ok(message) if message.trim().is_empty() => continue,
            Ok(message) => message,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(unusable(&error)),
        };
        if chat.keeps_history {
            let _ = editor.add_history_entry(&message).and_then(|_| editor.append_history(&history));
        }
        INTERRUPTED.store(false, Ordering::Relaxed);
        match chat.take(message) {
            Ok(ControlFlow::Break(())) => return Ok(()),
            Ok(ControlFlow::Continue(())) => {}
            Err(failure @ Failure::Io { .. }) => return Err(failure),
            Err(failure) => log::error!("Error: {failure}"),
        }
    }
}

impl Chat {
    fn take(&mut self, message: String) -> Result<ControlFlow<()>, Failure> {
        let session = &mut self.session;
        match word(message.trim()) {
            ("/bye" | "/exit", _) => return Ok(ControlFlow::Break(())),
            ("/clear", _) => self.turns.clear(),
            ("/?" | "/help", _) | ("/set", "") => terminal::print(HELP)?,
            ("/set", setting) => self.set(setting)?,
            ("/show", "system") if session.system.is_some() => {
                terminal::print(&format!("{}\n", session.system.as_deref().unwrap_or_default()))?;
            }
            ("/show", what) => show::show(
                &session.client,
                &session.model(),
                show::FIELDS.into_iter().find(|it| *it == what),
                false,
            )?,
            ("/load", model) => {
                let earlier = std::mem::replace(&mut session.fields["model"], model.into());
                session.load().inspect_err(|_| session.fields["model"] = earlier)?;
                self.turns.clear();
            }
            ("/save", model) => self.save(model)?,
            // A path is a message.
            (command, _)
                if command.strip_prefix('/').is_some_and(|name| name.chars().all(char::is_alphabetic)) =>
            {
                return Err(Failure::Other(format!("there is no command {command}; type /? for help")));
            }
            _ => {
                let (content, images) = pictures::take(&message, session)?;
                let said = json!({ "role": "user", "content": content, "images": images });
                let system =
                    session.system.as_ref().map(|system| json!({ "role": "system", "content": system }));
                let messages: Vec<_> = system.iter().chain(&self.turns).chain([&said]).collect();
                let (answer, cut) = session.answer("/api/chat", json!({ "messages": messages }))?;
                cut.inspect(|cut| log::warn!("{cut}"));
                self.turns.extend([said, json!({ "role": "assistant", "content": answer })]);
                terminal::print("\n")?;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn save(&mut self, model: &str) -> Result<(), Failure> {
        let Self { session, turns, .. } = self;
        let mut parameters = session.fields["options"].as_object().cloned().unwrap_or_default();
        parameters.retain(|_, value| !value.is_null());
        if turns.iter().any(|turn| turn["images"][0].is_string()) {
            return Err(Failure::Other(
                "a saved model cannot hold this chat's images; use /clear to save only its settings".into(),
            ));
        }
        // New messages replace a model's own, and those are the start of this chat.
        let card = session.client.post("/api/show", &json!({ "model": session.model() }))?;
        let messages: Vec<_> = card["messages"].as_array().into_iter().flatten().chain(&*turns).collect();
        let fields = json!({
            "model": model, "from": session.model(), "system": session.system, "parameters": parameters,
            "messages": messages, "private": true, "stream": false,
        });
        let reply = session.client.post("/api/create", &fields)?;
        reply["kept"].as_str().inspect(|name| log::info!("{}", Progress::kept(name).status));
        log::info!("Created new model '{model}'");
        if Name::parse(model) == Name::parse(&session.model()) {
            turns.clear();
        }
        Ok(())
    }

    fn set(&mut self, setting: &str) -> Result<(), Failure> {
        let session = &mut self.session;
        match word(setting) {
            ("parameter", pair) => {
                let (name, values) = word(pair);
                let mut parameters = Map::new();
                // Every other piece lies between quotes, and is one value.
                let pieces = values.split('"').zip([false, true].into_iter().cycle());
                let values =
                    pieces.flat_map(
                        |(piece, is_quoted)| {
                            if is_quoted { vec![piece] } else { piece.split_whitespace().collect() }
                        },
                    );
                for value in values {
                    modelfile::set_parameter(&mut parameters, name, value).map_err(Failure::Other)?;
                }
                let value = parameters
                    .remove(name)
                    .ok_or(Failure::Other("give a parameter's name and value".into()))?;
                session.fields["options"][name] = value;
            }
            ("system", text) => session.system = Some(text.trim_matches('"').into()),
            ("format", "json") => session.fields["format"] = "json".into(),
            ("noformat", _) => session.fields["format"] = Value::Null,
            ("think", "") => session.fields["think"] = true.into(),
            ("think", level) => session.fields["think"] = level.into(),
            ("nothink", _) => session.fields["think"] = false.into(),
            (word @ ("history" | "nohistory"), _) => self.keeps_history = word == "history",
            (word @ ("wordwrap" | "nowordwrap"), _) => session.wraps = word == "wordwrap",
            (word @ ("verbose" | "quiet"), _) => session.verbose = word == "verbose",
            _ => return Err(Failure::Other(format!("there is no setting {setting:?}; type /? for help"))),
        }
        log::info!("Set {}.", word(setting).0);
        Ok(())
    }
}

fn word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn read_message(editor: &mut DefaultEditor) -> Result<String, ReadlineError> {
    let line = editor.readline(">>> ")?;
    let opened = line.split_once(FENCE).filter(|(before, _)| ["", "/set system"].contains(&before.trim()));
    let Some((command, mut message)) = opened.map(|(before, rest)| (before, rest.to_string())) else {
        return Ok(line);
    };
    while !message.trim_end().ends_with(FENCE) {
        message = format!("{message}\n{}", editor.readline("... ")?);
    }
    Ok(format!("{}{}", command.trim_start(), message.trim_end().trim_end_matches(FENCE).trim_matches('\n')))
}
