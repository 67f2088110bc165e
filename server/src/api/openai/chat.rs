//! `/v1/chat/completions`

use std::convert::Infallible;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use keel_engine::{Chunk, Event, Message, Summary};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{OpenAiError, unix_time};
use crate::api::ask::{Answer, Ask, Prompt, Whole};
use crate::api::error::ApiError;
use crate::api::options::Options;
use crate::api::{Server, body, wire};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    model: String,
    messages: Vec<Turn>,
    stream: bool,
    stream_options: Value,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    seed: Option<f64>,
    stop: Option<Stops>,
    logprobs: bool,
    top_logprobs: usize,

    n: Option<u32>,
    tools: Vec<Value>,
    response_format: Value,
    logit_bias: serde_json::Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stops {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    content: Option<Content>,
    #[serde(default)]
    tool_calls: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of parts")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
}

impl Turn {
    fn into_message(self) -> Result<Message, ApiError> {
        ApiError::refuse_if(!self.tool_calls.is_empty(), "tools")?;
        let content = match self.content.ok_or_else(|| ApiError::bad_request("a message has no content"))? {
            Content::Text(text) => text,
            Content::Parts(parts) => {
                ApiError::refuse_if(parts.iter().any(|part| part.text.is_none()), "content other than text")?;
                parts.into_iter().filter_map(|part| part.text).collect::<Vec<_>>().join("\n")
            }
        };
        let role = self.role.to_lowercase();
        Ok(if role == "developer" { Message::system(content) } else { Message::new(role, content) })
    }
}

pub(in crate::api) async fn completions(
    State(server): State<Arc<Server>>,
    body: Body,
) -> Result<Response, OpenAiError> {
    let fields: Fields = body::read(body).await?;
    ApiError::refuse_if(!fields.tools.is_empty(), "tools")?;
    ApiError::refuse_if(
        !fields.response_format.is_null() && fields.response_format["type"] != "text",
        "response_format",
    )?;
    ApiError::refuse_if(!fields.logit_bias.is_empty(), "logit_bias")?;
    ApiError::refuse_if(fields.n.is_some_and(|count| count != 1), "n other than 1")?;
    if fields.messages.is_empty() {
        return Err(ApiError::bad_request("messages must have at least one item").into());
    }
    let messages = fields.messages.into_iter().map(Turn::into_message).collect::<Result<_, _>>()?;
    let options = Options {
        temperature: fields.temperature.or(Some(1.0)),
        top_p: fields.top_p.or(Some(1.0)),
        frequency_penalty: fields.frequency_penalty,
        presence_penalty: fields.presence_penalty,
        seed: fields.seed,
        num_predict: fields.max_completion_tokens.or(fields.max_tokens).map(f64::from),
        stop: fields.stop.map(|stops| match stops {
            Stops::One(stop) => vec![stop],
            Stops::Many(stops) => stops,
        }),
        ..Options::default()
    };
    let Fields { model, logprobs, top_logprobs, .. } = fields;
    let head = json!({
        "id": format!("chatcmpl-{}", fastrand::u64(..)),
        "object": if fields.stream { "chat.completion.chunk" } else { "chat.completion" },
        "created": unix_time(SystemTime::now()),
        "model": model,
        "system_fingerprint": "fp_keel",
    });
    let ask = Ask { model, options, keep_alive: None, logprobs, top_logprobs };
    let answer = ask.answer(&server, Prompt::Chat(messages)).await?;
    if fields.stream {
        return Ok(stream(answer, head, fields.stream_options["include_usage"] == true));
    }

    let Whole { chunks, summary } = answer.whole().await?;
    let message = json!({ "role": "assistant", "content": wire::text(&chunks) });
    let mut reply = with_choice(&head, ("message", message), &chunks, Some(&summary));
    reply["usage"] = usage(&summary);
    Ok(Json(reply).into_response())
}

fn stream(answer: Answer, head: Value, include_usage: bool) -> Response {
    let frames = answer.stream().enumerate().map(move |(index, event)| {
        let mut delta = if index == 0 { json!({ "role": "assistant" }) } else { json!({}) };
        let frames = match event {
            Ok(Event::Chunk(chunk)) => {
                delta["content"] = chunk.text.as_str().into();
                vec![with_choice(&head, ("delta", delta), &[chunk], None).to_string()]
            }
            Ok(Event::Done(summary)) => {
                let mut frames = vec![with_choice(&head, ("delta", delta), &[], Some(&summary)).to_string()];
                if include_usage {
                    let mut frame = head.clone();
                    (frame["choices"], frame["usage"]) = (json!([]), usage(&summary));
                    frames.push(frame.to_string());
                }
                frames.push("[DONE]".into());
                frames
            }
            Ok(_) => vec![with_choice(&head, ("delta", delta), &[], None).to_string()],
            Err(error) => vec![OpenAiError(error).body().to_string()],
        };
        Ok::<_, Infallible>(frames.iter().flat_map(|frame| ["data: ", frame, "\n\n"]).collect::<String>())
    });
    ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")], Body::from_stream(frames))
        .into_response()
}

fn with_choice(
    head: &Value,
    (name, content): (&str, Value),
    chunks: &[Chunk],
    end: Option<&Summary>,
) -> Value {
    let mut choice = json!({ "index": 0, name: content, "finish_reason": end.map(wire::reason) });
    if let Some(logprobs) = wire::logprobs(chunks) {
        choice["logprobs"] = json!({ "content": logprobs });
    }
    let mut reply = head.clone();
    reply["choices"] = json!([choice]);
    reply
}

fn usage(summary: &Summary) -> Value {
    json!({
        "prompt_tokens": summary.prompt_tokens,
        "completion_tokens": summary.answer_tokens(),
        "total_tokens": summary.tokens.len(),
    })
}
