//! `/v1/responses`, without stored state.

use std::time::{Instant, SystemTime};

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use keel_engine::{Event, FinishReason, Message, Summary};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Content;
use crate::api::answer::Answer;
use crate::api::ask::{Ask, Prompt};
use crate::api::backlog::Step;
use crate::api::body::{self, Body};
use crate::api::error::ApiError;
use crate::api::{Reply, Shared, wire};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    input: Value,
    instructions: Option<String>,
    stream: bool,
    tools: Vec<Value>,
    tool_choice: Value,
    parallel_tool_calls: Option<bool>,
    text: Value,
    reasoning: Value,
    metadata: Value,
    max_output_tokens: Option<i64>,
    previous_response_id: Option<String>,
    conversation: Value,
    background: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    #[serde(rename = "type")]
    kind: String,
    role: String,
    content: Option<Content>,
    summary: Option<Content>,
    output: Option<Content>,
    call_id: String,
    name: String,
    arguments: Value,
}

fn conversation(instructions: Option<&str>, input: &Value) -> Result<Vec<Message>, ApiError> {
    let mut messages = Vec::from_iter(instructions.filter(|text| !text.is_empty()).map(Message::system));
    let items: Vec<Item> = match input {
        Value::String(text) => return Ok([messages, vec![Message::user(text)]].concat()),
        Value::Array(items) if !items.is_empty() => body::typed(input, "input")?,
        _ => return Err(ApiError::bad_request("input must be a string, or a list with at least one item")),
    };
    let text = |content: Option<Content>| content.map_or(Ok(String::new()), Content::into_text);
    let mut thinking = String::new();
    for item in items {
        match item.kind.as_str() {
            "" | "message" => messages.push(super::message(&item.role, text(item.content)?)),
            "reasoning" => thinking = text(item.summary)?,
            "function_call" => {
                let mut message =
                    messages.pop_if(|last| last.role == "assistant").unwrap_or(Message::assistant(""));
                message.tool_calls.push(wire::call(&item.call_id, &item.name, &item.arguments)?);
                messages.push(message);
            }
            "function_call_output" => {
                let mut message = Message::new("tool", text(item.output)?);
                message.tool_call_id = item.call_id;
                messages.push(message);
            }
            _ => {
                return Err(ApiError::unsupported(
                    "input items other than messages, reasoning, function calls and their output",
                ));
            }
        }
        if let Some(last) =
            messages.last_mut().filter(|last| last.role == "assistant" && item.kind != "reasoning")
        {
            last.thinking += &std::mem::take(&mut thinking);
        }
    }
    Ok(wire::name_results(messages))
}

pub(in crate::api) async fn create(State(server): Shared, body: Body) -> Reply {
    let fields: Fields = body.fields()?;
    let target = wire::target(&body, super::DEFAULTS)?;
    drop(body);
    let is_stateful =
        fields.previous_response_id.is_some() || !fields.conversation.is_null() || fields.background;
    ApiError::refuse_if(is_stateful, "stored responses; send the whole conversation as input")?;
    let or = |value: &Value, default: Value| if value.is_null() { default } else { value.clone() };
    let started = Instant::now();
    let mut response = json!({
        "id": wire::id("resp_"), "object": "response", "created_at": wire::unix_time(SystemTime::now()),
        "completed_at": null, "status": "in_progress", "incomplete_details": null, "error": null,
        "model": target.model, "output": [], "usage": null, "instructions": fields.instructions,
        "tools": fields.tools, "tool_choice": or(&fields.tool_choice, json!("auto")),
        "parallel_tool_calls": fields.parallel_tool_calls != Some(false),
        "text": or(&fields.text, json!({ "format": { "type": "text" } })), "reasoning": fields.reasoning,
        "max_output_tokens": fields.max_output_tokens, "metadata": or(&fields.metadata, json!({})),
        "previous_response_id": null, "truncation": "disabled", "store": false, "background": false,
        "presence_penalty": 0, "frequency_penalty": 0, "top_logprobs": 0, "max_tool_calls": null,
        "service_tier": "default", "safety_identifier": null, "prompt_cache_key": null,
    });
    let ask = Ask {
        target,
        prompt: Prompt::Chat(conversation(fields.instructions.as_deref(), &fields.input)?),
        schema: super::schema(&fields.text["format"])?,
        tools: wire::tools(body::typed(&response["tools"], "tools")?),
        tool_choice: wire::tool_choice(&fields.tool_choice)?,
        one_call: fields.parallel_tool_calls == Some(false),
        think: super::think(&fields.reasoning, None)?,
        may_not_think: true,
        ..Ask::default()
    };
    let streams = fields.stream;
    drop(fields);
    let prepared = ask.prepare(&server).await?;
    let sampling = &prepared.request.sampling;
    for (name, used) in [("temperature", sampling.temperature), ("top_p", sampling.top_p)] {
        // Through text, so that 0.2 does not gain the digits of its f32.
        response[name] = used.to_string().parse::<f64>().ok().into();
    }
    let mut answer = Answer::start(&server, prepared, 1, started).await?;
    let mut writer = Writer { response, output: Vec::new(), open: None, sent: 0, frames: String::new() };
    if streams {
        return Ok(answer.stream(wire::EVENT_STREAM, move |step| writer.write(step)));
    }
    while let Some(step) = answer.next().await {
        writer.write(Ok(step?));
    }
    Ok(Json(writer.response).into_response())
}

/// Builds the response, and the events that tell of each change to it.
struct Writer {
    response: Value,
    output: Vec<Value>,
    open: Option<Open>,
    sent: usize,
    frames: String,
}

/// The item that text is being added to.
struct Open {
    id: String,
    is_reasoning: bool,
    text: String,
}

impl Open {
    /// The stems of its events for parts and for text, and the name of the part's index.
    fn names(&self) -> [&'static str; 3] {
        match self.is_reasoning {
            true => ["reasoning_summary_part", "reasoning_summary_text", "summary_index"],
            false => ["content_part", "output_text", "content_index"],
        }
    }

    fn part(&self) -> Value {
        match self.is_reasoning {
            true => json!({ "type": "summary_text", "text": self.text }),
            false => json!({ "type": "output_text", "text": self.text, "annotations": [], "logprobs": [] }),
        }
    }

    fn item(&self, status: &str, parts: &[Value]) -> Value {
        match self.is_reasoning {
            true => json!({ "id": self.id, "type": "reasoning", "summary": parts }),
            false => {
                json!({ "id": self.id, "type": "message", "status": status, "role": "assistant", "content": parts })
            }
        }
    }
}

impl Writer {
    fn write(&mut self, step: Step) -> String {
        if self.sent == 0 {
            self.tell("created");
            self.tell("in_progress");
        }
        match step {
            Ok((_, Event::Chunk(chunk))) => {
                for (is_reasoning, text) in [(true, chunk.thinking), (false, chunk.text)] {
                    if !text.is_empty() {
                        self.add(is_reasoning, &text);
                    }
                }
            }
            Ok((_, Event::ToolCall(call))) => {
                self.close("completed");
                let id = wire::id("fc_");
                let arguments = json!(call.arguments).to_string();
                let mut item = json!({
                    "id": id, "type": "function_call", "status": "in_progress", "call_id": call.id, "name": call.name, "arguments": "",
                });
                self.tell_of_item("output_item.added", json!({ "item": item }));
                self.tell_of_item(
                    "function_call_arguments.delta",
                    json!({ "item_id": id, "delta": arguments }),
                );
                self.tell_of_item(
                    "function_call_arguments.done",
                    json!({ "item_id": id, "name": call.name, "arguments": arguments }),
                );
                item["status"] = "completed".into();
                item["arguments"] = arguments.into();
                self.finish_item(item);
            }
            Ok((_, Event::Done(summary))) => self.finish(&summary),
            Ok(_) => {}
            Err(error) => {
                self.response["status"] = "failed".into();
                self.response["error"] = json!({ "code": "server_error", "message": error.message });
                self.tell("failed");
            }
        }
        std::mem::take(&mut self.frames)
    }

    fn add(&mut self, is_reasoning: bool, text: &str) {
        if self.open.as_ref().is_some_and(|open| open.is_reasoning != is_reasoning) {
            self.close("completed");
        }
        let mut open = self.open.take().unwrap_or_else(|| {
            let open = Open {
                id: wire::id(if is_reasoning { "rs_" } else { "msg_" }),
                is_reasoning,
                text: String::new(),
            };
            self.tell_of_item("output_item.added", json!({ "item": open.item("in_progress", &[]) }));
            self.tell_of_part(&open, &format!("{}.added", open.names()[0]), ("part", open.part()));
            open
        });
        open.text += text;
        self.tell_of_part(&open, &format!("{}.delta", open.names()[1]), ("delta", text.into()));
        self.open = Some(open);
    }

    fn close(&mut self, status: &str) {
        let Some(open) = self.open.take() else { return };
        self.tell_of_part(&open, &format!("{}.done", open.names()[1]), ("text", open.text.as_str().into()));
        self.tell_of_part(&open, &format!("{}.done", open.names()[0]), ("part", open.part()));
        self.finish_item(open.item(status, &[open.part()]));
    }

    fn finish_item(&mut self, item: Value) {
        self.tell_of_item("output_item.done", json!({ "item": item }));
        self.output.push(item);
    }

    fn finish(&mut self, summary: &Summary) {
        let is_cut = summary.reason == FinishReason::Length;
        let status = if is_cut { "incomplete" } else { "completed" };
        if self.output.is_empty() && self.open.is_none() {
            self.add(false, "");
        }
        self.close(status);
        self.response["status"] = status.into();
        self.response["incomplete_details"] = is_cut.then(|| json!({ "reason": "max_output_tokens" })).into();
        self.response["completed_at"] = wire::unix_time(SystemTime::now()).into();
        self.response["output"] = std::mem::take(&mut self.output).into();
        self.response["usage"] = json!({
            "input_tokens": summary.prompt_tokens, "output_tokens": summary.answer_tokens(), "total_tokens": summary.tokens.len(),
            "input_tokens_details": { "cached_tokens": 0 }, "output_tokens_details": { "reasoning_tokens": 0 },
        });
        self.tell(status);
    }

    /// The response repeats the request's tools and metadata, so it is lent to the event and not copied.
    fn tell(&mut self, name: &str) {
        let event = Value::from_iter([("response", self.response.take())]);
        self.response = self.send(name, event)["response"].take();
    }

    fn tell_of_item(&mut self, name: &str, mut event: Value) {
        event["output_index"] = self.output.len().into();
        self.send(name, event);
    }

    fn tell_of_part(&mut self, open: &Open, name: &str, (field, value): (&str, Value)) {
        let mut event = json!({ "item_id": open.id, open.names()[2]: 0, field: value });
        if name.starts_with("output_text") {
            event["logprobs"] = json!([]);
        }
        self.tell_of_item(name, event);
    }

    fn send(&mut self, name: &str, mut event: Value) -> Value {
        event["type"] = format!("response.{name}").into();
        event["sequence_number"] = self.sent.into();
        self.sent += 1;
        self.frames += &wire::named_event(&event);
        event
    }
}
