//! How each agent is pointed at a server: by its arguments and its environment, which outrank its own settings.

use std::io;
use std::path::Path;
use std::process::Command;

use clap::ValueEnum;
use serde_json::json;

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
            Self::Opencode => opencode(command, endpoint),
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
    for cloud in ["BEDROCK", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "GATEWAY"] {
        command.env_remove(format!("CLAUDE_CODE_USE_{cloud}"));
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

fn opencode(command: &mut Command, endpoint: &Endpoint) {
    let Endpoint { url, key, model, context } = endpoint;
    let provider = json!({
        "npm": "@ai-sdk/openai-compatible", "name": "Keel",
        "options": { "baseURL": format!("{url}/v1"), "apiKey": "{env:KEEL_API_KEY}" },
        "models": { model: { "limit": { "context": context, "output": endpoint.answer_tokens() } } },
    });
    let model = format!("keel/{model}");
    // With no other provider, no agent or command of the user's sends the work elsewhere.
    let settings = json!({ "model": model, "small_model": model, "provider": { "keel": provider }, "enabled_providers": ["keel"] });
    command.env("KEEL_API_KEY", key).env("OPENCODE_CONFIG_CONTENT", settings.to_string());
}

fn qwen(command: &mut Command, endpoint: &Endpoint, scratch: &Path) -> io::Result<()> {
    let Endpoint { url, key, model, context } = endpoint;
    let url = format!("{url}/v1");
    let defaults = scratch.join("defaults.json");
    std::fs::write(
        &defaults,
        json!({ "model": { "generationConfig": { "contextWindowSize": context } } }).to_string(),
    )?;
    command.args(["--auth-type", "openai", "--openai-base-url", &url, "--model", model]);
    command.env("QWEN_CODE_SYSTEM_DEFAULTS_PATH", defaults).envs([
        ("OPENAI_API_KEY", key.as_str()),
        ("OPENAI_BASE_URL", &url),
        ("OPENAI_MODEL", model),
        ("QWEN_CODE_MAX_OUTPUT_TOKENS", &endpoint.answer_tokens().to_string()),
        ("QWEN_CODE_API_TIMEOUT_MS", PATIENCE_MS),
    ]);
    Ok(())
}
