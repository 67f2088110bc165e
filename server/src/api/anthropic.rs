//! Anthropic's `/v1/messages`.

use std::time::Instant;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use keel_engine::{Event, FinishReason, Message, Summary, Think};
use serde::Deserialize;
use serde_json::{Value, json};

use super::answer::Answer;
use super::ask::{Ask, Prompt};
use super::backlog::Step;
use super::body::Body;
use super::error::ApiError;
use super::scope::Protocol;
use super::wire::{self, ToolFields};
use super::{Reply, Shared};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    messages: Vec<Turn>,
    system: Content,
    max_tokens: i64,
    stream: bool,
    tools: Vec<ToolFields>,
    tool_choice: Value,
    thinking: Value,
    output_config: Value,
    output_format: Value,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    content: Content,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of blocks")]
enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Blocks(Vec::new())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Block {
    #[serde(rename = "type")]
    kind: String,
    text: String,
    thinking: String,
    id: String,
    name: String,
    input: Value,
    tool_use_id: String,
    content: Content,
}

impl Content {
    /// Adds its results of tools, and then itself, unless it held nothing else.
    fn add_to(self, messages: &mut Vec<Message>, role: &str) -> Result<(), ApiError> {
        let blocks = match self {
            Self::Text(text) => vec![Block { kind: "text".into(), text, ..Block::default() }],
            Self::Blocks(blocks) => blocks,
        };
        let mut message = Message::new(role, "");
        let mut texts = Vec::new();
        for block in blocks {
            match block.kind.as_str() {
                "text" => texts.push(block.text),
                "thinking" | "redacted_thinking" => message.thinking += &block.thinking,
                "tool_use" => message.tool_calls.push(wire::call(&block.id, &block.name, &block.input)?),
                "tool_result" => {
                    let mut inner = Vec::new();
                    block.content.add_to(&mut inner, "tool")?;
                    let mut result = inner.pop().unwrap_or(Message::new("tool", ""));
                    result.tool_call_id = block.tool_use_id;
                    messages.push(result);
                }
                // Traces of a provider's own tools, which are left out as those tools are.
                kind if kind.ends_with("_tool_use")
                    || kind.ends_with("_tool_result")
                    || kind == "tool_reference" => {}
                _ => return Err(ApiError::unsupported("images, documents or other such blocks")),
            }
        }
        if !texts.is_empty() || message != Message::new(role, "") {
            message.content = texts.join("\n\n");
            messages.push(message);
        }
        Ok(())
    }
}

fn ask(body: Body, fields: Fields) -> Result<Ask, ApiError> {
    if fields.messages.is_empty() {
        return Err(ApiError::bad_request("messages is required"));
    }
    let mut messages = Vec::new();
    fields.system.add_to(&mut messages, "system")?;
    messages.retain(|system| !system.content.is_empty());
    for Turn { role, content } in fields.messages {
        content.add_to(&mut messages, &role.to_lowercase())?;
    }
    let think = match (fields.thinking["type"].as_str(), fields.output_config["effort"].as_str()) {
        (Some("disabled"), _) => Some(Think::Off),
        (_, Some(effort)) => Some(wire::effort(effort)?),
        (kind, None) => kind.map(|_| Think::On),
    };
    let formats = [&fields.output_config["format"], &fields.output_format];
    Ok(Ask {
        target: wire::target(&body, &[])?,
        prompt: Prompt::Chat(wire::name_results(messages)),
        schema: formats.into_iter().find_map(|format| format.get("schema").cloned()),
        tools: wire::tools(fields.tools),
        tool_choice: wire::tool_choice(&fields.tool_choice)?,
        one_call: fields.tool_choice["disable_parallel_tool_use"] == true,
        think,
        may_not_think: true,
        ..Ask::default()
    })
}

pub(super) async fn count_tokens(State(server): Shared, body: Body) -> Result<Json<Value>, ApiError> {
    let fields = body.fields()?;
    Ok(Json(json!({ "input_tokens": ask(body, fields)?.render(&server).await?.1 })))
}

pub(super) async fn messages(State(server): Shared, body: Body) -> Reply {
    let fields: Fields = body.fields()?;
    let started = Instant::now();
    if fields.max_tokens <= 0 {
        return Err(ApiError::bad_request("max_tokens is required and must be positive"));
    }
    let streams = fields.stream;
    let ask = ask(body, fields)?;
    let mut message = json!({
        "id": wire::id("msg_"), "type": "message", "role": "assistant", "model": ask.target.model, "content": [],
        "stop_reason": null, "stop_sequence": null, "usage": { "input_tokens": 0, "output_tokens": 0 },
    });
    let prepared = ask.prepare(&server).await?;
    if streams {
        // The first event gives the count.
        message["usage"]["input_tokens"] = prepared.render(&server).await?.1.into();
    }
    let mut answer = Answer::start(&server, prepared, 1, started).await?;
    let frames = wire::named_event(&json!({ "type": "message_start", "message": message }));
    let mut writer = Writer { message, blocks: Vec::new(), frames };
    if streams {
        return Ok(answer.stream(wire::EVENT_STREAM, move |step| writer.write(step)));
    }
    while let Some(step) = answer.next().await {
        writer.write(Ok(step?));
    }
    Ok(Json(writer.message).into_response())
}

/// Builds the message, and the events that tell of each change to it. The last block is open.
struct Writer {
    message: Value,
    blocks: Vec<Value>,
    frames: String,
}

impl Writer {
    fn write(&mut self, step: Step) -> String {
        match step {
            Ok((_, Event::Chunk(chunk))) => {
                self.add("thinking", &chunk.thinking);
                self.add("text", &chunk.text);
            }
            Ok((_, Event::ToolCall(call))) => {
                self.open(json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": {} }));
                let input = Value::Object(call.arguments);
                self.change(json!({ "type": "input_json_delta", "partial_json": input.to_string() }))["input"] =
                    input.clone();
            }
            Ok((_, Event::Done(summary))) => self.finish(summary),
            Ok(_) => {}
            Err(error) => self.send(&error.body(Protocol::Anthropic)),
        }
        std::mem::take(&mut self.frames)
    }

    /// `kind` names both the block and its field.
    fn add(&mut self, kind: &str, text: &str) {
        if text.is_empty() {
            return;
        }
        if self.blocks.last().is_none_or(|block| block["type"] != kind) {
            let mut block = json!({ "type": kind, kind: "" });
            if kind == "thinking" {
                block["signature"] = "".into();
            }
            self.open(block);
        }
        if let Value::String(whole) =
            &mut self.change(json!({ "type": format!("{kind}_delta"), kind: text }))[kind]
        {
            *whole += text;
        }
    }

    fn open(&mut self, block: Value) {
        self.close();
        self.send(
            &json!({ "type": "content_block_start", "index": self.blocks.len(), "content_block": block }),
        );
        self.blocks.push(block);
    }

    /// Sends a change to the open block, and gives that block.
    fn change(&mut self, delta: Value) -> &mut Value {
        let index = self.blocks.len() - 1;
        self.send(&json!({ "type": "content_block_delta", "index": index, "delta": delta }));
        &mut self.blocks[index]
    }

    fn close(&mut self) {
        if let Some(index) = self.blocks.len().checked_sub(1) {
            self.send(&json!({ "type": "content_block_stop", "index": index }));
        }
    }

    fn finish(&mut self, summary: Summary) {
        self.close();
        let reason = match summary.reason {
            FinishReason::Length => "max_tokens",
            _ if self.blocks.iter().any(|block| block["type"] == "tool_use") => "tool_use",
            _ if summary.stop.is_some() => "stop_sequence",
            _ => "end_turn",
        };
        let usage =
            json!({ "input_tokens": summary.prompt_tokens, "output_tokens": summary.answer_tokens() });
        let delta = json!({ "stop_reason": reason, "stop_sequence": summary.stop });
        self.send(&json!({ "type": "message_delta", "delta": delta, "usage": usage }));
        self.send(&json!({ "type": "message_stop" }));
        self.message["stop_reason"] = reason.into();
        self.message["stop_sequence"] = summary.stop.into();
        self.message["content"] = std::mem::take(&mut self.blocks).into();
        self.message["usage"] = usage;
    }

    fn send(&mut self, event: &Value) {
        self.frames += &wire::named_event(event);
    }
}
