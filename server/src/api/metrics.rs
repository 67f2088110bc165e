//! The counters, gauges and histograms that `/metrics` shows.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::memory::Budget;
use crate::pool::Pool;

/// Label values are route patterns, statuses and valid model names, so none needs escaping.
type By<M> = Family<Vec<(&'static str, String)>, M>;

pub(super) struct Metrics {
    pub requests: By<Counter>,
    pub answers: By<Counter>,
    pub prompt_tokens: By<Counter>,
    pub cached_tokens: By<Counter>,
    pub generated_tokens: By<Counter>,
    pub truncated_tokens: By<Counter>,
    pub draft_tokens: By<Counter>,
    pub accepted_draft_tokens: By<Counter>,
    pub in_flight: Gauge,
    pub first_token: Histogram,
    pub whole_answer: Histogram,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.01, 2.0, 16));
        Self {
            requests: By::default(),
            answers: By::default(),
            prompt_tokens: By::default(),
            cached_tokens: By::default(),
            generated_tokens: By::default(),
            truncated_tokens: By::default(),
            draft_tokens: By::default(),
            accepted_draft_tokens: By::default(),
            in_flight: Gauge::default(),
            first_token: seconds(),
            whole_answer: seconds(),
        }
    }

    /// The metrics as OpenMetrics text, with the present state of the loaded models.
    pub(super) fn encode(&self, pool: &Pool, memory: &Budget) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("keel");
        let loaded = pool.loaded();
        let counters = [
            ("http_requests", "Requests, by route and status", &self.requests),
            ("answers", "Answers, by model and how they ended", &self.answers),
            ("prompt_tokens", "Tokens in the prompts of finished answers", &self.prompt_tokens),
            ("cached_tokens", "Those of them that came from the prefix cache", &self.cached_tokens),
            ("generated_tokens", "Tokens in finished answers", &self.generated_tokens),
            ("truncated_tokens", "Tokens dropped to fit the context", &self.truncated_tokens),
            ("draft_tokens", "Drafted tokens that a model checked", &self.draft_tokens),
            ("accepted_draft_tokens", "Those of them that were right", &self.accepted_draft_tokens),
        ];
        counters.into_iter().for_each(|(name, help, counter)| registry.register(name, help, counter.clone()));
        registry.register(
            "answers_in_flight",
            "Answers that are running or waiting to",
            self.in_flight.clone(),
        );
        registry.register(
            "time_to_first_token_seconds",
            "From a request to its first event",
            self.first_token.clone(),
        );
        registry.register("answer_duration_seconds", "From a request to its end", self.whole_answer.clone());
        let held = <Gauge>::default();
        held.set(memory.used() as i64);
        registry.register("request_memory_bytes", "What requests hold of KEEL_REQUEST_MEMORY", held);

        let (count, faults, on_gpu) = (<Gauge>::default(), By::<Gauge>::default(), By::<Gauge>::default());
        count.set(loaded.len() as i64);
        for loaded in loaded {
            let labels = vec![("model", loaded.entry.name.to_string())];
            let device = loaded.model.device();
            faults.get_or_create(&labels).set(device.faults as i64);
            on_gpu.get_or_create(&labels).set((device.is_gpu && device.is_working).into());
        }
        registry.register("models_loaded", "Models in memory", count);
        registry.register("device_faults", "Device faults since the model was loaded", faults);
        registry.register("model_on_gpu", "Whether the model is on a working GPU", on_gpu);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        Ok(text)
    }
}
