//! Reads environment variables.

/// A variable's value, without the spaces and quotes that service files and Windows shells leave on.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().trim_matches(['"', '\'']).to_string();
    (!value.is_empty()).then_some(value)
}

/// The name and the value of `KEEL_SUFFIX`, or else of `OLLAMA_SUFFIX`.
pub fn either(suffix: &str) -> Option<(String, String)> {
    let names = ["KEEL", "OLLAMA"].map(|prefix| format!("{prefix}_{suffix}"));
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

/// As in Ollama, anything but a word for false is true.
pub fn flag(suffix: &str) -> bool {
    either(suffix).is_some_and(|(_, value)| !["0", "f", "false"].contains(&value.to_lowercase().as_str()))
}
