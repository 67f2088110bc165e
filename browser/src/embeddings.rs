//! OpenAI's embeddings.

use keel_engine::{EmbedOptions, Error, Model};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::{Failure, parse};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    input: Vec<String>,
    dimensions: Option<usize>,
    #[serde(default)]
    truncate: bool,
}

pub async fn embed(model: &Model, request: &str) -> Result<Value, Failure> {
    let Fields { input, dimensions, truncate } = parse(request)?;
    let mut options = EmbedOptions::default();
    (options.dimensions, options.truncate) = (dimensions, truncate);
    let embeddings = model.embed_async(&input, &options).await.map_err(|error| match error {
        Error::PromptTooLong { tokens, context, .. } => Failure::new(
            "context_length_exceeded",
            format!(
                "a text has {tokens} tokens, and the model reads {context}; split it, or give truncate: true"
            ),
        ),
        error => error.into(),
    })?;
    let tokens: usize = embeddings.iter().map(|embedding| embedding.tokens).sum();
    let data = (embeddings.iter().enumerate()).map(
        |(index, embedding)| json!({ "object": "embedding", "index": index, "embedding": embedding.values }),
    );
    let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
    Ok(json!({ "object": "list", "data": data.collect::<Vec<_>>(), "usage": usage }))
}
