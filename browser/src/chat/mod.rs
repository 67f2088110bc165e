//! OpenAI's chat completions, as the chunks of a stream. `package/completions.js` joins them where none is asked for.

mod request;

use futures_util::StreamExt;
use keel_engine::{Event, FinishReason, Model, Summary};
use serde_json::{Value, json};

use crate::failure::Failure;

/// The last part has `usage`.
pub async fn answer(model: &Model, request: &str, send: impl Fn(Value)) -> Result<(), Failure> {
    let mut events = model.generate(request::read(request)?)?.into_stream();
    let part = |delta: Value| json!({ "delta": delta, "finish_reason": null });
    send(part(json!({ "role": "assistant", "content": "" })));
    let mut calls = 0;
    while let Some(event) = events.next().await {
        match event? {
            Event::Chunk(chunk) => {
                for (field, text) in [("reasoning", chunk.thinking), ("content", chunk.text)] {
                    if !text.is_empty() {
                        send(part(json!({ field: text })));
                    }
                }
            }
            Event::ToolCall(call) => {
                let function = json!({ "name": call.name, "arguments": json!(call.arguments).to_string() });
                let call = json!({ "index": calls, "id": call.id, "type": "function", "function": function });
                send(part(json!({ "tool_calls": [call] })));
                calls += 1;
            }
            Event::Done(summary) => {
                let reason = match summary.reason {
                    FinishReason::Length => "length",
                    _ if calls > 0 => "tool_calls",
                    _ => "stop",
                };
                send(json!({ "delta": {}, "finish_reason": reason, "usage": usage(&summary) }));
            }
            _ => {}
        }
    }
    Ok(())
}

fn usage(summary: &Summary) -> Value {
    json!({
        "prompt_tokens": summary.prompt_tokens,
        "completion_tokens": summary.answer_tokens(),
        "total_tokens": summary.tokens.len(),
        "prompt_tokens_details": { "cached_tokens": summary.prefill.cached_tokens },
    })
}
