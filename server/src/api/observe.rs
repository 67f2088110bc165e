//! Request ids, the log of requests, and `/metrics`.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use keel_engine::Event;
use log::Level;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use serde_json::json;

use super::answer::Step;
use super::error::{ApiError, PROTOCOL, Protocol};
use super::{Reply, Server, Shared, wire};
use crate::logging;
use crate::store::Name;

const ID_HEADER: &str = "x-request-id";

tokio::task_local! {
    static ID: String;
}

pub(super) fn request_id() -> String {
    ID.try_get().unwrap_or_default()
}

/// Label values are route patterns, statuses and valid model names, so none needs escaping.
type By<M> = Family<Vec<(&'static str, String)>, M>;

pub(super) struct Metrics {
    requests: By<Counter>,
    answers: By<Counter>,
    prompt_tokens: By<Counter>,
    generated_tokens: By<Counter>,
    truncated_tokens: By<Counter>,
    in_flight: Gauge,
    first_token: Histogram,
    whole_answer: Histogram,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.01, 2.0, 16));
        Self {
            requests: By::default(),
            answers: By::default(),
            prompt_tokens: By::default(),
            generated_tokens: By::default(),
            truncated_tokens: By::default(),
            in_flight: Gauge::default(),
            first_token: seconds(),
            whole_answer: seconds(),
        }
    }
}

pub(super) async fn metrics(State(server): Shared) -> Reply {
    let (metrics, mut registry, loaded) =
        (&server.metrics, Registry::with_prefix("keel"), server.pool.loaded());
    let counters = [
        ("http_requests", "Requests, by route and status", &metrics.requests),
        ("answers", "Answers, by model and how they ended", &metrics.answers),
        ("prompt_tokens", "Tokens in the prompts of finished answers", &metrics.prompt_tokens),
        ("generated_tokens", "Tokens in finished answers", &metrics.generated_tokens),
        ("truncated_tokens", "Tokens dropped to fit the context", &metrics.truncated_tokens),
    ];
    counters.into_iter().for_each(|(name, help, counter)| registry.register(name, help, counter.clone()));
    registry.register(
        "answers_in_flight",
        "Answers that are running or waiting to",
        metrics.in_flight.clone(),
    );
    registry.register(
        "time_to_first_token_seconds",
        "From a request to its first event",
        metrics.first_token.clone(),
    );
    registry.register("answer_duration_seconds", "From a request to its end", metrics.whole_answer.clone());

    let (count, faults, on_gpu) = (<Gauge>::default(), By::<Gauge>::default(), By::<Gauge>::default());
    count.set(loaded.len() as i64);
    for loaded in loaded {
        let (labels, device) = (vec![("model", loaded.entry.name.to_string())], loaded.model.device());
        faults.get_or_create(&labels).set(device.faults as i64);
        on_gpu.get_or_create(&labels).set((device.is_gpu && device.is_working).into());
    }
    registry.register("models_loaded", "Models in memory", count);
    registry.register("device_faults", "Device faults since the model was loaded", faults);
    registry.register("model_on_gpu", "Whether the model is on a working GPU", on_gpu);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(ApiError::internal)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}

pub(super) async fn observe(State(server): Shared, request: Request, next: Next) -> Response {
    let is_plain = |id: &&str| {
        (1..=128).contains(&id.len())
            && id.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.:".contains(letter))
    };
    let given = request.headers().get(ID_HEADER).and_then(|id| id.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| wire::id("req_"), String::from);
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_string();
    let (method, protocol, started) =
        (request.method().clone(), Protocol::of(request.uri().path()), Instant::now());

    let mut response = ID.scope(id.clone(), PROTOCOL.scope(protocol, next.run(request))).await;
    let status = response.status();
    // A refusal may quote the request, so only the server's own failures are logged in words.
    let error = response.extensions().get::<ApiError>().filter(|_| status == 500).map(|error| &error.message);
    let level = match method {
        _ if error.is_some() => Level::Error,
        Method::GET | Method::HEAD if status.is_success() => Level::Debug,
        _ => Level::Info,
    };
    let fields = json!({
        "message": "request", "id": id, "method": method.as_str(), "route": route, "status": status.as_u16(),
        "ms": started.elapsed().as_millis() as u64, "error": error,
    });
    logging::event(level, &fields);
    server.metrics.requests.get_or_create(&vec![("route", route), ("status", status.as_str().into())]).inc();
    response.headers_mut().extend(id.parse().map(|id| (axum::http::HeaderName::from_static(ID_HEADER), id)));
    response
}

/// Counts one request's answers, and logs them when it is dropped.
pub(super) struct Tally {
    server: Arc<Server>,
    id: String,
    model: String,
    started: Instant,
    has_begun: bool,
    outcome: &'static str,
    error: Option<String>,
    /// Of the prompts, of the answers, and dropped.
    tokens: [u64; 3],
}

impl Tally {
    pub(super) fn begin(server: &Arc<Server>, model: &Name, started: Instant) -> Self {
        server.metrics.in_flight.inc();
        Self {
            server: Arc::clone(server),
            id: request_id(),
            model: model.to_string(),
            started,
            has_begun: false,
            outcome: "cancelled",
            error: None,
            tokens: [0; 3],
        }
    }

    pub(super) fn note(&mut self, step: &Step) {
        if step.is_ok() && !std::mem::replace(&mut self.has_begun, true) {
            self.server.metrics.first_token.observe(self.started.elapsed().as_secs_f64());
        }
        match step {
            Ok((_, Event::Done(summary))) => {
                let counts = [summary.prompt_tokens, summary.answer_tokens(), summary.truncated_tokens];
                self.tokens.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count as u64);
                self.outcome = wire::reason(summary);
            }
            Ok(_) => {}
            Err(error) if error.status.is_client_error() => self.outcome = "refused",
            Err(error) => (self.outcome, self.error) = ("error", Some(error.message.clone())),
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let (metrics, model) = (&self.server.metrics, ("model", self.model.clone()));
        let counters = [&metrics.prompt_tokens, &metrics.generated_tokens, &metrics.truncated_tokens];
        for (counter, count) in counters.into_iter().zip(self.tokens) {
            counter.get_or_create(&vec![model.clone()]).inc_by(count);
        }
        metrics.answers.get_or_create(&vec![model, ("outcome", self.outcome.into())]).inc();
        metrics.whole_answer.observe(self.started.elapsed().as_secs_f64());
        metrics.in_flight.dec();
        let [prompt, generated, truncated] = self.tokens;
        let fields = json!({
            "message": "answer", "id": self.id, "model": self.model, "outcome": self.outcome, "prompt_tokens": prompt,
            "generated_tokens": generated, "truncated_tokens": truncated,
            "ms": self.started.elapsed().as_millis() as u64, "error": self.error,
        });
        logging::event(if self.error.is_some() { Level::Error } else { Level::Info }, &fields);
    }
}
