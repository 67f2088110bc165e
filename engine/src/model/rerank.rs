//! The relevance of documents to a query.

use super::Model;
use crate::arch::Task;
use crate::error::Result;

/// How to rerank. By default nothing is cut, and a pair that is longer than the context is refused.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RerankOptions {
    /// Scores a long document in up to this many chunks, and takes the best score. A query that leaves too little room
    /// is then cut to half of the context.
    pub max_chunks: Option<usize>,
    /// Reads only this many of a document's first tokens.
    pub max_tokens: Option<usize>,
}

/// How well one document answers a query.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Relevance {
    /// The model's logit: higher is better.
    pub score: f32,
    /// How many tokens the model read, the query's included.
    pub tokens: usize,
    /// How many chunks the document was scored in.
    pub chunks: usize,
    /// How many tokens were cut off the document's end.
    pub truncated_tokens: usize,
    /// And how many off the query's.
    pub truncated_query_tokens: usize,
}

impl Model {
    /// A score for each document, in order. The model's [`Task`] must be to rerank.
    #[cfg(not(target_family = "wasm"))]
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<Relevance>> {
        self.rerank_with(query, documents, &RerankOptions::default())
    }

    /// Like [`Model::rerank`], with options.
    #[cfg(not(target_family = "wasm"))]
    pub fn rerank_with(
        &self,
        query: &str,
        documents: &[impl AsRef<str>],
        options: &RerankOptions,
    ) -> Result<Vec<Relevance>> {
        pollster::block_on(self.rerank_async(query, documents, options))
    }

    /// The same scores for async code, with any runtime. Dropping the future cancels the work.
    pub async fn rerank_async(
        &self,
        query: &str,
        documents: &[impl AsRef<str>],
        options: &RerankOptions,
    ) -> Result<Vec<Relevance>> {
        self.require(Task::Rerank)?;
        let tokenizer = &self.prompter.tokenizer;
        let framing = tokenizer.framing();
        // Separators frame the pair, so neither text may bring its own.
        let whole_query = tokenizer.encode(query, false);
        let room = self.context().saturating_sub(framing.around(&[&[], &[]]).len());
        let mut results = Vec::new();
        let sequences = documents.iter().flat_map(|document| {
            let whole = tokenizer.encode(document.as_ref(), false);
            let document = &whole[..whole.len().min(options.max_tokens.unwrap_or(usize::MAX))];
            let (query, chunks) =
                match options.max_chunks.filter(|_| whole_query.len() + document.len() > room) {
                    Some(max_chunks) => {
                        let query = &whole_query[..whole_query.len().min(room / 2)];
                        (query, document.chunks((room - query.len()).max(1)).take(max_chunks).collect())
                    }
                    None => (&whole_query[..], vec![document]),
                };
            let chunks = if chunks.is_empty() { vec![&[][..]] } else { chunks };
            let pairs: Vec<_> = chunks.iter().map(|chunk| framing.around(&[query, chunk])).collect();
            results.push(Relevance {
                score: f32::MIN,
                tokens: pairs.iter().map(Vec::len).sum(),
                chunks: pairs.len(),
                truncated_tokens: whole.len() - chunks.iter().map(|chunk| chunk.len()).sum::<usize>(),
                truncated_query_tokens: whole_query.len() - query.len(),
            });
            let second = query.len() + framing.opening.iter().chain(&framing.separator).count();
            let second = (self.tells_segments_apart && framing.reopening.is_none()).then_some(second);
            pairs.into_iter().map(move |pair| (pair, second))
        });
        let mut scores = self.vectors(sequences).await?.into_iter().map(|scores| scores[0]);
        for result in &mut results {
            result.score = scores.by_ref().take(result.chunks).fold(f32::MIN, f32::max);
        }
        Ok(results)
    }
}
