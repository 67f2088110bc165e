//! `keel pull`, `list`, `ps`, `stop`, `cp` and `rm`.

use std::num::NonZeroU64;

use axum::http::Method;
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::bars::Bars;
use super::client::Client;
use super::{Failure, terminal};
use crate::settings;

#[derive(Args)]
pub(super) struct Pull {
    /// A name in Ollama's registry, HOST/NAMESPACE/MODEL, or hf.co/OWNER/REPO[:QUANT]
    pub model: String,
    /// Reach the registry over plain HTTP
    #[arg(long)]
    pub insecure: bool,
    /// The most bytes a second, such as 500K or 20M [default: KEEL_PULL_RATE, else no limit]
    #[arg(long, value_name = "RATE", value_parser = |text: &str| settings::parse_rate(text).ok_or("expected a rate such as 20M"))]
    pub limit_rate: Option<NonZeroU64>,
}

impl Pull {
    pub(super) fn run(&self, client: &Client) -> Result<(), Failure> {
        let fields = json!({ "model": self.model, "insecure": self.insecure, "rate_limit": self.limit_rate });
        Bars::default().follow(client, "/api/pull", &fields)
    }
}

pub(super) fn list(prefix: &str) -> Result<(), Failure> {
    let mut models = models(&Client::connect()?, "/api/tags")?;
    models.retain(|model| text(&model["name"]).to_lowercase().starts_with(&prefix.to_lowercase()));
    let rows = models.iter().map(|model| [identity(model), vec![relative(&model["modified_at"])]].concat());
    terminal::print(&terminal::table("", [cells("NAME ID SIZE MODIFIED")].into_iter().chain(rows)))
}

pub(super) fn running() -> Result<(), Failure> {
    let models = Client::running()?.map(|client| models(&client, "/api/ps")).transpose()?.unwrap_or_default();
    let rows = models.iter().map(|model| {
        let [on_gpu, all] = ["size_vram", "size"].map(|field| model[field].as_f64().unwrap_or_default());
        let mut processor: String = match (100.0 * on_gpu / all).round() as u32 {
            0 => "100% CPU".into(),
            100.. => "100% GPU".into(),
            share => format!("{}%/{share}% CPU/GPU", 100 - share),
        };
        let mut parts = model["device"]["placement"].as_array().into_iter().flatten();
        if parts.any(|part| part["expert_layers"].as_u64() > Some(0)) {
            processor += ", experts on CPU";
        }
        [identity(model), vec![processor, text(&model["context_length"]), relative(&model["expires_at"])]]
            .concat()
    });
    terminal::print(&terminal::table(
        "",
        [cells("NAME ID SIZE PROCESSOR CONTEXT UNTIL")].into_iter().chain(rows),
    ))
}

pub(super) fn stop(model: &str) -> Result<(), Failure> {
    Client::connect()?.post("/api/generate", &json!({ "model": model, "keep_alive": 0 })).map(drop)
}

pub(super) fn copy(source: &str, destination: &str) -> Result<(), Failure> {
    let reply =
        Client::connect()?.post("/api/copy", &json!({ "source": source, "destination": destination }))?;
    reply["status"].as_str().inspect(|kept| log::info!("{kept}"));
    terminal::print(&format!("copied '{source}' to '{destination}'\n"))
}

pub(super) fn remove(models: &[String]) -> Result<(), Failure> {
    let client = Client::connect()?;
    models.iter().try_for_each(|model| {
        client.send(Method::DELETE, "/api/delete", json!({ "model": model }).to_string().into())?;
        terminal::print(&format!("deleted '{model}'\n"))
    })
}

fn models(client: &Client, route: &str) -> Result<Vec<Value>, Failure> {
    Ok(client.get(route)?["models"].as_array().cloned().unwrap_or_default())
}

fn cells(names: &str) -> Vec<String> {
    names.split(' ').map(String::from).collect()
}

/// A string without its quotes, and nothing for null.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        _ => value.to_string(),
    }
}

fn identity(model: &Value) -> Vec<String> {
    let bytes = model["size"].as_f64().unwrap_or_default();
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "KB")];
    let (unit, name) = units.into_iter().find(|(unit, _)| bytes >= *unit).unwrap_or((1.0, "B"));
    let size = if bytes / unit < 10.0 {
        format!("{:.1} {name}", bytes / unit)
    } else {
        format!("{} {name}", (bytes / unit).trunc())
    };
    vec![text(&model["name"]), text(&model["digest"]).chars().take(12).collect(), size]
}

fn relative(time: &Value) -> String {
    const DAY: u64 = 24 * 60 * 60;
    let seconds =
        text(time).parse::<Timestamp>().unwrap_or_default().as_second() - Timestamp::now().as_second();
    let units = [
        (365 * DAY, "year"),
        (30 * DAY, "month"),
        (7 * DAY, "week"),
        (DAY, "day"),
        (3600, "hour"),
        (60, "minute"),
    ];
    let (unit, name) =
        units.into_iter().find(|(unit, _)| seconds.unsigned_abs() >= *unit).unwrap_or((1, "second"));
    let count = seconds.unsigned_abs() / unit;
    match (name, seconds > 0) {
        ("year", true) if count > 20 => "Forever".into(),
        (_, is_ahead) => format!(
            "{count} {name}{} {}",
            if count == 1 { "" } else { "s" },
            if is_ahead { "from now" } else { "ago" }
        ),
    }
}
