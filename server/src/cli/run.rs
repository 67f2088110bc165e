//! `keel run`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use axum::http::StatusCode;
use clap::Args;
use keel_engine::Source;
use serde_json::{Value, json};

use super::client::Client;
use super::session::Session;
use super::{Failure, Placement, chat, pictures, resolve, terminal};
use crate::catalog;
use crate::store::Entry;

#[derive(Args)]
pub(super) struct Run {
    /// A GGUF file, a safetensors folder, or a model's name, which is pulled if it is not stored
    model: PathBuf,
    /// What to ask. Piped input goes before it, and a model that sees is shown the images whose paths it has
    prompt: Vec<String>,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    supplied: resolve::Supplied,
    /// A LoRA adapter to apply: a GGUF file, or a folder as PEFT saves it. Several add up
    #[arg(long, value_name = "PATH")]
    adapter: Vec<PathBuf>,
    /// The model's image encoder, as llama.cpp's mmproj file
    #[arg(long, value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// A smaller model of the same family, to draft its tokens: a file, a folder or a name
    #[arg(long, value_name = "MODEL")]
    draft: Option<PathBuf>,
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
    #[arg(long, value_parser = parse_format)]
    format: Option<Value>,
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
            "format": self.format,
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
        let Some([piped, typed]) = prompt else { return chat::chat(session) };
        // Piped text is someone else's as often as not, so no file that it names is read.
        let (typed, images) = pictures::take(&typed, &session)?;
        let parts: Vec<&str> =
            [&piped, &typed].into_iter().map(String::as_str).filter(|part| !part.is_empty()).collect();
        let prompt = parts.join("\n\n");
        if prompt.is_empty() && images.is_empty() {
            return Ok(());
        }
        match session
            .answer("/api/generate", json!({ "prompt": prompt, "images": images, "system": session.system }))
        {
            Err(Failure::Refused { status: StatusCode::BAD_REQUEST, .. }) if session.can("embedding") => {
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
            Some(_)
                if self.supplied.tokenizer.is_some()
                    || !self.adapter.is_empty()
                    || self.mmproj.is_some()
                    || self.draft.is_some() =>
            {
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
        let source = self.mmproj.iter().fold(source, Source::with_projector);
        let source = resolve::with_draft(source, self.draft.as_deref())?;
        Ok((inside(vec![Entry { source, ..entry }])?, name))
    }

    /// What was piped, and what was typed. None if the user is at a terminal and gave no prompt. An empty argument asks
    /// only to load the model.
    fn whole_prompt(&self) -> Result<Option<[String; 2]>, Failure> {
        let typed = self.prompt.join(" ");
        if io::stdin().is_terminal() {
            return Ok(Some([String::new(), typed]).filter(|_| !self.prompt.is_empty()));
        }
        let input = terminal::read_input()?;
        let (piped, _, is_malformed) = encoding_rs::UTF_8.decode(&input);
        if is_malformed {
            log::warn!("warning: standard input is not all UTF-8, and the model sees U+FFFD where it is not");
        }
        let piped = piped.replace("\r\n", "\n").trim_end().to_string();
        if piped.is_empty() && self.prompt.is_empty() {
            return Err(Failure::Other(
                "the prompt is empty; give one as an argument or on standard input".into(),
            ));
        }
        Ok(Some([piped, typed]))
    }
}

/// A schema often comes as `"$(cat schema.json)"`, with whatever an editor left in the file.
fn parse_format(text: &str) -> Result<Value, String> {
    const EXPECTED: &str = "give json, or the text of a JSON Schema object";
    let text = text.trim_start_matches('\u{feff}').trim_end();
    match serde_json::from_str::<Value>(text) {
        Ok(format) if format.is_object() || format == "json" => Ok(format),
        Ok(_) => Err(format!("it is not an object; {EXPECTED}")),
        Err(_) if text.trim_start() == "json" => Ok("json".into()),
        Err(_) if text.is_empty() => Err(format!("it is empty; {EXPECTED}")),
        Err(error) => Err(format!("it is not JSON ({error}); {EXPECTED}")),
    }
}
