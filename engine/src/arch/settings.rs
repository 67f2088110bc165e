//! The settings that transformers have in common.

use crate::graph::Heads;

/// What a model is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Task {
    /// Writing text: [`Model::generate`](crate::Model::generate).
    #[default]
    Generate,
    /// Turning texts into vectors: [`Model::embed`](crate::Model::embed).
    Embed,
    /// Scoring documents against a query: [`Model::rerank`](crate::Model::rerank).
    Rerank,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub task: Task,
    pub width: usize,
    /// Of the vectors that it makes, if that is its task.
    pub embedding_width: Option<usize>,
    pub feed_forward: usize,
    pub layers: usize,
    pub heads: Heads,
    pub epsilon: f32,
    /// Rows of the embedding table, which may be more than the tokenizer has tokens.
    pub vocabulary: usize,
    /// How many texts of a pair the model tells apart, or zero if it has no table for that.
    pub segments: usize,
    /// The context length that the model was trained for.
    pub context: usize,
}
