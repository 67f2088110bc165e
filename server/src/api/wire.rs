//! The parts of requests and replies that the protocols spell alike.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use keel_engine::{Chunk, FinishReason, Message, Summary, TokenLogprob, ToolCall};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::body::Body;
use super::error::ApiError;
use super::options::Given;
use super::target::Target;
use super::toolbox;
use crate::pool::KeepAlive;

pub(super) const EVENT_STREAM: &str = "text/event-stream";
/// llama-server's seed for a random one.
pub(super) const NO_SEED: u64 = u32::MAX as u64;
pub(super) const LINES: &str = "application/x-ndjson";

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub(super) enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    pub(super) fn into_vec(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text],
            Self::Many(texts) => texts,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CallFields {
    id: String,
    function: Invocation,
    custom: Option<Invocation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Invocation {
    name: String,
    arguments: Value,
    input: String,
}

pub(super) fn calls(given: &[CallFields]) -> Result<Vec<ToolCall>, ApiError> {
    let read = |CallFields { id, function, custom }: &CallFields| match custom {
        Some(custom) => Ok(toolbox::custom_call(id, &custom.name, custom.input.clone())),
        None => call(id, &function.name, &function.arguments),
    };
    given.iter().map(read).collect()
}

/// Arguments are an object, or the JSON text of one.
pub(super) fn call(id: &str, name: &str, arguments: &Value) -> Result<ToolCall, ApiError> {
    let arguments = match arguments {
        Value::Null => Some(Map::new()),
        Value::String(text) if text.trim().is_empty() => Some(Map::new()),
        // A streamed call may have been cut off. To refuse it would end its conversation for good.
        Value::String(text) => serde_json::from_str(text).ok().or_else(|| {
            text.trim_start()
                .starts_with('{')
                .then(|| Map::from_iter([("malformed_json".into(), text.as_str().into())]))
        }),
        _ => arguments.as_object().cloned(),
    };
    let invalid = || ApiError::bad_request("invalid tool call arguments: they must be a JSON object");
    Ok(ToolCall::new(id, name, arguments.ok_or_else(invalid)?))
}

/// Ties each result to its call, by both the id and the name. Ollama's clients may send neither, and then the order does.
pub(super) fn name_results(mut messages: Vec<Message>) -> Vec<Message> {
    let mut names = HashMap::new();
    // The last calls' ids, all in order and by their tool's name.
    let mut waiting: HashMap<String, VecDeque<String>> = HashMap::new();
    for (index, message) in messages.iter_mut().enumerate() {
        if !message.tool_calls.is_empty() {
            waiting = HashMap::new();
        }
        for (place, call) in message.tool_calls.iter_mut().enumerate() {
            if call.id.is_empty() {
                call.id = format!("call_{index}_{place}");
            }
            names.insert(call.id.clone(), call.name.clone());
            for name in [String::new(), call.name.clone()] {
                waiting.entry(name).or_default().push_back(call.id.clone());
            }
        }
        if message.role == "tool" && message.tool_call_id.is_empty() {
            message.tool_call_id =
                waiting.get_mut(&message.tool_name).and_then(VecDeque::pop_front).unwrap_or_default();
        }
        if message.role == "tool" && message.tool_name.is_empty() {
            message.tool_name = names.get(&message.tool_call_id).cloned().unwrap_or_default();
        }
    }
    messages
}

/// llama-server's fields, which are written under their options' names.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct LlamaFields {
    dry_multiplier: Option<f64>,
    dry_base: Option<f64>,
    dry_allowed_length: Option<f64>,
    dry_penalty_last_n: Option<f64>,
    dry_sequence_breakers: Option<Vec<String>>,
    xtc_probability: Option<f64>,
    xtc_threshold: Option<f64>,
    top_n_sigma: Option<f64>,
    dynatemp_range: Option<f64>,
    dynatemp_exponent: Option<f64>,
    #[serde(rename(serialize = "mirostat_mode"))]
    mirostat: Option<u8>,
    mirostat_tau: Option<f64>,
    mirostat_eta: Option<f64>,
    samplers: Value,
    #[serde(rename(serialize = "num_predict"))]
    n_predict: Option<f64>,
    #[serde(rename(serialize = "num_keep"))]
    n_keep: Option<i64>,
    #[serde(rename(serialize = "draft_num_predict", deserialize = "speculative.n_max"))]
    max_draft: Option<i64>,
}

/// The model and the settings of a request in any protocol but Ollama's, whose own can be given too.
pub(super) fn target(body: &Body, defaults: &[(&str, f64)]) -> Result<Target, ApiError> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Fields {
        model: String,
        options: Given,
        keep_alive: Option<KeepAlive>,
        temperature: Option<f64>,
        top_p: Option<f64>,
        top_k: Option<f64>,
        min_p: Option<f64>,
        typical_p: Option<f64>,
        repeat_penalty: Option<f64>,
        repetition_penalty: Option<f64>,
        repeat_last_n: Option<f64>,
        frequency_penalty: Option<f64>,
        presence_penalty: Option<f64>,
        seed: Option<serde_json::Number>,
        max_tokens: Option<i64>,
        max_completion_tokens: Option<i64>,
        max_output_tokens: Option<i64>,
        stop: Option<Texts>,
        stop_sequences: Option<Texts>,
        #[serde(alias = "context_length")]
        num_ctx: Option<u32>,
    }
    body.refuse_foreign_constraints()?;
    let fields: Fields = body.fields()?;
    let given = json!({
        "temperature": fields.temperature,
        "top_p": fields.top_p,
        "top_k": fields.top_k,
        "min_p": fields.min_p,
        "typical_p": fields.typical_p,
        "repeat_penalty": fields.repeat_penalty.or(fields.repetition_penalty),
        "repeat_last_n": fields.repeat_last_n,
        "frequency_penalty": fields.frequency_penalty,
        "presence_penalty": fields.presence_penalty,
        "seed": fields.seed.filter(|seed| seed.as_u64() != Some(NO_SEED)),
        "num_predict": fields.max_completion_tokens.or(fields.max_output_tokens).or(fields.max_tokens),
        "stop": fields.stop.or(fields.stop_sequences).map(Texts::into_vec),
        "num_ctx": fields.num_ctx,
    });
    let given = [given, json!(body.fields::<LlamaFields>()?)].map(|given| given.as_object().cloned());
    let options = fields.options.into_iter().chain(given.into_iter().flatten().flatten());
    let options = options.filter(|(_, value)| !value.is_null()).collect();
    Ok(Target { model: fields.model, options, defaults: as_options(defaults), keep_alive: fields.keep_alive })
}

pub fn as_options(numbers: &[(&str, f64)]) -> Given {
    numbers.iter().map(|(name, value)| (name.to_string(), json!(value))).collect()
}

pub(super) fn reason(summary: &Summary) -> &'static str {
    if summary.reason == FinishReason::Length { "length" } else { "stop" }
}

/// llama-server's report of speed. Each of its pairs is a count of tokens, and the time that they took.
pub(super) fn timings(cached: usize, prompt: (usize, Duration), answer: (usize, Duration)) -> Value {
    let mut timings = json!({ "cache_n": cached });
    for (name, (tokens, time)) in [("prompt", prompt), ("predicted", answer)] {
        let ms = (time.as_secs_f64() * 1e3).max(1e-3);
        timings[format!("{name}_n")] = tokens.into();
        timings[format!("{name}_ms")] = ms.into();
        timings[format!("{name}_per_token_ms")] = (ms / tokens.max(1) as f64).into();
        timings[format!("{name}_per_second")] = (1e3 * tokens as f64 / ms).into();
    }
    timings
}

pub(super) fn timings_of(summary: &Summary) -> Value {
    let cached = summary.prefill.cached_tokens;
    let prompt = (summary.prompt_tokens - cached, summary.prompt_time);
    let mut timings = timings(cached, prompt, (summary.answer_tokens(), summary.answer_time));
    set_drafted(&mut timings, ["draft_n", "draft_n_accepted"], summary);
    timings
}

/// Sets these two fields to the counts of drafted and of accepted tokens, if any was drafted.
pub(super) fn set_drafted(object: &mut Value, [drafted, accepted]: [&str; 2], summary: &Summary) {
    if summary.drafted.tokens > 0 {
        object[drafted] = summary.drafted.tokens.into();
        object[accepted] = summary.drafted.accepted_tokens.into();
    }
}

/// A list with an item for each token, or none if they were not asked for.
pub(super) fn logprobs(chunks: &[Chunk]) -> Option<Value> {
    logprobs_as(chunks, describe)
}

pub(super) fn describe(token: &TokenLogprob) -> Value {
    json!({ "token": String::from_utf8_lossy(&token.bytes), "logprob": token.logprob, "bytes": token.bytes })
}

pub(super) fn logprobs_as(chunks: &[Chunk], describe: fn(&TokenLogprob) -> Value) -> Option<Value> {
    let item = |chunk: &Chunk| {
        let mut item = describe(chunk.token.as_ref()?);
        item["top_logprobs"] = chunk.alternatives.iter().map(describe).collect();
        Some(item)
    };
    Some(chunks.iter().filter_map(item).collect::<Vec<_>>())
        .filter(|items| !items.is_empty())
        .map(Value::from)
}

/// Sets a field, unless it would be empty.
pub(super) fn set(object: &mut Value, name: &str, value: impl Into<Value>) {
    let value = value.into();
    if !(value.is_null() || value == "" || value == json!([])) {
        object[name] = value;
    }
}

/// A server-sent event, named for its `type`.
pub(super) fn named_event(event: &Value) -> String {
    format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default())
}

/// Whoever knows the id of a stored response can read it, so no id can be told from others.
pub fn id(prefix: &str) -> String {
    let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    format!("{prefix}{}", hex::encode(&random.expect("the system gives random bytes").expose()[..12]))
}

pub(super) fn unix_time(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}
