//! Builds a response, and the events that tell of each change to it.

use std::time::SystemTime;

use keel_engine::{Chunk, Event, FinishReason, Summary, ToolCall};
use serde_json::{Value, json};

use super::call::OpenCall;
use crate::api::backlog::Step;
use crate::api::toolbox::Origins;
use crate::api::wire;

/// It is given the finished response, and says whether it has stored that.
pub(super) type Keeper = Box<dyn FnOnce(&Value) -> bool + Send>;

#[derive(Default)]
pub(super) struct Writer {
    pub response: Value,
    origins: Origins,
    keeper: Option<Keeper>,
    output: Vec<Value>,
    open: Option<Open>,
    call: Option<OpenCall>,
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
    pub(super) fn new(response: Value, origins: Origins, keeper: Option<Keeper>) -> Self {
        Self { response, origins, keeper, ..Self::default() }
    }

    pub(super) fn write(&mut self, step: Step) -> String {
        if self.sent == 0 {
            self.tell("created");
            self.tell("in_progress");
        }
        match step {
            // Codex counts only events as signs of life, and no comment.
            Ok((_, Event::Chunk(chunk))) if chunk == Chunk::default() => self.tell("in_progress"),
            Ok((_, Event::Chunk(chunk))) => {
                for (is_reasoning, text) in [(true, chunk.thinking), (false, chunk.text)] {
                    if !text.is_empty() {
                        self.add(is_reasoning, &text);
                    }
                }
            }
            Ok((_, Event::CallPiece(piece))) => {
                let mut call = self.open_call(&piece.id, &piece.name);
                let more = call.add(&piece.arguments);
                self.tell_of_arguments(&call, &more);
                self.call = Some(call);
            }
            Ok((_, Event::ToolCall(call))) => self.finish_call(&call),
            Ok((_, Event::Done(summary))) => self.finish(&summary),
            Ok(_) => {}
            Err(error) => {
                self.response["status"] = "failed".into();
                self.response["store"] = false.into();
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

    fn open_call(&mut self, id: &str, name: &str) -> OpenCall {
        self.call.take().unwrap_or_else(|| {
            self.close("completed");
            let call = OpenCall::new(id, self.origins.of(name));
            self.tell_of_item("output_item.added", json!({ "item": call.item("in_progress") }));
            call
        })
    }

    fn tell_of_arguments(&mut self, call: &OpenCall, more: &str) {
        if !more.is_empty() {
            self.tell_of_item(
                &format!("{}.delta", call.events()),
                json!({ "item_id": call.id, "delta": more }),
            );
        }
    }

    fn finish_call(&mut self, whole: &ToolCall) {
        let mut call = self.open_call(&whole.id, &whole.name);
        let rest = call.finish(whole);
        self.tell_of_arguments(&call, &rest);
        self.close_call(&call, "completed");
    }

    fn close_call(&mut self, call: &OpenCall, status: &str) {
        let (events, field, item) = (call.events(), call.field(), call.item(status));
        self.tell_of_item(
            &format!("{events}.done"),
            json!({ "item_id": call.id, "name": item["name"], field: item[field] }),
        );
        self.finish_item(item);
    }

    fn finish_item(&mut self, item: Value) {
        self.tell_of_item("output_item.done", json!({ "item": item }));
        self.output.push(item);
    }

    fn finish(&mut self, summary: &Summary) {
        let is_cut = summary.reason == FinishReason::Length;
        let status = if is_cut { "incomplete" } else { "completed" };
        let retracted = self.call.take();
        // Any start of free text looks whole, so a custom tool's item is never done.
        if let Some(call) = retracted.as_ref().filter(|call| !call.is_custom()) {
            self.close_call(call, status);
        }
        if retracted.is_none() && self.output.is_empty() && self.open.is_none() {
            self.add(false, "");
        }
        self.close(status);
        self.response["status"] = status.into();
        self.response["incomplete_details"] = is_cut.then(|| json!({ "reason": "max_output_tokens" })).into();
        self.response["completed_at"] = wire::unix_time(SystemTime::now()).into();
        self.response["output"] = std::mem::take(&mut self.output).into();
        self.response["usage"] = json!({
            "input_tokens": summary.prompt_tokens, "output_tokens": summary.answer_tokens(), "total_tokens": summary.tokens.len(),
            "input_tokens_details": {
                "cached_tokens": summary.prefill.cached_tokens, "cache_write_tokens": summary.prefill.cache_write_tokens,
            },
            "output_tokens_details": { "reasoning_tokens": summary.thinking_tokens },
        });
        self.response["store"] = self.keeper.take().is_some_and(|keep| keep(&self.response)).into();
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
