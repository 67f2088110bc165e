//! An error as the package throws it: a code for programs, and a message for people.

use keel_engine::Error;
use wasm_bindgen::JsValue;

pub struct Failure {
    code: &'static str,
    message: String,
}

impl Failure {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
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
        Self::new(code, error.to_string())
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        // The caller wrote an object, and has never seen its text.
        let place = format!(" at line {} column {}", error.line(), error.column());
        Self::invalid(error.to_string().trim_end_matches(&place))
    }
}

impl From<Failure> for JsValue {
    fn from(Failure { code, message }: Failure) -> Self {
        let error = js_sys::Error::new(&message);
        drop(js_sys::Reflect::set(&error, &"code".into(), &code.into()));
        error.into()
    }
}
