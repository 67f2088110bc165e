//! Settings that come from the environment. Keel's own name for each comes before Ollama's.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use keel_engine::{DeviceOptions, KvCache, LoadOptions, WorkerCommand};

use crate::environment::{either, variable};
use crate::pool::KeepAlive;
use crate::store::Store;

const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_PORT: u16 = 11434;
/// The three quarters of this that one request may have hold the largest body that is allowed.
const DEFAULT_REQUEST_MEMORY: usize = 384 << 20;
const MIN_REQUEST_MEMORY: usize = 16_000_000;
const DEFAULT_RESPONSE_MEMORY: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("{name} is {value:?}, and must be {expected}")]
    Invalid { name: String, value: String, expected: &'static str },
    #[error("KEEL_API_KEY is empty; give it a secret, or unset it to serve without a key")]
    EmptyKey,
    #[error(
        "there is no API key; set KEEL_API_KEY, or KEEL_REQUIRE_API_KEY=0 to serve whoever can reach the port"
    )]
    NoKey,
    #[error("there is no home folder to keep models in; set KEEL_HOME")]
    NoHome,
    #[error("cannot find Keel's own program, which it needs to start a worker: {0}")]
    NoProgram(std::io::Error),
}

fn setting<T>(
    suffix: &str,
    expected: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, SettingError> {
    let Some((name, value)) = either(suffix) else { return Ok(None) };
    let parsed = parse(&value);
    // What comes before an `@` may be a password.
    let value = value.rsplit_once('@').map_or(value.clone(), |(_, rest)| format!("…@{rest}"));
    parsed.map(Some).ok_or(SettingError::Invalid { name, value, expected })
}

/// Zero asks for the default, as it does in Ollama.
fn count(suffix: &str) -> Result<Option<usize>, SettingError> {
    Ok(setting(suffix, "a whole number", |text| usize::from_str(text).ok())?.filter(|count| *count > 0))
}

pub fn home() -> Result<PathBuf, SettingError> {
    keel_engine::tools::home().ok_or(SettingError::NoHome)
}

pub fn store() -> Result<Store, SettingError> {
    // Linux's packages keep the store in the service's own home.
    let usual = [std::env::home_dir(), Some("/usr/share/ollama".into())].into_iter().flatten();
    let mut usual = usual.map(|home| home.join(".ollama").join("models"));
    let ollamas = variable("OLLAMA_MODELS")
        .map(PathBuf::from)
        .or_else(|| usual.find(|root| !matches!(root.join("manifests").try_exists(), Ok(false))));
    Ok(Store::new(&home()?, ollamas))
}

pub fn origins() -> Vec<String> {
    let parse = |text: &str| Some(text.split(',').map(|origin| origin.trim().to_lowercase()).collect());
    setting("ORIGINS", "", parse).ok().flatten().unwrap_or_default()
}

pub fn api_key() -> Option<String> {
    variable("KEEL_API_KEY")
}

/// Who may use a server, and change its store.
#[derive(Default)]
pub struct Access {
    pub keys: Vec<String>,
    pub allows_remote_changes: bool,
}

/// `keys` are those of the command line, beside which the variable's holds too.
pub fn access(mut keys: Vec<String>) -> Result<Access, SettingError> {
    keys.extend(api_key());
    match (keys.is_empty(), switch("KEEL_REQUIRE_API_KEY")?) {
        // The key is empty when a shell or a secret store had nothing to put there.
        (true, _) if std::env::var_os("KEEL_API_KEY").is_some() => Err(SettingError::EmptyKey),
        (true, true) => Err(SettingError::NoKey),
        _ => Ok(Access { keys, allows_remote_changes: switch("KEEL_ALLOW_REMOTE_CHANGES")? }),
    }
}

/// Unlike Ollama's flags, it is not turned on by a word such as `no`.
fn switch(name: &str) -> Result<bool, SettingError> {
    match variable(name).unwrap_or_default().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        value => Err(SettingError::Invalid { name: name.into(), value: value.into(), expected: "1 or 0" }),
    }
}

/// How many requests may be running or waiting to.
pub fn max_requests(options: &LoadOptions) -> Result<usize, SettingError> {
    Ok(count("MAX_QUEUE")?.unwrap_or(512).saturating_add(keel_engine::tools::max_running(options)))
}

pub fn drain_timeout() -> Result<Duration, SettingError> {
    Ok(duration("DRAIN_TIMEOUT")?.map_or(Duration::from_secs(120), |time| time.0))
}

/// How long a client has to send a request's headers, and then its JSON body.
pub fn client_timeout() -> Result<Duration, SettingError> {
    let given = duration("CLIENT_TIMEOUT")?.map(|time| time.0).filter(|time| !time.is_zero());
    Ok(given.unwrap_or(Duration::from_secs(120)))
}

/// How long a stream may be silent.
pub fn heartbeat() -> Result<Duration, SettingError> {
    let given = duration("HEARTBEAT")?.map(|time| time.0).filter(|time| !time.is_zero());
    Ok(given.unwrap_or(Duration::from_secs(15)))
}

/// The bytes that stored responses may hold.
pub fn response_memory() -> Result<usize, SettingError> {
    let parse = |text: &str| usize::try_from(text.parse::<ByteSize>().ok()?.as_u64()).ok();
    Ok(setting("RESPONSE_MEMORY", "a size, such as 256M, or 0", parse)?.unwrap_or(DEFAULT_RESPONSE_MEMORY))
}

/// The bytes that all requests together may hold.
pub fn request_memory() -> Result<usize, SettingError> {
    let parse = |text: &str| {
        let bytes = usize::try_from(text.parse::<ByteSize>().ok()?.as_u64()).ok()?;
        (bytes >= MIN_REQUEST_MEMORY).then_some(bytes)
    };
    Ok(setting("REQUEST_MEMORY", "a size of 16M or more, such as 1G", parse)?
        .unwrap_or(DEFAULT_REQUEST_MEMORY))
}

pub fn pull_rate() -> Result<Option<NonZeroU64>, SettingError> {
    setting("PULL_RATE", "bytes a second, such as 500K or 20M", parse_rate)
}

pub fn parse_rate(text: &str) -> Option<NonZeroU64> {
    let size: ByteSize = text.to_ascii_lowercase().trim_end_matches("/s").trim().parse().ok()?;
    NonZeroU64::new(size.as_u64())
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
    options.max_image_tokens = count("MAX_IMAGE_TOKENS")?;
    options.kv_cache = setting("KV_CACHE_TYPE", "f16 or q8_0", parse_cache)?.unwrap_or_default();
    Ok(options)
}

fn parse_cache(text: &str) -> Option<KvCache> {
    if text.eq_ignore_ascii_case("q4_0") {
        log::warn!("Keel has no q4_0 KV cache, and uses q8_0");
        return Some(KvCache::Q8_0);
    }
    text.parse().ok()
}

pub fn max_loaded_models() -> Result<usize, SettingError> {
    Ok(count("MAX_LOADED_MODELS")?.unwrap_or(3))
}

fn duration(suffix: &str) -> Result<Option<KeepAlive>, SettingError> {
    let parse =
        |text: &str| text.parse().ok().map(KeepAlive::from_seconds).or_else(|| KeepAlive::parse(text));
    setting(suffix, "seconds, or a duration such as 5m", parse)
}

pub fn keep_alive() -> Result<Option<KeepAlive>, SettingError> {
    duration("KEEP_ALIVE")
}

/// Where a client finds the server. None for port 0, which only asks for any free port.
pub fn server_url() -> Result<Option<String>, SettingError> {
    let (host, port) = listen_address()?;
    let text = setting("HOST", "", |text| Some(text.to_string()))?.unwrap_or_default();
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", &text));
    let host = match host.as_str() {
        "0.0.0.0" => DEFAULT_HOST.into(),
        "::" => "[::1]".into(),
        _ if host.contains(':') => format!("[{host}]"),
        _ => host,
    };
    let path = rest.find('/').map_or("", |at| rest[at..].trim_end_matches('/'));
    Ok((port != 0).then(|| format!("{scheme}://{host}:{port}{path}")))
}

/// Where the doctor gives each failure a folder, unless it is told otherwise.
pub fn reproductions() -> Option<PathBuf> {
    Some(keel_engine::tools::home()?.join("reproductions"))
}

pub fn listen_address() -> Result<(String, u16), SettingError> {
    let address =
        setting("HOST", "an address such as 127.0.0.1:11434", |text| parse_address(text, DEFAULT_PORT))?;
    Ok(address.unwrap_or((DEFAULT_HOST.into(), DEFAULT_PORT)))
}

/// For a server that does not stand in for Ollama, and so is not opened to the network by `OLLAMA_HOST`.
pub fn own_address(port: u16) -> Result<(String, u16), SettingError> {
    let given = variable("KEEL_HOST")
        .map(|_| setting("HOST", "an address such as 127.0.0.1:8080", |text| parse_address(text, port)));
    Ok(given.transpose()?.flatten().unwrap_or((DEFAULT_HOST.into(), port)))
}

/// `[scheme://]host[:port][/path]`
fn parse_address(text: &str, usual_port: u16) -> Option<(String, u16)> {
    let (default_port, rest) = match text.split_once("://") {
        None => (usual_port, text),
        Some(("http", rest)) => (80, rest),
        Some(("https", rest)) => (443, rest),
        Some(_) => return None,
    };
    let authority = rest.split('/').next().filter(|_| !rest.contains('@'))?;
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
    fn rates_are_in_decimal_units() {
        let rates = ["300", "2K", "1.5 mb/s", "1G", "0", "fast"].map(|text| parse_rate(text).map(u64::from));
        assert_eq!(rates, [Some(300), Some(2000), Some(1_500_000), Some(1_000_000_000), None, None]);
    }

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
            assert_eq!(parse_address(text, DEFAULT_PORT), Some((host.into(), port)), "{text}");
        }
        assert_eq!(
            ["host:99999", "host:http", "ftp://host"].map(|text| parse_address(text, 1)),
            [None, None, None]
        );
    }
}
