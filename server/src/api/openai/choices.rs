//! What `/v1/chat/completions` and `/v1/completions` share: settings, and replies that are lists of choices.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::response::IntoResponse;
use keel_engine::Summary;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::answer::Part;
use crate::api::ask::{Ask, Delivery};
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::scope::Protocol;
use crate::api::{Reply, Server, wire};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    stream: bool,
    stream_options: Value,
    n: Option<usize>,
    logit_bias: BTreeMap<String, f32>,
    response_format: Value,
}

/// How one route words its replies.
pub(super) struct Wording {
    pub id: &'static str,
    /// Whole, and streamed.
    pub objects: [&'static str; 2],
    pub choice: fn(&Part, &Choice) -> Value,
}

/// What has been sent of one choice.
#[derive(Clone, Default)]
pub(super) struct Choice {
    pub is_streamed: bool,
    pub has_begun: bool,
    pub calls: usize,
}

pub(super) async fn respond(server: &Arc<Server>, body: Body, ask: Ask, wording: Wording) -> Reply {
    let fields: Fields = body.fields()?;
    let bias = |(token, bias): (&String, &f32)| {
        let token = token.parse().ok().filter(|_| bias.abs() <= 100.0);
        let invalid = || ApiError::bad_request("logit_bias must map token ids to numbers from -100 to 100");
        // At its ends the bias bans or compels a token, whatever the logits.
        token.map(|token| (token, if bias.abs() == 100.0 { bias * 1e4 } else { *bias })).ok_or_else(invalid)
    };
    let ask = Ask {
        target: wire::target(&body, super::DEFAULTS)?,
        schema: super::schema(&fields.response_format)?,
        logit_bias: fields.logit_bias.iter().map(bias).collect::<Result<_, _>>()?,
        choices: fields.n,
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
    let answer = ask.answer(server, if fields.stream { Delivery::Streamed } else { Delivery::Whole }).await?;
    let mut choices = vec![Choice { is_streamed: fields.stream, ..Choice::default() }; fields.n.unwrap_or(1)];
    let count = choices.len();
    let mut write = move |index: usize, part: &Part| {
        let mut written = (wording.choice)(part, &choices[index]);
        let choice = &mut choices[index];
        choice.has_begun = true;
        choice.calls += part.calls.len();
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

fn usage(summaries: &[Summary]) -> Value {
    let prompt = summaries.first().map_or(0, |summary| summary.prompt_tokens);
    let answers: usize = summaries.iter().map(Summary::answer_tokens).sum();
    json!({ "prompt_tokens": prompt, "completion_tokens": answers, "total_tokens": prompt + answers })
}
