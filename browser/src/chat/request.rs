//! From the fields of a chat completion to the engine's request. One that is not known is refused, since ignoring it
//! would give another answer than was asked for.

use keel_engine::{Message, Request, Think, Tool, ToolCall, ToolChoice};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::{Failure, parse};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    messages: Vec<Turn>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    top_k: Option<usize>,
    min_p: Option<f32>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    seed: Option<i64>,
    stop: Option<Vec<String>>,
    response_format: Option<ResponseFormat>,
    tools: Option<Vec<ToolFields>>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    reasoning_effort: Option<String>,
    n: Option<usize>,
    logprobs: Option<bool>,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    content: Option<Value>,
    #[serde(alias = "reasoning_content")]
    reasoning: Option<String>,
    tool_calls: Option<Vec<CallFields>>,
    tool_call_id: Option<String>,
}

#[derive(Deserialize)]
struct CallFields {
    id: String,
    function: Called,
}

#[derive(Deserialize)]
struct Called {
    name: String,
    arguments: String,
}

#[derive(Deserialize)]
struct ToolFields {
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    description: Option<String>,
    #[serde(default)]
    parameters: Value,
    strict: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: NamedSchema },
}

#[derive(Deserialize)]
struct NamedSchema {
    schema: Value,
}

pub fn read(text: &str) -> Result<Request, Failure> {
    let fields: Fields = parse(text)?;
    if fields.n.is_some_and(|count| count != 1) || fields.logprobs == Some(true) {
        return Err(Failure::invalid("the package gives one choice, and no logprobs"));
    }
    if fields.messages.is_empty() {
        return Err(Failure::invalid("messages must have at least one item"));
    }
    let mut messages = Vec::new();
    for turn in fields.messages {
        messages.push(turn.into_message(&messages)?);
    }
    let mut request = Request::chat(messages);
    request.max_tokens = fields.max_completion_tokens.or(fields.max_tokens);
    request.stop = fields.stop.unwrap_or_default();
    request.schema = fields.response_format.and_then(|format| match format {
        ResponseFormat::Text => None,
        ResponseFormat::JsonObject => Some(json!({ "type": "object" })),
        ResponseFormat::JsonSchema { json_schema } => Some(json_schema.schema),
    });
    request.tools = fields.tools.into_iter().flatten().map(|tool| tool.function.into_tool()).collect();
    request.tool_choice = fields.tool_choice.map_or(Ok(ToolChoice::Auto), tool_choice)?;
    request.parallel_tool_calls = fields.parallel_tool_calls.unwrap_or(true);
    request.think =
        fields.reasoning_effort.map(|level| if level == "none" { Think::Off } else { Think::Level(level) });

    let sampling = &mut request.sampling;
    sampling.temperature = within("temperature", fields.temperature.unwrap_or(1.0), 0.0, f32::MAX)?;
    sampling.top_p = within("top_p", fields.top_p.unwrap_or(1.0), 0.0, 1.0)?;
    sampling.min_p = within("min_p", fields.min_p.unwrap_or(0.0), 0.0, 1.0)?;
    sampling.frequency_penalty =
        within("frequency_penalty", fields.frequency_penalty.unwrap_or(0.0), -2.0, 2.0)?;
    sampling.presence_penalty =
        within("presence_penalty", fields.presence_penalty.unwrap_or(0.0), -2.0, 2.0)?;
    sampling.top_k = fields.top_k.unwrap_or(sampling.top_k);
    sampling.seed = fields.seed.and_then(|seed| seed.try_into().ok());
    Ok(request)
}

fn within(name: &str, value: f32, least: f32, most: f32) -> Result<f32, Failure> {
    let range =
        if most == f32::MAX { format!("at least {least}") } else { format!("from {least} to {most}") };
    let outside = || Failure::invalid(format!("{name} is {value}, and must be {range}"));
    (least..=most).contains(&value).then_some(value).ok_or_else(outside)
}

fn tool_choice(choice: Value) -> Result<ToolChoice, Failure> {
    match (choice.as_str(), choice["function"]["name"].as_str()) {
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required"), _) => Ok(ToolChoice::Required),
        (_, Some(name)) => Ok(ToolChoice::Named(name.into())),
        _ => Err(Failure::invalid("tool_choice must be auto, none, required or a function with a name")),
    }
}

impl Function {
    fn into_tool(self) -> Tool {
        let mut tool = Tool::new(self.name, self.description.unwrap_or_default(), self.parameters);
        tool.strict = self.strict.unwrap_or(false);
        tool
    }
}

impl Turn {
    fn into_message(self, earlier: &[Message]) -> Result<Message, Failure> {
        let content = match self.content {
            Some(Value::String(text)) => Some(text),
            Some(Value::Array(parts)) => {
                let texts = parts.iter().map(|part| part["text"].as_str().filter(|_| part["type"] == "text"));
                texts.collect::<Option<Vec<_>>>().map(|texts| texts.join("\n"))
            }
            None if ["assistant", "tool"].contains(&self.role.as_str()) => Some(String::new()),
            _ => None,
        };
        let not_text = || Failure::invalid("a message's content must be text, or parts of the type text");
        let mut message = Message::new(self.role, content.ok_or_else(not_text)?);
        message.thinking = self.reasoning.unwrap_or_default();
        for CallFields { id, function: Called { name, arguments } } in self.tool_calls.into_iter().flatten() {
            let no_object =
                |_| Failure::invalid(format!("the arguments of the call {id:?} are not a JSON object"));
            message.tool_calls.push(ToolCall::new(
                &id,
                name,
                serde_json::from_str(&arguments).map_err(no_object)?,
            ));
        }
        if let Some(id) = self.tool_call_id {
            let call =
                earlier.iter().rev().flat_map(|message| &message.tool_calls).find(|call| call.id == id);
            (message.tool_name, message.tool_call_id) =
                (call.map(|call| call.name.clone()).unwrap_or_default(), id);
        }
        Ok(message)
    }
}
