//! What `/v1/chat/completions` and `/v1/completions` share: settings, and replies that are lists of choices.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::response::IntoResponse;
use keel_engine::{Event, Summary};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::answer::{Delivery, Part};
use crate::api::ask::Ask;
use crate::api::body::Body;
use crate::api::scope::Protocol;
use crate::api::toolbox::Origins;
use crate::api::{Reply, Server, wire};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    stream: bool,
    stream_options: Value,
    n: Option<usize>,
}

/// How one route words its replies.
pub(super) struct Wording {
    pub id: &'static str,
    /// Whole, and streamed.
    pub objects: [&'static str; 2],
    pub choice: fn(&Part, &mut Choice) -> Value,
}

/// What has been sent of one choice.
#[derive(Clone, Default)]
pub(super) struct Choice {
    pub is_streamed: bool,
    pub has_begun: bool,
    pub calls: usize,
    /// How much of the next call has been sent.
    pub argument_bytes: usize,
    pub origins: Origins,
}

pub(super) async fn respond(server: &Arc<Server>, body: Body, ask: Ask, wording: Wording) -> Reply {
    let fields: Fields = body.fields()?;
    let ask = Ask {
        target: wire::target(&body, super::DEFAULTS)?,
        choices: fields.n,
        previews: fields.stream,
        ..ask
    };
    drop(body);
    let head = json!({
        "id": wire::id(wording.id),
        "object": wording.objects[usize::from(fields.stream)],
        "created": wire::unix_time(SystemTime::now()),
        "model": ask.target.model,
        "system_fingerprint": "fp_keel",
    });
    let reply = move |choices: Value, summaries: Option<&[Summary]>| {
        let mut reply = head.clone();
        reply["choices"] = choices;
        wire::set(&mut reply, "usage", summaries.map(usage));
        reply
    };
    let choice =
        Choice { is_streamed: fields.stream, origins: ask.toolbox.origins.clone(), ..Choice::default() };
    let answer = ask.answer(server, if fields.stream { Delivery::Streamed } else { Delivery::Whole }).await?;
    let mut choices = vec![choice; fields.n.unwrap_or(1)];
    let count = choices.len();
    let mut write = move |index: usize, part: &Part| {
        let choice = &mut choices[index];
        let mut written = (wording.choice)(part, choice);
        choice.has_begun = true;
        let reason = part.summary.as_ref().map(wire::reason);
        written["index"] = index.into();
        written["finish_reason"] =
            if reason == Some("stop") && choice.calls > 0 { Some("tool_calls") } else { reason }.into();
        written
    };
    if !fields.stream {
        let parts = answer.whole().await?;
        let choices = parts.iter().enumerate().map(|(index, part)| write(index, part)).collect();
        let summaries: Vec<_> = parts.into_iter().filter_map(|part| part.summary).collect();
        return Ok(Json(reply(choices, Some(&summaries))).into_response());
    }

    let mut summaries = Vec::new();
    Ok(answer.stream(wire::EVENT_STREAM, move |step| {
        let (index, part) = match step {
            Ok((_, Event::Prefill(_))) => return String::new(),
            Ok((index, event)) => (index, Part::of(event)),
            Err(error) => return format!("data: {}\n\n", error.body(Protocol::OpenAi)),
        };
        let mut frames = format!("data: {}\n\n", reply(json!([write(index, &part)]), None));
        summaries.extend(part.summary);
        if summaries.len() == count {
            if fields.stream_options["include_usage"] == true {
                frames += &format!("data: {}\n\n", reply(json!([]), Some(&summaries)));
            }
            frames += "data: [DONE]\n\n";
        }
        frames
    }))
}

/// The prompt counts once, as the choice that had to compute the most of it found it.
fn usage(summaries: &[Summary]) -> Value {
    let prefills = summaries.iter().map(|summary| summary.prefill);
    let prompt = prefills.min_by_key(|prefill| prefill.cached_tokens).unwrap_or_default();
    let answers: usize = summaries.iter().map(Summary::answer_tokens).sum();
    let thinking: usize = summaries.iter().map(|summary| summary.thinking_tokens).sum();
    json!({
        "prompt_tokens": prompt.tokens, "completion_tokens": answers, "total_tokens": prompt.tokens + answers,
        "prompt_tokens_details": { "cached_tokens": prompt.cached_tokens, "cache_write_tokens": prompt.cache_write_tokens },
        "completion_tokens_details": { "reasoning_tokens": thinking },
    })
}
