//! Builds a message, and the events that tell of each change to it.

use keel_engine::{Chunk, Event, FinishReason, Prefill, Summary};
use serde_json::{Value, json};

use crate::api::backlog::Step;
use crate::api::scope::Protocol;
use crate::api::wire;

/// The last block is open.
#[derive(Default)]
pub(super) struct Writer {
    pub message: Value,
    blocks: Vec<Value>,
    /// How much has been sent of a call that is being written.
    argument_bytes: usize,
    frames: String,
}

impl Writer {
    pub(super) fn new(model: &str) -> Self {
        let message = json!({
            "id": wire::id("msg_"), "type": "message", "role": "assistant", "model": model, "content": [],
            "stop_reason": null, "stop_sequence": null,
        });
        Self { message, ..Self::default() }
    }

    pub(super) fn write(&mut self, step: Step) -> String {
        match step {
            Ok((_, Event::Prefill(prefill))) => {
                self.message["usage"] = usage(prefill, 0);
                self.send(&json!({ "type": "message_start", "message": self.message }));
            }
            Ok((_, Event::Chunk(chunk))) if chunk == Chunk::default() => {
                self.send(&json!({ "type": "ping" }))
            }
            Ok((_, Event::Chunk(chunk))) => {
                self.add("thinking", &chunk.thinking);
                self.add("text", &chunk.text);
            }
            Ok((_, Event::CallPiece(piece))) => {
                _ = self.add_arguments(&piece.id, &piece.name, &piece.arguments)
            }
            Ok((_, Event::ToolCall(call))) => {
                let input = Value::Object(call.arguments);
                let json = input.to_string();
                self.add_arguments(
                    &call.id,
                    &call.name,
                    json.get(self.argument_bytes..).unwrap_or_default(),
                )["input"] = input;
                self.argument_bytes = 0;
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

    fn add_arguments(&mut self, id: &str, name: &str, json: &str) -> &mut Value {
        if self.argument_bytes == 0 {
            self.open(json!({ "type": "tool_use", "id": id, "name": name, "input": {} }));
        }
        self.argument_bytes += json.len();
        self.change(json!({ "type": "input_json_delta", "partial_json": json }))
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
        let usage = usage(summary.prefill, summary.answer_tokens());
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

/// Anthropic's three counts of input add up to the prompt.
fn usage(Prefill { tokens, cached_tokens, cache_write_tokens, .. }: Prefill, output_tokens: usize) -> Value {
    json!({
        "input_tokens": tokens - cached_tokens - cache_write_tokens, "cache_read_input_tokens": cached_tokens,
        "cache_creation_input_tokens": cache_write_tokens, "output_tokens": output_tokens,
    })
}
