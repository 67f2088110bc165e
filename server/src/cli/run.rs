//! `keel run`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use axum::http::StatusCode;
use clap::Args;
use keel_engine::Source;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use super::manage::{Pull, text};
use super::terminal::Wrapped;
use super::{Failure, Placement, chat, resolve, terminal};
use crate::catalog;
use crate::pool::KeepAlive;
use crate::store::Entry;

#[derive(Args)]
pub(super) struct Run {
    /// A GGUF file, a safetensors folder, or a model's name, which is pulled if it is not stored
    model: PathBuf,
    /// What to ask. Piped input goes before it
    prompt: Vec<String>,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    supplied: resolve::Supplied,
    /// A LoRA adapter to apply: a GGUF file, or a folder as PEFT saves it. Several add up
    #[arg(long, value_name = "PATH")]
    adapter: Vec<PathBuf>,
    /// Instructions for the model
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// How freely tokens are drawn; 0 always takes the likeliest [default: the model's, else 0.8]
    #[arg(long, allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// The most tokens to generate [default: until the model stops]
    #[arg(long, value_name = "TOKENS")]
    max_tokens: Option<std::num::NonZeroUsize>,
    /// Makes the answer repeatable
    #[arg(long)]
    seed: Option<u64>,
    /// json, or the text of a JSON Schema, to constrain the answer to
    #[arg(long)]
    format: Option<String>,
    /// How long a running server keeps the model loaded, such as 10m
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    keepalive: Option<String>,
    /// Whether the model thinks first: true, false, low, medium or high
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    think: Option<String>,
    /// Do not print the thinking
    #[arg(long)]
    hidethinking: bool,
    /// Do not break lines between words at a terminal's edge
    #[arg(long)]
    nowordwrap: bool,
    /// Reach the registry over plain HTTP
    #[arg(long)]
    insecure: bool,
    /// Whether an input that is too long is cut [default: it is refused, though a chat drops its oldest turns]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    truncate: Option<bool>,
    /// Cut an embedding to this many numbers
    #[arg(long, value_name = "COUNT")]
    dimensions: Option<usize>,
    /// Report the device, token counts and speeds on standard error
    #[arg(long)]
    verbose: bool,
}

/// A model, and the settings that it is asked with.
pub(super) struct Session {
    pub client: Client,
    /// What each request starts from.
    pub fields: Value,
    pub system: Option<String>,
    pub verbose: bool,
    pub wraps: bool,
    hides_thinking: bool,
    insecure: bool,
}

impl Run {
    pub(super) fn run(self) -> Result<(), Failure> {
        if let Some(temperature) =
            self.temperature.filter(|temperature| !(0.0..f64::INFINITY).contains(temperature))
        {
            return Err(Failure::Other(format!("temperature is {temperature}, and must be 0 or more")));
        }
        let prompt = self.whole_prompt()?;
        let (client, model) = self.client()?;
        let or_text = |text: &String| serde_json::from_str(text).unwrap_or(json!(text));
        let fields = json!({
            "model": model,
            "keep_alive": if client.is_inside() { Some(json!(-1)) } else { self.keepalive.as_ref().map(or_text) },
            "format": self.format.as_ref().map(or_text),
            "think": self.think.as_ref().map(or_text),
            "truncate": self.truncate,
            "options": {
                "temperature": self.temperature, "seed": self.seed, "num_predict": self.max_tokens, "num_ctx": self.placement.context,
            },
        });
        let Self { system, verbose, hidethinking: hides_thinking, insecure, .. } = self;
        let session =
            Session { client, fields, system, verbose, wraps: !self.nowordwrap, hides_thinking, insecure };
        session.load()?;
        let Some(prompt) = prompt else { return chat::chat(session) };
        if prompt.is_empty() {
            return Ok(());
        }
        match session.answer("/api/generate", json!({ "prompt": prompt, "system": session.system })) {
            Err(Failure::Refused { status: StatusCode::BAD_REQUEST, .. }) if session.embeds() => {
                let more = json!({ "input": prompt, "dimensions": self.dimensions });
                let reply = session.client.post("/api/embed", &session.with(more))?;
                if let Some(dropped) = reply["truncated_tokens"].as_u64() {
                    log::warn!("the last {dropped} tokens were left out, because the context is full");
                }
                terminal::print(&format!("{}\n", reply["embeddings"][0]))
            }
            answered => answered?.1.map_or(Ok(()), Err),
        }
    }

    /// A running server takes neither paths nor a choice of device.
    fn client(&self) -> Result<(Client, String), Failure> {
        let inside = |given| Client::inside(given, self.placement.load_options()?);
        let entry = match resolve::name(&self.model) {
            Some(_) if self.supplied.tokenizer.is_some() || !self.adapter.is_empty() => {
                resolve::stored(&self.model)?
            }
            Some(name) => {
                let running = if self.placement.device.is_none() { Client::running()? } else { None };
                return Ok((running.map_or_else(|| inside(Vec::new()), Ok)?, name.to_string()));
            }
            None => None,
        };
        let entry = entry.unwrap_or_else(|| catalog::entry(&self.model));
        let name = entry.name.to_string();
        let source = self.adapter.iter().fold(self.supplied.apply(entry.source), Source::with_adapter);
        Ok((inside(vec![Entry { source, ..entry }])?, name))
    }

    /// None if the user is at a terminal and gave no prompt. An empty argument asks only to load the model.
    fn whole_prompt(&self) -> Result<Option<String>, Failure> {
        let typed = self.prompt.join(" ");
        if io::stdin().is_terminal() {
            return Ok(Some(typed).filter(|_| !self.prompt.is_empty()));
        }
        let piped = encoding_rs::UTF_8.decode(&terminal::read_input()?).0.replace("\r\n", "\n");
        let parts: Vec<&str> =
            [piped.trim_end(), &typed].into_iter().filter(|part| !part.is_empty()).collect();
        if parts.is_empty() && self.prompt.is_empty() {
            return Err(Failure::Other(
                "the prompt is empty; give one as an argument or on standard input".into(),
            ));
        }
        Ok(Some(parts.join("\n\n")))
    }
}

impl Session {
    pub(super) fn model(&self) -> String {
        text(&self.fields["model"])
    }

    fn embeds(&self) -> bool {
        let card = self.client.post("/api/show", &json!({ "model": self.model() }));
        card.is_ok_and(|card| card["capabilities"][0] == "embedding")
    }

    /// Pulls the model if need be.
    pub(super) fn load(&self) -> Result<(), Failure> {
        // With no prompt, a time of zero would ask to unload it.
        let keep_alive =
            KeepAlive::deserialize(&self.fields["keep_alive"]).ok().filter(|time| !time.0.is_zero());
        let keep_alive = keep_alive.map(|time| time.0.as_secs_f64());
        let fields =
            json!({ "model": self.model(), "options": self.fields["options"], "keep_alive": keep_alive });
        let started = std::time::Instant::now();
        match self.client.post("/api/generate", &fields) {
            Err(Failure::Refused { status: StatusCode::NOT_FOUND, .. }) => {
                Pull { model: self.model(), insecure: self.insecure, limit_rate: None }.run(&self.client)?;
                self.client.post("/api/generate", &fields)?
            }
            loaded => loaded?,
        };
        if self.verbose {
            let loaded = self.client.get("/api/ps")?;
            let is_this = |loaded: &&Value| text(&loaded["name"]).eq_ignore_ascii_case(&self.model());
            let device = &loaded["models"]
                .as_array()
                .into_iter()
                .flatten()
                .find(is_this)
                .unwrap_or(&Value::Null)["device"];
            let kernels: Vec<_> = device["kernels"].as_array().into_iter().flatten().map(text).collect();
            log::info!("device: {}", text(&device["name"]));
            log::info!("kernels: {}", if kernels.is_empty() { "none".into() } else { kernels.join(", ") });
            log::info!("load: {:.2?}", started.elapsed());
        }
        Ok(())
    }

    fn with(&self, more: Value) -> Value {
        [&self.fields, &more]
            .into_iter()
            .flat_map(|fields| fields.as_object().cloned().unwrap_or_default())
            .collect()
    }

    /// Prints the answer as it comes, until it ends or is interrupted, and gives its text, and how it fell short.
    pub(super) fn answer(&self, route: &str, more: Value) -> Result<(String, Option<Failure>), Failure> {
        let (mut output, mut answer, mut is_thinking) = (Wrapped::new(self.wraps), String::new(), false);
        let ending = self.client.stream(route, &self.with(more), |line| {
            let said = line.get("message").unwrap_or(line);
            let (thinking, more) =
                (text(&said["thinking"]), text(said.get("content").unwrap_or(&said["response"])));
            if !thinking.is_empty() && !self.hides_thinking {
                output.write(if std::mem::replace(&mut is_thinking, true) { "" } else { "Thinking...\n" })?;
                output.write(&thinking)?;
            }
            if !more.is_empty() && std::mem::take(&mut is_thinking) {
                output.write("\n...done thinking.\n\n")?;
            }
            answer += &more;
            output.write(&more)
        });
        if ending.is_ok() || is_thinking || !answer.is_empty() {
            output.write("\n")?;
        }
        Ok((answer, ending?.inspect(|last| self.report(last)).and_then(|last| self.shortfall(&last))))
    }

    /// Plain text that ends where the user asked is as wanted, but JSON is of no use until it is whole.
    fn shortfall(&self, last: &Value) -> Option<Failure> {
        let is_as_asked =
            self.fields["options"]["num_predict"] == last["eval_count"] && self.fields["format"].is_null();
        (last["done_reason"] == "length" && !is_as_asked)
            .then(|| Failure::Other("the answer was cut short; raise --context or --max-tokens".into()))
    }

    fn report(&self, last: &Value) {
        let figure = |name: &str| last[name].as_f64().unwrap_or_default();
        let (prompt, answer, dropped) =
            (figure("prompt_eval_count"), figure("eval_count"), figure("truncated_tokens"));
        if dropped > 0.0 {
            log::warn!(
                "the {dropped} oldest tokens were left out, because the context is full; raise --context"
            );
        }
        if self.verbose {
            log::info!(
                "prompt: {prompt} tokens, {:.1} tokens/s",
                prompt * 1e9 / figure("prompt_eval_duration")
            );
            // The first token comes out of the prompt's last step.
            log::info!(
                "answer: {answer} tokens, {:.1} tokens/s",
                (answer - 1.0) * 1e9 / figure("eval_duration")
            );
        }
    }
}
