//! `/completion` and `/infill`

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use keel_engine::{Event, FinishReason, Prefill, Summary, TokenLogprob, Tokenizer};
use serde::Deserialize;
use serde_json::{Value, json};

use super::settings::{self, DEFAULTS};
use crate::api::answer::{Delivery, Part};
use crate::api::ask::{Ask, Prompt};
use crate::api::body::{Body, TEXT_FACTOR};
use crate::api::error::ApiError;
use crate::api::infill::{File, Infill};
use crate::api::pieces::{Pieces, spelled};
use crate::api::scope::{self, Protocol};
use crate::api::{Reply, Server, Shared, openai, shared_options, wire};

const MAX_RESPONSE_FIELDS: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    stream: bool,
    n_probs: usize,
    n_cmpl: Option<usize>,
    n: Option<usize>,
    return_tokens: bool,
    timings_per_token: bool,
    response_fields: Vec<String>,
}

pub(in crate::api) async fn complete(State(server): Shared, body: Body) -> Reply {
    #[derive(Deserialize)]
    struct Own {
        prompt: Value,
    }
    let prompts = Pieces::read_prompts(body.fields::<Own>()?.prompt)?;
    respond(&server, body, Prompt::Raw(prompts)).await
}

/// `/completions` is OpenAI's route for a client that names a model, as all of those must, and llama-server's for any other.
pub(in crate::api) async fn either(server: Shared, body: Body) -> Reply {
    if body.names_model {
        openai::text::completions(server, body).await
    } else {
        complete(server, body).await
    }
}

pub(in crate::api) async fn infill(State(server): Shared, body: Body) -> Reply {
    #[derive(Deserialize)]
    struct Own {
        input_prefix: String,
        input_suffix: String,
        #[serde(default)]
        input_extra: Vec<File>,
        /// The start of the line that is being typed.
        #[serde(default)]
        prompt: String,
    }
    let Own { input_prefix, input_suffix: suffix, input_extra: files, prompt } = body.fields()?;
    respond(&server, body, Prompt::Infill(Infill { prefix: input_prefix + &prompt, suffix, files })).await
}

async fn respond(server: &Arc<Server>, body: Body, prompt: Prompt) -> Reply {
    let fields: Fields = body.fields()?;
    if fields.response_fields.len() > MAX_RESPONSE_FIELDS {
        return Err(ApiError::bad_request(format!(
            "response_fields can have at most {MAX_RESPONSE_FIELDS} items"
        )));
    }
    let ask = Ask {
        target: wire::target(&body, DEFAULTS)?,
        prompt,
        choices: fields.n_cmpl.or(fields.n),
        logprobs: fields.n_probs > 0,
        top_logprobs: fields.n_probs,
        previews: fields.stream,
        token_ids: fields.stream,
        may_ask_for_nothing: true,
        ..shared_options::ask(&body)?
    };
    drop(body);
    let model = ask.target.model.clone();
    let answer = ask.answer(server, if fields.stream { Delivery::Streamed } else { Delivery::Whole }).await?;
    let mut writer = Writer {
        fields,
        model,
        settings: settings::of(&answer.request),
        tokenizer: answer.tokenizer.clone(),
        started: answer.started,
        choices: vec![Choice::default(); answer.choices],
    };
    if writer.fields.stream {
        return Ok(answer.stream(wire::EVENT_STREAM, move |step| match step {
            Ok((index, Event::Prefill(prefill))) => {
                writer.choices[index].prefill = prefill;
                String::new()
            }
            Ok((index, event)) => format!("data: {}\n\n", writer.write(index, &Part::of(event))),
            Err(error) => format!("data: {}\n\n", error.body(Protocol::Llama)),
        }));
    }
    // Each reply repeats the settings, and `whole` has charged only for its tokens.
    scope::account().charge(answer.choices * writer.settings.to_string().len() * TEXT_FACTOR)?;
    let parts = answer.whole().await?;
    let replies: Vec<_> = parts.iter().enumerate().map(|(index, part)| writer.write(index, part)).collect();
    Ok(Json(<[Value; 1]>::try_from(replies).map_or_else(Value::from, |[only]| only)).into_response())
}

struct Writer {
    fields: Fields,
    model: String,
    settings: Value,
    tokenizer: Tokenizer,
    started: Instant,
    choices: Vec<Choice>,
}

/// What has been sent of one answer.
#[derive(Clone, Default)]
struct Choice {
    prefill: Prefill,
    tokens: usize,
    first_token: Option<Instant>,
    has_new_line: bool,
}

impl Writer {
    fn write(&mut self, index: usize, part: &Part) -> Value {
        let choice = &mut self.choices[index];
        let text = part.text();
        let ids: Vec<_> = part.chunks.iter().flat_map(|chunk| &chunk.ids).collect();
        choice.tokens += ids.len();
        choice.has_new_line |= text.contains('\n');
        let Prefill { tokens: prompt_tokens, cached_tokens: cached, .. } = choice.prefill;
        let mut reply = json!({
            "index": index, "content": text, "tokens": ids, "id_slot": -1, "stop": false,
            "tokens_predicted": choice.tokens, "tokens_evaluated": prompt_tokens,
        });
        wire::set(&mut reply, "completion_probabilities", wire::logprobs_as(&part.chunks, describe));
        if let Some(summary) = &part.summary {
            return self.finish(reply, summary, index);
        }
        if self.fields.timings_per_token && choice.tokens > 0 {
            let first = *choice.first_token.get_or_insert_with(Instant::now);
            let prompt = (prompt_tokens - cached, first - self.started);
            reply["timings"] = wire::timings(cached, prompt, (choice.tokens, first.elapsed()));
        }
        reply
    }

    fn finish(&self, mut reply: Value, summary: &Summary, index: usize) -> Value {
        let (prompt, answer) = summary.tokens.split_at(summary.prompt_tokens);
        let stop_type = match summary.reason {
            FinishReason::Length => "limit",
            _ if summary.stop.is_some() => "word",
            _ => "eos",
        };
        let is_at_limit = self.settings["n_predict"] == answer.len();
        let filled_context = summary.reason == FinishReason::Length && !is_at_limit;
        let more = [
            ("stop", true.into()),
            ("tokens", if self.fields.return_tokens && !self.fields.stream { answer } else { &[] }.into()),
            ("model", json!(self.model)),
            ("tokens_predicted", answer.len().into()),
            ("tokens_evaluated", prompt.len().into()),
            ("generation_settings", self.settings.clone()),
            ("prompt", spelled(prompt, &self.tokenizer).into()),
            ("has_new_line", self.choices[index].has_new_line.into()),
            ("truncated", (summary.truncated_tokens > 0 || filled_context).into()),
            ("stop_type", stop_type.into()),
            ("stopping_word", summary.stop.clone().unwrap_or_default().into()),
            ("tokens_cached", (prompt.len() + answer.len().saturating_sub(1)).into()),
            ("timings", wire::timings_of(summary)),
        ];
        more.into_iter().for_each(|(name, value)| reply[name] = value);
        match &self.fields.response_fields[..] {
            [] => reply,
            paths => paths
                .iter()
                .filter_map(|path| Some((path, reply.pointer(&format!("/{path}"))?.clone())))
                .collect(),
        }
    }
}

fn describe(token: &TokenLogprob) -> Value {
    let mut described = wire::describe(token);
    described["id"] = token.id.into();
    described
}
