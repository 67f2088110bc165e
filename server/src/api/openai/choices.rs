//! What `/v1/chat/completions` and `/v1/completions` share: settings, and replies that are lists of choices.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::response::IntoResponse;
use keel_engine::{Event, Prefill, Summary};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::answer::{Delivery, Part};
use crate::api::ask::Ask;
use crate::api::body::{Body, TEXT_FACTOR};
use crate::api::pieces::Pieces;
use crate::api::scope::{self, Protocol};
use crate::api::toolbox::Origins;
use crate::api::{Reply, Server, wire};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    stream: bool,
    stream_options: Value,
    n: Option<usize>,
    n_probs: usize,
    n_predict: Option<f64>,
}

/// How one route words its replies.
pub(super) struct Wording {
    pub id: &'static str,
    /// Whole, and streamed.
    pub objects: [&'static str; 2],
    pub choice: fn(&Part, &mut Choice) -> Value,
    /// The prompts, if each choice is to begin with its own.
    pub echoed: Vec<Pieces>,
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
    /// llama-server's clients know it by another name.
    pub thinking_field: &'static str,
    /// What is yet to be sent of the prompt.
    pub echo: String,
    /// Where the next token starts, in characters.
    pub offset: usize,
}

pub(super) async fn respond(server: &Arc<Server>, body: Body, ask: Ask, wording: Wording) -> Reply {
    let fields: Fields = body.fields()?;
    let ask = Ask {
        target: wire::target(&body, super::DEFAULTS)?,
        choices: fields.n,
        previews: fields.stream,
        may_ask_for_nothing: ask.may_ask_for_nothing || fields.n_predict.is_some(),
        logprobs: ask.logprobs || fields.n_probs > 0,
        top_logprobs: ask.top_logprobs.max(fields.n_probs),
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
    let share = fields.n.unwrap_or(1);
    let reply = move |choices: Value, summaries: Option<&[Summary]>| {
        let mut reply = head.clone();
        reply["choices"] = choices;
        wire::set(&mut reply, "usage", summaries.map(|summaries| usage(summaries, share)));
        reply
    };
    let choice = Choice {
        is_streamed: fields.stream,
        origins: ask.toolbox.origins.clone(),
        thinking_field: if server.catalog.only.is_some() { "reasoning_content" } else { "reasoning" },
        ..Choice::default()
    };
    let answer = ask.answer(server, if fields.stream { Delivery::Streamed } else { Delivery::Whole }).await?;
    let count = answer.choices;
    let mut choices = vec![choice; count];
    for (prompt, choices) in wording.echoed.iter().zip(choices.chunks_mut(share)) {
        let echo = prompt.spelled(&answer.tokenizer)?;
        scope::account().charge(echo.len() * share * TEXT_FACTOR)?;
        choices.iter_mut().for_each(|choice| choice.echo = echo.clone());
    }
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
        let mut reply = reply(choices, Some(&summaries));
        wire::set(&mut reply, "timings", summaries.first().map(wire::timings_of));
        return Ok(Json(reply).into_response());
    }

    let mut summaries = BTreeMap::new();
    Ok(answer.stream(wire::EVENT_STREAM, move |step| {
        let (index, part) = match step {
            Ok((_, Event::Prefill(_))) => return String::new(),
            Ok((index, event)) => (index, Part::of(event)),
            Err(error) => return format!("data: {}\n\n", error.body(Protocol::OpenAi)),
        };
        let mut chunk = reply(json!([write(index, &part)]), None);
        wire::set(&mut chunk, "timings", part.summary.as_ref().map(wire::timings_of));
        let mut frames = format!("data: {chunk}\n\n");
        summaries.extend(part.summary.map(|summary| (index, summary)));
        if summaries.len() == count {
            if fields.stream_options["include_usage"] == true {
                let summaries: Vec<_> = std::mem::take(&mut summaries).into_values().collect();
                frames += &format!("data: {}\n\n", reply(json!([]), Some(&summaries)));
            }
            frames += "data: [DONE]\n\n";
        }
        frames
    }))
}

/// Each prompt has `share` choices. It counts once, as the one that had to compute the most of it found it.
fn usage(summaries: &[Summary], share: usize) -> Value {
    let dearest = |choices: &[Summary]| choices.iter().map(|it| it.prefill).min_by_key(|it| it.cached_tokens);
    let mut prompt = Prefill::default();
    for prefill in summaries.chunks(share).filter_map(dearest) {
        prompt.tokens += prefill.tokens;
        prompt.cached_tokens += prefill.cached_tokens;
        prompt.cache_write_tokens += prefill.cache_write_tokens;
    }
    let answers: usize = summaries.iter().map(Summary::answer_tokens).sum();
    let thinking: usize = summaries.iter().map(|summary| summary.thinking_tokens).sum();
    json!({
        "prompt_tokens": prompt.tokens, "completion_tokens": answers, "total_tokens": prompt.tokens + answers,
        "prompt_tokens_details": { "cached_tokens": prompt.cached_tokens, "cache_write_tokens": prompt.cache_write_tokens },
        "completion_tokens_details": { "reasoning_tokens": thinking },
    })
}
