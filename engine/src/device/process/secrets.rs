//! Keeps the user's secrets from child processes, which load drivers, and whose memory ends up in crash reports.

use std::process::Command;

const TELLING_WORDS: [&str; 8] =
    ["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "CREDENTIALS", "AUTH"];

/// Drivers read variables of any name, so all that do not look like a secret are still passed on.
pub fn withhold_secrets(command: &mut Command) -> &mut Command {
    for (name, value) in std::env::vars_os() {
        if is_secret(&name.to_string_lossy().to_uppercase(), &value.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    command
}

fn is_secret(name: &str, value: &str) -> bool {
    let has_login =
        value.contains('@') && (value.contains("://") || name.ends_with("_PROXY") || name.ends_with("_HOST"));
    has_login || name.split('_').any(|word| TELLING_WORDS.contains(&word))
}
