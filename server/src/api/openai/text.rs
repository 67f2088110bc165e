//! `/v1/completions`

use axum::extract::State;
use keel_engine::TokenLogprob;
use serde::Deserialize;
use serde_json::{Value, json};

use super::choices::{Choice, Wording, respond};
use crate::api::answer::Part;
use crate::api::ask::{Ask, Prompt};
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::model_name::require_name;
use crate::api::wire::Texts;
use crate::api::{Reply, Shared, shared_options};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    model: String,
    prompt: Option<Texts>,
    suffix: String,
    logprobs: Option<usize>,
    echo: bool,
}

pub(in crate::api) async fn completions(State(server): Shared, body: Body) -> Reply {
    let Fields { model, prompt, suffix, logprobs, echo } = body.fields()?;
    require_name(&model)?;
    ApiError::refuse_if(echo, "echo")?;
    let texts = prompt.map(Texts::into_vec).unwrap_or_default().try_into();
    let [text]: [String; 1] = texts.map_err(|_| ApiError::bad_request("prompt must be one string"))?;
    let ask = Ask {
        prompt: if suffix.is_empty() {
            Prompt::Raw(text)
        } else {
            Prompt::Turn { system: String::new(), text, suffix, history: Vec::new() }
        },
        logprobs: logprobs.is_some(),
        top_logprobs: logprobs.unwrap_or(0),
        ..shared_options::ask(&body)?
    };
    respond(&server, body, ask, Wording { id: "cmpl-", objects: ["text_completion"; 2], choice }).await
}

fn choice(part: &Part, _: &mut Choice) -> Value {
    let mut choice = json!({ "text": part.text() });
    let pair = |token: &TokenLogprob| (String::from_utf8_lossy(&token.bytes).into_owned(), token.logprob);
    let (tokens, logprobs): (Vec<_>, Vec<_>) =
        part.chunks.iter().filter_map(|chunk| chunk.token.as_ref()).map(pair).unzip();
    if !tokens.is_empty() {
        let tops: Vec<Value> = part
            .chunks
            .iter()
            .map(|chunk| chunk.alternatives.iter().map(pair).collect())
            .take(tokens.len())
            .collect();
        choice["logprobs"] = json!({ "tokens": tokens, "token_logprobs": logprobs, "top_logprobs": tops });
    }
    choice
}
