//! How each agent is pointed at a server: in whichever way outranks the user's own settings, and changes no file.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueEnum;
use serde_json::{Value, json};

/// An answer gets at most a quarter of the context, and no more than agents ask of their usual models.
const MAX_ANSWER_TOKENS: u64 = 32_000;
/// Some agents do not count a heartbeat, and a long prompt can take a CPU this long.
const PATIENCE_MS: &str = "3600000";

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Agent {
    /// Claude Code
    #[value(alias = "claude-code")]
    Claude,
    /// OpenAI's Codex
    Codex,
    /// opencode
    Opencode,
    /// Qwen Code
    #[value(alias = "qwen-code")]
    Qwen,
}

pub(super) struct Endpoint {
    pub url: String,
    /// It goes only into the environment, which other users cannot read.
    pub key: String,
    pub model: String,
    pub context: u64,
}

impl Agent {
    /// Its program, and the npm package that has that.
    pub(super) fn names(self) -> [&'static str; 2] {
        match self {
            Self::Claude => ["claude", "@anthropic-ai/claude-code"],
            Self::Codex => ["codex", "@openai/codex"],
            Self::Opencode => ["opencode", "opencode-ai"],
            Self::Qwen => ["qwen", "@qwen-code/qwen-code"],
        }
    }

    /// `scratch` is a folder that lasts as long as the agent runs.
    pub(super) fn configure(
        self,
        command: &mut Command,
        endpoint: &Endpoint,
        scratch: &Path,
    ) -> io::Result<()> {
        match self {
            Self::Claude => claude(command, endpoint),
            Self::Codex => codex(command, endpoint),
            Self::Opencode => opencode(command, endpoint)?,
            Self::Qwen => qwen(command, endpoint, scratch)?,
        }
        Ok(())
    }
}

impl Endpoint {
    fn answer_tokens(&self) -> u64 {
        MAX_ANSWER_TOKENS.min(self.context / 4)
    }
}

fn claude(command: &mut Command, endpoint: &Endpoint) {
    let tiers = ["FABLE", "OPUS", "SONNET", "HAIKU"].map(|tier| format!("ANTHROPIC_DEFAULT_{tier}_MODEL"));
    for name in tiers.iter().map(String::as_str).chain(["ANTHROPIC_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"]) {
        command.env(name, &endpoint.model);
    }
    // Each of the other such switches chooses a cloud, and new ones keep coming.
    for (name, _) in std::env::vars_os() {
        let switch = name.to_str().and_then(|name| name.strip_prefix("CLAUDE_CODE_USE_"));
        if switch.is_some_and(|switch| !["POWERSHELL_TOOL", "NATIVE_FILE_SEARCH"].contains(&switch)) {
            command.env_remove(name);
        }
    }
    command.env_remove("ANTHROPIC_API_KEY").envs([
        ("ANTHROPIC_BASE_URL", endpoint.url.as_str()),
        ("ANTHROPIC_AUTH_TOKEN", &endpoint.key),
        // Otherwise a provider in the user's settings would win.
        ("CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST", "1"),
        ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", &endpoint.context.to_string()),
        ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", &endpoint.answer_tokens().to_string()),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        // Tools stand at the top of a prompt, so each one that is found later would cost the whole cache.
        ("ENABLE_TOOL_SEARCH", "false"),
        ("API_TIMEOUT_MS", PATIENCE_MS),
        ("CLAUDE_STREAM_IDLE_TIMEOUT_MS", PATIENCE_MS),
    ]);
}

fn codex(command: &mut Command, Endpoint { url, key, model, context }: &Endpoint) {
    // JSON's strings and numbers are TOML's too.
    let settings = [
        ("model", json!(model)),
        ("model_provider", json!("keel")),
        ("model_providers.keel.name", json!("Keel")),
        ("model_providers.keel.base_url", json!(format!("{url}/v1"))),
        ("model_providers.keel.env_key", json!("KEEL_API_KEY")),
        ("model_context_window", json!(context)),
        ("web_search", json!("disabled")),
    ];
    command
        .env("KEEL_API_KEY", key)
        .args(settings.iter().flat_map(|(name, value)| ["-c".into(), format!("{name}={value}")]));
}

fn opencode(command: &mut Command, endpoint: &Endpoint) -> io::Result<()> {
    const SETTINGS: &str = "OPENCODE_CONFIG_CONTENT";
    let Endpoint { url, key, model, context } = endpoint;
    let provider = json!({
        "npm": "@ai-sdk/openai-compatible", "name": "Keel",
        "options": { "baseURL": format!("{url}/v1"), "apiKey": "{env:KEEL_API_KEY}" },
        "models": { model: { "limit": { "context": context, "output": endpoint.answer_tokens() } } },
    });
    let model = format!("keel/{model}");
    let agents = ["build", "plan", "general", "explore", "title", "summary", "compaction"];
    let agents: Value = agents.into_iter().map(|name| (name, json!({ "model": model }))).collect();
    // With no other provider, no agent or command of the user's sends the work elsewhere.
    let settings = json!({
        "model": model, "small_model": model, "agent": agents, "provider": { "keel": provider }, "enabled_providers": ["keel"],
    });
    command
        .env("KEEL_API_KEY", key)
        .env(SETTINGS, laid_over(std::env::var(SETTINGS).ok(), SETTINGS, settings)?);
    Ok(())
}

/// Only the system's settings outrank the user's, so the agent gets a copy of those with Keel's on top.
fn qwen(command: &mut Command, endpoint: &Endpoint, scratch: &Path) -> io::Result<()> {
    const SETTINGS: &str = "QWEN_CODE_SYSTEM_SETTINGS_PATH";
    const DEFAULTS: &str = "QWEN_CODE_SYSTEM_DEFAULTS_PATH";
    let Endpoint { url, key, model, context } = endpoint;
    let url = format!("{url}/v1");
    let entry = json!({ "id": model, "baseUrl": url, "envKey": "KEEL_API_KEY", "generationConfig": { "contextWindowSize": context } });
    let settings = json!({
        "modelProviders": { "openai": [entry], "anthropic": [], "gemini": [], "vertex-ai": [] },
        // Each of these is then the main model.
        "fastModel": "", "advisorModel": "", "compactionModel": "", "visionModel": "", "modelFallbacks": "",
        "agents": { "builtin": { "exploreModel": "inherit" } },
    });
    let usual = match std::env::consts::OS {
        "macos" => "/Library/Application Support/QwenCode/settings.json",
        "windows" => r"C:\ProgramData\qwen-code\settings.json",
        _ => "/etc/qwen-code/settings.json",
    };
    let system = PathBuf::from(std::env::var_os(SETTINGS).unwrap_or(usual.into()));
    let own = system.try_exists()?.then(|| std::fs::read_to_string(&system)).transpose()?;
    let copy = scratch.join("settings.json");
    std::fs::write(&copy, laid_over(own, &system.to_string_lossy(), settings)?)?;
    command.env(
        DEFAULTS,
        std::env::var_os(DEFAULTS).unwrap_or(system.with_file_name("system-defaults.json").into()),
    );
    command.args(["--auth-type", "openai", "--openai-base-url", &url, "--model", model]);
    command.env(SETTINGS, copy).envs([
        ("KEEL_API_KEY", key.as_str()),
        ("OPENAI_API_KEY", key),
        ("QWEN_CODE_MAX_OUTPUT_TOKENS", &endpoint.answer_tokens().to_string()),
        ("QWEN_CODE_API_TIMEOUT_MS", PATIENCE_MS),
    ]);
    Ok(())
}

/// The JSON of `settings`, with all else that `earlier` has, which comes from `place`.
fn laid_over(earlier: Option<String>, place: &str, settings: Value) -> io::Result<String> {
    let earlier =
        serde_json::from_str(earlier.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or("{}"));
    let mut all =
        earlier.map_err(|cause| io::Error::other(format!("{place} is not plain JSON: {cause}; mend it")))?;
    merge(&mut all, settings);
    Ok(all.to_string())
}

fn merge(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            over.into_iter().for_each(|(name, value)| merge(under.entry(name).or_insert(Value::Null), value));
        }
        (under, over) => *under = over,
    }
}
