//! The parts of a reply that the protocols spell alike.

use keel_engine::{Chunk, FinishReason, Summary, TokenLogprob};
use serde_json::{Value, json};

pub(super) fn text(chunks: &[Chunk]) -> String {
    chunks.iter().map(|chunk| chunk.text.as_str()).collect()
}

pub(super) fn reason(summary: &Summary) -> &'static str {
    if summary.reason == FinishReason::Length { "length" } else { "stop" }
}

/// A list with an item for each token, or none if they were not asked for.
pub(super) fn logprobs(chunks: &[Chunk]) -> Option<Value> {
    let describe = |token: &TokenLogprob| json!({ "token": String::from_utf8_lossy(&token.bytes), "logprob": token.logprob, "bytes": token.bytes });
    let item = |chunk: &Chunk| {
        let mut item = describe(chunk.token.as_ref()?);
        item["top_logprobs"] = chunk.alternatives.iter().map(describe).collect();
        Some(item)
    };
    Some(chunks.iter().filter_map(item).collect::<Vec<_>>())
        .filter(|items| !items.is_empty())
        .map(Value::from)
}
