//! An answer as `/api/generate` and `/api/chat` give it.

use std::time::{Duration, Instant};

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::api::answer::{Answer, Part};
use crate::api::scope::Protocol;
use crate::api::{Reply, wire};

#[derive(Clone, Copy)]
pub(super) enum Form {
    Generate { returns_context: bool },
    Chat,
}

pub(super) struct Replier {
    /// The model's name, as the request spelled it.
    model: String,
    form: Form,
    calls: usize,
    started: Instant,
    load_time: Duration,
}

impl Replier {
    pub(super) fn new(model: String, form: Form) -> Self {
        Self { model, form, calls: 0, started: Instant::now(), load_time: Duration::ZERO }
    }

    pub(super) fn empty(mut self, reason: &str) -> Response {
        let mut reply = self.write(&Part::default());
        reply["done"] = true.into();
        reply["done_reason"] = reason.into();
        Json(reply).into_response()
    }

    pub(super) fn rendering(mut self, text: &str) -> Response {
        let mut reply = self.write(&Part::default());
        if let Form::Chat = self.form {
            reply["message"]["role"] = "".into();
        }
        reply["_debug_info"] = json!({ "rendered_template": text });
        Json(reply).into_response()
    }

    pub(super) async fn whole(mut self, answer: Answer) -> Reply {
        (self.started, self.load_time) = (answer.started, answer.load_time);
        Ok(Json(self.write(&answer.whole().await?[0])).into_response())
    }

    pub(super) fn stream(mut self, answer: Answer) -> Response {
        (self.started, self.load_time) = (answer.started, answer.load_time);
        answer.stream(wire::LINES, move |step| match step {
            Ok((_, event)) => format!("{}\n", self.write(&Part::of(event))),
            Err(error) => format!("{}\n", error.body(Protocol::Ollama)),
        })
    }

    fn write(&mut self, part: &Part) -> Value {
        let mut reply = json!({ "model": self.model, "created_at": jiff::Timestamp::now().to_string() });
        if let Form::Generate { .. } = self.form {
            reply["response"] = part.text().into();
            wire::set(&mut reply, "thinking", part.thinking());
        } else {
            let calls = (self.calls..).zip(&part.calls).map(|(index, call)| {
                json!({ "id": call.id, "function": { "index": index, "name": call.name, "arguments": call.arguments } })
            });
            reply["message"] = json!({ "role": "assistant", "content": part.text() });
            wire::set(&mut reply["message"], "thinking", part.thinking());
            wire::set(&mut reply["message"], "tool_calls", calls.collect::<Value>());
            self.calls += part.calls.len();
        }
        reply["done"] = part.summary.is_some().into();
        wire::set(&mut reply, "logprobs", wire::logprobs(&part.chunks));
        let so_far = part.chunks.last().map(|chunk| chunk.truncated_messages);
        let dropped = part.summary.as_ref().map(|summary| summary.truncated_messages).or(so_far);
        wire::set(&mut reply, "truncated_messages", dropped.filter(|count| *count > 0));
        let Some(summary) = &part.summary else { return reply };

        reply["done_reason"] = wire::reason(summary).into();
        if let Form::Generate { returns_context: true } = self.form {
            reply["context"] = json!(summary.tokens);
        }
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        let figures = [
            ("total_duration", nanoseconds(self.started.elapsed())),
            ("load_duration", nanoseconds(self.load_time)),
            ("prompt_eval_count", summary.prompt_tokens as u64),
            ("prompt_eval_cached_count", summary.prefill.cached_tokens as u64),
            ("prompt_eval_cache_write_count", summary.prefill.cache_write_tokens as u64),
            ("prompt_eval_duration", nanoseconds(summary.prompt_time)),
            ("eval_count", summary.answer_tokens() as u64),
            // Clients divide by it.
            ("eval_duration", nanoseconds(summary.answer_time).max(1)),
        ];
        for (name, figure) in figures {
            reply[name] = figure.into();
        }
        wire::set_drafted(&mut reply, ["draft_count", "draft_accepted_count"], summary);
        wire::set(&mut reply, "truncated_tokens", Some(summary.truncated_tokens).filter(|count| *count > 0));
        reply
    }
}
