//! The options that each protocol spells in its own way. Every route takes every spelling, with the same meaning.

use keel_engine::Think;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::ask::{Ask, BAN};
use super::body::Body;
use super::error::ApiError;
use super::pieces::Pieces;
use super::scope::{self, Protocol};
use super::typed::typed;

/// They ask for a service or an output that Keel does not have.
const REFUSED: [&str; 10] = [
    "audio",
    "chat_template",
    "container",
    "image_data",
    "lora",
    "post_sampling_probs",
    "mcp_servers",
    "moderation",
    "thread",
    "web_search_options",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    think: Value,
    thinking: Value,
    enable_thinking: Option<bool>,
    reasoning: Reasoning,
    reasoning_effort: Value,
    chat_template_kwargs: Map<String, Value>,
    documents: Option<Value>,
    format: Value,
    response_format: Value,
    text: Value,
    output_config: Value,
    output_format: Value,
    json_schema: Option<Map<String, Value>>,
    grammar: String,
    grammar_lazy: bool,
    logit_bias: Value,
    ignore_eos: bool,
    cache_prompt: Option<bool>,
    thinking_budget_tokens: Option<i64>,
    parallel_tool_calls: Option<bool>,
    truncate: Option<bool>,
    truncation: String,
    shift: Option<bool>,
    add_generation_prompt: Option<bool>,
    continue_final_message: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reasoning {
    effort: Value,
    enabled: Option<bool>,
    max_tokens: Option<u64>,
    exclude: Option<bool>,
}

/// All of an [`Ask`] but its model, its prompt and its tools.
pub(super) fn ask(body: &Body) -> Result<Ask, ApiError> {
    body.refuse_foreign_constraints()?;
    body.refuse(&REFUSED)?;
    let mut fields: Fields = body.fields()?;
    let is_ollama = scope::protocol() == Protocol::Ollama;
    let think = fields.take_think()?;
    let budget = fields.thinking["budget_tokens"].as_u64().or(fields.reasoning.max_tokens);
    let budget = budget.or(fields.thinking_budget_tokens.and_then(|count| count.try_into().ok()));
    ApiError::refuse_if(fields.grammar_lazy && !fields.grammar.is_empty(), "grammar_lazy; use tools")?;
    let formats = [&fields.response_format["json_schema"], &fields.text["format"]];
    let ignored = [
        ("text.verbosity", fields.text["verbosity"].is_string()),
        ("format.description", formats.iter().any(|format| format["description"].is_string())),
        ("reasoning.exclude", fields.reasoning.exclude == Some(true)),
        (
            "add_generation_prompt",
            fields.add_generation_prompt == Some(false) && !fields.continue_final_message,
        ),
    ];
    ignored.into_iter().filter(|(_, is_given)| *is_given).for_each(|(name, _)| scope::leave_out(name));
    fields
        .chat_template_kwargs
        .extend(fields.documents.take().map(|documents| ("documents".into(), documents)));
    Ok(Ask {
        think,
        max_thinking_tokens: budget.map(|count| count as usize),
        // Ollama's clients look for the refusal, and agents ask whatever the model.
        thinking_is_optional: !is_ollama || fields.think.is_null(),
        schema: fields.schema()?,
        grammar: Some(fields.grammar).filter(|grammar| !grammar.trim().is_empty()),
        logit_bias: biases(fields.logit_bias)?,
        never_ends: fields.ignore_eos,
        recomputes_prompt: fields.cache_prompt == Some(false),
        one_call: fields.parallel_tool_calls == Some(false),
        drops_turns: fields.truncate.unwrap_or(is_ollama || fields.truncation == "auto"),
        cuts_tokens: fields.truncate == Some(true) && fields.shift != Some(false),
        template_variables: fields.chat_template_kwargs,
        ..Ask::default()
    })
}

impl Fields {
    /// A client's default effort often comes beside its user's wish for no thinking, so that wins.
    fn take_think(&mut self) -> Result<Option<Think>, ApiError> {
        let variables = &mut self.chat_template_kwargs;
        // The engine sets both of these, so that they agree with how it reads the answer.
        let mut flags = vec![self.enable_thinking, self.reasoning.enabled, self.thinking.as_bool()];
        for name in ["enable_thinking", "thinking"] {
            let flag = variables.shift_remove(name).unwrap_or_default();
            flags.push(typed(&flag, &format!("chat_template_kwargs.{name}: "))?);
        }
        flags.push(match self.thinking["type"].as_str() {
            Some("disabled") => Some(false),
            Some("enabled" | "adaptive" | "between_tools") => Some(true),
            None if !self.thinking.is_string() => None,
            _ => return Err(ApiError::bad_request("thinking.type must be enabled, adaptive or disabled")),
        });
        let switch = |is_on: bool| if is_on { Think::On } else { Think::Off };
        let mut wishes =
            Vec::from_iter(variables.get("reasoning_effort").and_then(|level| effort(level).ok()));
        let levels =
            [&self.think, &self.reasoning.effort, &self.reasoning_effort, &self.output_config["effort"]];
        for level in levels.into_iter().filter(|level| !level.is_null()) {
            wishes.push(level.as_bool().map_or_else(|| effort(level), |is_on| Ok(switch(is_on)))?);
        }
        wishes.extend(flags.into_iter().flatten().map(switch));
        Ok(wishes.into_iter().min_by_key(|wish| (*wish != Think::Off, *wish == Think::On)))
    }

    fn schema(&self) -> Result<Option<Value>, ApiError> {
        let mut schemas = Vec::from_iter(match &self.format {
            Value::Object(_) => Some(self.format.clone()),
            format if format.is_null() || format == "" => None,
            format if format == "json" => Some(json!({ "type": "object" })),
            _ => {
                return Err(ApiError::bad_request(
                    "invalid format: expected \"json\" or a JSON Schema object",
                ));
            }
        });
        for format in
            [&self.response_format, &self.text["format"], &self.output_config["format"], &self.output_format]
        {
            schemas.extend(schema_of(format)?);
        }
        schemas.extend(self.json_schema.clone().map(Value::Object));
        schemas.dedup();
        ApiError::refuse_if(schemas.len() > 1, "two formats in one request; give one")?;
        Ok(schemas.pop())
    }
}

fn schema_of(format: &Value) -> Result<Option<Value>, ApiError> {
    let given =
        [&format["json_schema"]["schema"], &format["schema"]].into_iter().find(|schema| !schema.is_null());
    match (format["type"].as_str(), given) {
        _ if format.is_null() || *format == json!({}) => Ok(None),
        (Some("text"), _) => Ok(None),
        (Some("json_object" | "json_schema") | None, Some(schema)) => Ok(Some(schema.clone())),
        (Some("json_object"), None) => Ok(Some(json!({ "type": "object" }))),
        _ => Err(ApiError::bad_request(
            "the response format must be text, json_object, or json_schema with a schema",
        )),
    }
}

fn effort(level: &Value) -> Result<Think, ApiError> {
    match level.as_str().unwrap_or_default() {
        "none" => Ok(Think::Off),
        "minimal" => Ok(Think::Level("low".into())),
        "xhigh" | "ultra" => Ok(Think::Level("max".into())),
        level @ ("low" | "medium" | "high" | "max") => Ok(Think::Level(level.into())),
        _ => Err(ApiError::bad_request("invalid think level: it must be none, low, medium, high or max")),
    }
}

/// OpenAI's object, or llama-server's pairs. A text stands for each of its tokens, and `false` bans.
fn biases(given: Value) -> Result<Vec<(Pieces, f32)>, ApiError> {
    let invalid = || ApiError::bad_request("logit_bias must map token ids or texts to numbers, or to false");
    let by_key = |(key, bias): (String, Value)| [key.parse::<i64>().map_or(key.into(), Value::from), bias];
    let pairs: Option<Vec<[Value; 2]>> = match given {
        Value::Null => Some(Vec::new()),
        Value::Object(biases) => Some(biases.into_iter().map(by_key).collect()),
        listed => serde_json::from_value(listed).ok(),
    };
    let read = |[tokens, bias]: [Value; 2]| {
        let bias = bias.as_f64().or((bias == false).then_some(-100.0)).ok_or_else(invalid)? as f32;
        // From 100 on, the bias bans or compels a token, whatever the logits.
        Ok((
            Pieces::read(tokens, "a key of logit_bias")?,
            if bias.abs() >= 100.0 { bias.clamp(-1e6, 1e6) * (BAN / -100.0) } else { bias },
        ))
    };
    pairs.ok_or_else(invalid)?.into_iter().map(read).collect()
}
