//! The metrics and the log line of one request's answers.

use std::sync::Arc;
use std::time::Instant;

use keel_engine::Event;
use log::Level;
use serde_json::json;

use super::error::ApiError;
use super::metrics::Metrics;
use super::scope::request_id;
use super::wire;
use crate::logging;
use crate::store::Name;

/// Counts one request's answers, and logs them when it is dropped.
pub(super) struct Tally {
    metrics: Arc<Metrics>,
    id: String,
    model: String,
    started: Instant,
    has_begun: bool,
    outcome: &'static str,
    error: Option<String>,
    /// The counts of prompt, cached, generated, truncated, drafted and accepted tokens.
    tokens: [u64; 6],
}

impl Tally {
    pub(super) fn begin(metrics: &Arc<Metrics>, model: &Name, started: Instant) -> Self {
        metrics.in_flight.inc();
        Self {
            metrics: Arc::clone(metrics),
            id: request_id(),
            model: model.to_string(),
            started,
            has_begun: false,
            outcome: "cancelled",
            error: None,
            tokens: [0; 6],
        }
    }

    pub(super) fn note(&mut self, step: Result<&Event, &ApiError>) {
        if step.is_ok_and(|event| !matches!(event, Event::Prefill(_)))
            && !std::mem::replace(&mut self.has_begun, true)
        {
            self.metrics.first_token.observe(self.started.elapsed().as_secs_f64());
        }
        match step {
            Ok(Event::Done(summary)) => {
                let counts = [
                    summary.prompt_tokens,
                    summary.prefill.cached_tokens,
                    summary.answer_tokens(),
                    summary.truncated_tokens,
                    summary.drafted.tokens,
                    summary.drafted.accepted_tokens,
                ];
                self.tokens.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count as u64);
                self.outcome = wire::reason(summary);
            }
            Ok(_) => {}
            Err(error) if error.status.is_client_error() => self.outcome = "refused",
            Err(error) => {
                self.outcome = "error";
                self.error = Some(error.message.clone());
            }
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let metrics = &self.metrics;
        let model = ("model", self.model.clone());
        let counters = [
            &metrics.prompt_tokens,
            &metrics.cached_tokens,
            &metrics.generated_tokens,
            &metrics.truncated_tokens,
            &metrics.draft_tokens,
            &metrics.accepted_draft_tokens,
        ];
        for (counter, count) in counters.into_iter().zip(self.tokens) {
            counter.get_or_create(&vec![model.clone()]).inc_by(count);
        }
        metrics.answers.get_or_create(&vec![model, ("outcome", self.outcome.into())]).inc();
        metrics.whole_answer.observe(self.started.elapsed().as_secs_f64());
        metrics.in_flight.dec();
        let [prompt, cached, generated, truncated, ..] = self.tokens;
        let fields = json!({
            "message": "answer", "id": self.id, "model": self.model, "outcome": self.outcome, "prompt_tokens": prompt,
            "cached_tokens": cached, "generated_tokens": generated, "truncated_tokens": truncated,
            "ms": self.started.elapsed().as_millis() as u64, "error": self.error,
        });
        logging::event(if self.error.is_some() { Level::Error } else { Level::Info }, &fields);
    }
}
