//! Reads environment variables.

use std::path::PathBuf;

/// A variable's value, without the spaces and quotes that service files and Windows shells leave on.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().trim_matches(['"', '\'']).to_string();
    (!value.is_empty()).then_some(value)
}

/// `KEEL_HOME`, or else `~/.keel`.
pub fn home() -> Option<PathBuf> {
    let chosen = std::env::var_os("KEEL_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(std::env::home_dir()?.join(".keel")))
}
