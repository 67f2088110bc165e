//! Loads a model and prints its answers, for one prompt or for a chat.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Failure;
use super::client::Client;
use super::manage::{Pull, text};
use super::terminal::Wrapped;
use crate::pool::KeepAlive;

/// A model, and the settings that it is asked with.
pub(super) struct Session {
    pub client: Client,
    /// What each request starts from.
    pub fields: Value,
    pub system: Option<String>,
    pub verbose: bool,
    pub wraps: bool,
    pub hides_thinking: bool,
    pub insecure: bool,
}

impl Session {
    pub(super) fn model(&self) -> String {
        text(&self.fields["model"])
    }

    /// By one of the names that `/api/show` lists.
    pub(super) fn can(&self, capability: &str) -> bool {
        let card = self.client.post("/api/show", &json!({ "model": self.model() }));
        card.is_ok_and(|card| {
            card["capabilities"].as_array().is_some_and(|all| all.iter().any(|one| one == capability))
        })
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

    pub(super) fn with(&self, more: Value) -> Value {
        [&self.fields, &more]
            .into_iter()
            .flat_map(|fields| fields.as_object().cloned().unwrap_or_default())
            .collect()
    }

    /// Prints the answer as it comes, until it ends or is interrupted, and gives its text, and how it fell short.
    pub(super) fn answer(&self, route: &str, more: Value) -> Result<(String, Option<Failure>), Failure> {
        let mut output = Wrapped::new(self.wraps);
        let mut answer = String::new();
        let mut is_thinking = false;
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
            if figure("draft_count") > 0.0 {
                log::info!(
                    "drafts: {} of {} tokens accepted",
                    figure("draft_accepted_count"),
                    figure("draft_count")
                );
            }
        }
    }
}
