//! An answer as `/api/generate` and `/api/chat` give it.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use keel_engine::{Chunk, Event, Summary};
use serde_json::{Value, json};

use crate::api::ask::{Answer, Whole};
use crate::api::error::ApiError;
use crate::api::wire;

#[derive(Clone, Copy)]
pub(super) enum Form {
    Generate { returns_context: bool },
    Chat,
}

pub(super) struct Replier {
    /// As the request spelled it.
    pub model: String,
    pub form: Form,
}

impl Replier {
    pub(super) fn empty(&self, reason: &str) -> Response {
        Json(self.part(&[], Some(reason))).into_response()
    }

    pub(super) async fn whole(&self, answer: Answer) -> Result<Response, ApiError> {
        let (started, load_time) = (answer.started, answer.load_time);
        let Whole { chunks, summary } = answer.whole().await?;
        Ok(Json(self.last(&chunks, &summary, started, load_time)).into_response())
    }

    pub(super) fn stream(self, answer: Answer) -> Response {
        let (started, load_time) = (answer.started, answer.load_time);
        let lines = answer.stream().map(move |event| {
            let line = match event {
                Ok(Event::Done(summary)) => self.last(&[], &summary, started, load_time),
                Ok(Event::Chunk(chunk)) => self.part(&[chunk], None),
                Ok(_) => self.part(&[], None),
                Err(error) => error.body(),
            };
            Ok::<_, Infallible>(format!("{line}\n"))
        });
        ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
    }

    fn part(&self, chunks: &[Chunk], done_reason: Option<&str>) -> Value {
        let mut part = json!({ "model": self.model, "created_at": jiff::Timestamp::now().to_string() });
        match self.form {
            Form::Generate { .. } => part["response"] = wire::text(chunks).into(),
            Form::Chat => part["message"] = json!({ "role": "assistant", "content": wire::text(chunks) }),
        }
        part["done"] = done_reason.is_some().into();
        if let Some(reason) = done_reason {
            part["done_reason"] = reason.into();
        }
        if let Some(logprobs) = wire::logprobs(chunks) {
            part["logprobs"] = logprobs;
        }
        part
    }

    fn last(&self, chunks: &[Chunk], summary: &Summary, started: Instant, load_time: Duration) -> Value {
        let mut last = self.part(chunks, Some(wire::reason(summary)));
        if let Form::Generate { returns_context: true } = self.form {
            last["context"] = json!(summary.tokens);
        }
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        let figures = [
            ("total_duration", nanoseconds(started.elapsed())),
            ("load_duration", nanoseconds(load_time)),
            ("prompt_eval_count", summary.prompt_tokens as u64),
            ("prompt_eval_duration", nanoseconds(summary.prompt_time)),
            ("eval_count", summary.answer_tokens() as u64),
            ("eval_duration", nanoseconds(summary.answer_time)),
        ];
        for (name, figure) in figures {
            last[name] = figure.into();
        }
        last
    }
}
