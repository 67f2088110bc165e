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
use crate::api::pieces::Pieces;
use crate::api::{Reply, Shared, shared_options};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    model: String,
    prompt: Value,
    suffix: String,
    logprobs: Option<usize>,
    echo: bool,
}

pub(in crate::api) async fn completions(State(server): Shared, body: Body) -> Reply {
    let Fields { model, prompt, suffix, logprobs, echo } = body.fields()?;
    require_name(&model)?;
    ApiError::refuse_if(echo && !suffix.is_empty(), "echo together with a suffix")?;
    let prompts = Pieces::read_prompts(prompt)?;
    let echoed = if echo { prompts.clone() } else { Vec::new() };
    let prompt = match &prompts[..] {
        _ if suffix.is_empty() => Prompt::Raw(prompts),
        [only] if let Some(text) = only.as_text() => {
            Prompt::Turn { system: String::new(), text: text.into(), suffix, history: Vec::new() }
        }
        _ => return Err(ApiError::bad_request("with a suffix, prompt must be one string")),
    };
    let ask = Ask {
        prompt,
        logprobs: logprobs.is_some(),
        top_logprobs: logprobs.unwrap_or(0),
        scores_prompt: echo,
        may_ask_for_nothing: true,
        ..shared_options::ask(&body)?
    };
    respond(&server, body, ask, Wording { id: "cmpl-", objects: ["text_completion"; 2], choice, echoed })
        .await
}

fn choice(part: &Part, sent: &mut Choice) -> Value {
    let mut choice = json!({ "text": std::mem::take(&mut sent.echo) + &part.text() });
    let of_prompt = part.prompt.iter().map(|token| (&token.bytes, token.logprob, &token.alternatives));
    let of_answer = part.chunks.iter().filter_map(|chunk| {
        chunk.token.as_ref().map(|token| (&token.bytes, Some(token.logprob), &chunk.alternatives))
    });
    let mut columns: [Vec<Value>; 4] = Default::default();
    for (bytes, logprob, alternatives) in of_prompt.chain(of_answer) {
        let pair = |token: &TokenLogprob| (name(&token.bytes), token.logprob);
        // Of two tokens with one name, the likelier is written last.
        let top = logprob
            .map(|_| alternatives.iter().chain(alternatives.iter().rev()).map(pair).collect::<Value>());
        let row = [name(bytes).into(), logprob.into(), top.into(), sent.offset.into()];
        columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        sent.offset += bytes.iter().filter(|byte| !(0x80..0xc0).contains(*byte)).count();
    }
    if !columns[0].is_empty() {
        choice["logprobs"] =
            ["tokens", "token_logprobs", "top_logprobs", "text_offset"].into_iter().zip(columns).collect();
    }
    choice
}

/// A token's text, or as OpenAI writes one that is only part of a character.
fn name(bytes: &[u8]) -> String {
    let escaped = || bytes.iter().fold(String::from("bytes:"), |name, byte| format!("{name}\\x{byte:02x}"));
    str::from_utf8(bytes).map_or_else(|_| escaped(), String::from)
}
