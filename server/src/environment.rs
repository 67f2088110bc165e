//! Reads environment variables.

pub use keel_engine::tools::variable;

/// The name and the value of `KEEL_SUFFIX`, or else of `OLLAMA_SUFFIX`.
pub fn either(suffix: &str) -> Option<(String, String)> {
    let names = ["KEEL", "OLLAMA"].map(|prefix| format!("{prefix}_{suffix}"));
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

/// As in Ollama, anything but a word for false is true.
pub fn flag(suffix: &str) -> bool {
    either(suffix).is_some_and(|(_, value)| !["0", "f", "false"].contains(&value.to_lowercase().as_str()))
}
