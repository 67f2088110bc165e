//! Reranking, as Cohere, Jina, llama-server and Hugging Face's TEI have it.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use keel_engine::{Model, Relevance, RerankOptions, Task};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::Body;
use super::error::ApiError;
use super::scope::{self, Protocol};
use super::vectors::{MAX_TEXT_BYTES, compute};
use super::{Reply, Shared, wire};

/// Cohere's defaults, in the first version of its API and in the second.
const V1_CHUNKS: usize = 10;
const V2_TOKENS: usize = 4096;
const MAX_CHUNKS: usize = 128;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or an object with text")]
enum Document {
    Bare(String),
    Wrapped { text: String },
}

#[derive(Deserialize)]
struct Fields {
    query: String,
    documents: Option<Vec<Document>>,
    /// TEI's name for them, which also asks for its reply.
    texts: Option<Vec<Document>>,
    top_n: Option<usize>,
    #[serde(alias = "return_text")]
    return_documents: Option<bool>,
    max_tokens_per_doc: Option<std::num::NonZeroUsize>,
    max_chunks_per_doc: Option<std::num::NonZeroUsize>,
    truncate: Option<bool>,
    raw_scores: Option<bool>,
}

impl Fields {
    fn options(&self, protocol: Protocol) -> RerankOptions {
        let (chunks, tokens) = match protocol {
            Protocol::Cohere => (Some(MAX_CHUNKS), Some(V2_TOKENS)),
            Protocol::Llama => (self.truncate.map(|_| 1), None),
            _ => (Some(V1_CHUNKS), None),
        };
        let mut options = RerankOptions::default();
        if self.truncate != Some(false) {
            options.max_chunks = self.max_chunks_per_doc.map(|count| count.get().min(MAX_CHUNKS)).or(chunks);
            options.max_tokens = self.max_tokens_per_doc.map(usize::from).or(tokens);
        }
        options
    }
}

pub(super) async fn rerank(State(server): Shared, body: Body) -> Reply {
    let fields: Fields = body.fields()?;
    let target = wire::target(&body, &[])?;
    drop(body);
    let protocol = scope::protocol();
    let options = fields.options(protocol);
    let Fields { query, documents, texts, top_n, return_documents, raw_scores, .. } = fields;
    let query_bytes = query.len();
    if query_bytes > MAX_TEXT_BYTES {
        return Err(ApiError::bad_request(format!("query can have at most {MAX_TEXT_BYTES} bytes")));
    }
    let is_tei = documents.is_none();
    let documents =
        documents.or(texts).filter(|documents| !documents.is_empty() || protocol == Protocol::OpenAi);
    let documents =
        documents.ok_or_else(|| ApiError::bad_request("documents must have at least one text"))?;
    let texts: Vec<_> =
        documents.into_iter().map(|(Document::Bare(text) | Document::Wrapped { text })| text).collect();
    let work = move |model: &Model, texts: &[String]| model.rerank_with(&query, texts, &options);
    let scores = compute(&server, &target, Task::Rerank, texts.clone(), query_bytes, work).await?.0;

    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|a, b| scores[*b].score.total_cmp(&scores[*a].score));
    let returns_texts = return_documents.unwrap_or(protocol == Protocol::OpenAi && !is_tei);
    let results = order.into_iter().take(top_n.unwrap_or(usize::MAX)).map(|index| {
        let Relevance { score, truncated_tokens, truncated_query_tokens, .. } = scores[index];
        let score = if raw_scores.unwrap_or(protocol == Protocol::Llama) {
            score.into()
        } else {
            1.0 / (1.0 + (-f64::from(score)).exp())
        };
        let mut result = json!({ "index": index, if is_tei { "score" } else { "relevance_score" }: score });
        match &texts[index] {
            text if returns_texts && is_tei => result["text"] = json!(text),
            text if returns_texts => result["document"] = json!({ "text": text }),
            _ => {}
        }
        for (name, count) in
            [("truncated_tokens", truncated_tokens), ("truncated_query_tokens", truncated_query_tokens)]
        {
            wire::set(&mut result, name, (count > 0).then_some(count));
        }
        result
    });
    let results: Value = results.collect();
    let tokens: usize = scores.iter().map(|score| score.tokens).sum();
    let mut reply = match protocol {
        _ if is_tei => return Ok(Json(results).into_response()),
        Protocol::Cohere => {
            let meta = json!({ "api_version": { "version": "2" }, "tokens": { "input_tokens": tokens } });
            json!({ "id": scope::request_id(), "results": results, "meta": meta })
        }
        _ => {
            let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
            json!({ "object": "list", "model": target.model, "results": results, "usage": usage })
        }
    };
    let warnings = warnings(&scores);
    if !warnings.is_empty() {
        reply["meta"]["warnings"] = warnings.into();
    }
    Ok(Json(reply).into_response())
}

/// They cover the documents that `top_n` leaves out too, which may be missing because they were cut.
fn warnings(scores: &[Relevance]) -> Vec<String> {
    let query = scores.iter().map(|score| score.truncated_query_tokens).max().filter(|count| *count > 0);
    let query = query.map(|count| format!("the last {count} tokens of the query were cut"));
    let cut = scores.iter().enumerate().filter(|(_, score)| score.truncated_tokens > 0);
    let documents = cut.map(|(index, score)| {
        format!("the last {} tokens of document {index} were cut", score.truncated_tokens)
    });
    query.into_iter().chain(documents).collect()
}
