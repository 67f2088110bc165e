//! Settings that come from the environment. Keel's own name for each comes before Ollama's.

use std::path::PathBuf;
use std::str::FromStr;

use keel_engine::{DeviceOptions, LoadOptions, WorkerCommand};

use crate::pool::KeepAlive;

const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_PORT: u16 = 11434;

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("{name} is {value:?}, and must be {expected}")]
    Invalid { name: String, value: String, expected: &'static str },
    #[error("there is no home folder to keep models in; set KEEL_HOME")]
    NoHome,
    #[error("cannot find Keel's own program, which it needs to start a worker: {0}")]
    NoProgram(std::io::Error),
}

/// A variable's value, without the spaces and quotes that service files and Windows shells leave on.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().trim_matches(['"', '\'']).to_string();
    (!value.is_empty()).then_some(value)
}

fn setting<T>(
    suffix: &str,
    expected: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, SettingError> {
    let names = ["KEEL", "OLLAMA"].map(|prefix| format!("{prefix}_{suffix}"));
    let Some((value, name)) = names.into_iter().find_map(|name| variable(&name).zip(Some(name))) else {
        return Ok(None);
    };
    parse(&value).map(Some).ok_or(SettingError::Invalid { name, value, expected })
}

/// Zero asks for the default, as it does in Ollama.
fn count(suffix: &str) -> Result<Option<usize>, SettingError> {
    Ok(setting(suffix, "a whole number", |text| usize::from_str(text).ok())?.filter(|count| *count > 0))
}

pub fn home() -> Result<PathBuf, SettingError> {
    let chosen = std::env::var_os("KEEL_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(std::env::home_dir()?.join(".keel"))).ok_or(SettingError::NoHome)
}

/// Devices are driven in a child process, so that a driver's crash is survived.
pub fn device_options(list: Option<String>) -> Result<DeviceOptions, SettingError> {
    let mut options = DeviceOptions::default();
    options.list = list;
    options.worker =
        Some(WorkerCommand::new(std::env::current_exe().map_err(SettingError::NoProgram)?, ["worker"]));
    Ok(options)
}

pub fn load_options(list: Option<String>, context: Option<usize>) -> Result<LoadOptions, SettingError> {
    let mut options = LoadOptions::default();
    options.device = device_options(list)?;
    options.context = context.or(count("CONTEXT_LENGTH")?);
    options.parallel = count("NUM_PARALLEL")?;
    Ok(options)
}

pub fn most_loaded_models() -> Result<usize, SettingError> {
    Ok(count("MAX_LOADED_MODELS")?.unwrap_or(3))
}

pub fn keep_alive() -> Result<KeepAlive, SettingError> {
    let parse =
        |text: &str| text.parse().ok().map(KeepAlive::from_seconds).or_else(|| KeepAlive::parse(text));
    Ok(setting("KEEP_ALIVE", "seconds, or a duration such as 5m", parse)?.unwrap_or_default())
}

pub fn listen_address() -> Result<(String, u16), SettingError> {
    let address = setting("HOST", "an address such as 127.0.0.1:11434", parse_address)?;
    Ok(address.unwrap_or((DEFAULT_HOST.into(), DEFAULT_PORT)))
}

/// `[scheme://]host[:port][/path]`
fn parse_address(text: &str) -> Option<(String, u16)> {
    let (default_port, rest) = match text.split_once("://") {
        None => (DEFAULT_PORT, text),
        Some(("http", rest)) => (80, rest),
        Some(("https", rest)) => (443, rest),
        Some(_) => return None,
    };
    let authority = rest.split('/').next()?;
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, port.parse().ok()?),
        _ => (authority, default_port),
    };
    let host = host.trim_matches(['[', ']']);
    Some((if host.is_empty() { "0.0.0.0" } else { host }.into(), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_ollama_reads_them() {
        let cases = [
            ("0.0.0.0", "0.0.0.0", 11434),
            ("localhost:8080", "localhost", 8080),
            (":1234", "0.0.0.0", 1234),
            ("http://localhost", "localhost", 80),
            ("https://localhost:9/ollama", "localhost", 9),
            ("[::1]:7", "::1", 7),
            ("[::1]", "::1", 11434),
            ("::1", "::1", 11434),
        ];
        for (text, host, port) in cases {
            assert_eq!(parse_address(text), Some((host.into(), port)), "{text}");
        }
        assert_eq!(["host:99999", "host:http", "ftp://host"].map(parse_address), [None, None, None]);
    }
}
