//! An error as the package throws it: a code for programs, and a message for people.

use keel_engine::{Error, ProblemKind};
use serde::de::DeserializeOwned;
use wasm_bindgen::JsValue;

pub struct Failure {
    code: &'static str,
    message: String,
    /// What is said of files whose bytes are wrong, and which are so not worth keeping.
    damage: String,
}

impl Failure {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), damage: String::new() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new("invalid_request", message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Model { .. } | Error::Changed { .. } => "bad_model",
            Error::PromptTooLong { .. } => "context_length_exceeded",
            Error::OutOfMemory { .. } | Error::Device { .. } => "device",
            Error::Violation(_) => "invalid_answer",
            Error::Stopped => "closed",
            _ => "invalid_request",
        };
        let mut failure = Self::new(code, error.to_string());
        match error {
            Error::Model { problems, .. } => {
                let kinds = [ProblemKind::NotAModel, ProblemKind::Damaged, ProblemKind::Truncated];
                let damage = problems.into_iter().filter(|problem| kinds.contains(&problem.kind));
                failure.damage = damage.map(|problem| problem.cause).collect();
            }
            Error::Device { causes, .. } if causes.concat().contains("out of memory") => {
                failure.message += "; choose a smaller model or context, or close other tabs and programs";
            }
            _ => {}
        }
        failure
    }
}

/// The caller wrote an object in JavaScript, so neither a place in its text nor a type of Rust's would help.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Failure> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(|error| {
        let place = format!(" at line {} column {}", error.inner().line(), error.inner().column());
        let types = [("usize", "a count"), ("u64", "a count"), ("i64", "an integer"), ("f32", "a number")];
        let plain = |words: String, (rust, usual)| {
            words.replace(&format!("expected {rust}"), &format!("expected {usual}"))
        };
        Failure::invalid(types.into_iter().fold(error.to_string().replace(&place, ""), plain))
    })
}

impl From<Failure> for JsValue {
    fn from(Failure { code, message, damage }: Failure) -> Self {
        let error = js_sys::Error::new(&message);
        drop(js_sys::Reflect::set(&error, &"code".into(), &code.into()));
        drop(js_sys::Reflect::set(&error, &"damage".into(), &damage.into()));
        error.into()
    }
}
