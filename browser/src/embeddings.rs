//! OpenAI's embeddings.

use keel_engine::{EmbedOptions, Model};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::Failure;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    input: Vec<String>,
    dimensions: Option<usize>,
}

pub async fn embed(model: &Model, request: &str) -> Result<Value, Failure> {
    let Fields { input, dimensions } = serde_json::from_str(request)?;
    let mut options = EmbedOptions::default();
    options.dimensions = dimensions;
    let embeddings = model.embed_async(&input, &options).await?;
    let tokens: usize = embeddings.iter().map(|embedding| embedding.tokens).sum();
    let data = (embeddings.iter().enumerate()).map(
        |(index, embedding)| json!({ "object": "embedding", "index": index, "embedding": embedding.values }),
    );
    let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
    Ok(json!({ "object": "list", "data": data.collect::<Vec<_>>(), "usage": usage }))
}
