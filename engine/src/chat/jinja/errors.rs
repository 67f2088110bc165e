//! MiniJinja's errors: making one, and turning one into the engine's.

use minijinja::ErrorKind;

use crate::error::Error;

pub(super) fn invalid(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

pub(super) fn failure(error: minijinja::Error) -> Error {
    let words = match error.kind() {
        ErrorKind::OutOfFuel => "it needs far more steps or memory than a chat of this size can".into(),
        _ => error.to_string(),
    };
    Error::Template(words.chars().take(1000).collect::<String>().replace(char::is_control, " "))
}
