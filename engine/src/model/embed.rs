//! Embeddings, and the results that the engine gives for whole sequences.

use std::collections::VecDeque;
use std::sync::mpsc;

use futures_channel::mpsc::{UnboundedReceiver, unbounded};

use super::Model;
use crate::arch::Task;
use crate::error::{Error, Result};
use crate::generate::Work;

/// How many texts are with the engine at once, so that other callers get their turn.
const MAX_QUEUED: usize = 64;

/// How to embed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EmbedOptions {
    /// Cut a text that is longer than the context, instead of refusing it. Default false.
    pub truncate: bool,
    /// Keep only this many leading values. That suits only models that were trained for it.
    pub dimensions: Option<usize>,
    /// Scale each vector to a length of one. Default true.
    pub normalize: bool,
}

impl Default for EmbedOptions {
    fn default() -> Self {
        Self { truncate: false, dimensions: None, normalize: true }
    }
}

/// One text as a vector.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embedding {
    /// The vector.
    pub values: Vec<f32>,
    /// How many tokens the model read.
    pub tokens: usize,
    /// How many more were cut off.
    pub truncated_tokens: usize,
}

impl Model {
    /// A vector for each text, in order. The model's [`Task`] must be to embed.
    #[cfg(not(target_family = "wasm"))]
    pub fn embed(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Vec<Embedding>> {
        pollster::block_on(self.embed_async(texts, options))
    }

    /// The same vectors for async code, with any runtime. Dropping the future cancels the work.
    pub async fn embed_async(
        &self,
        texts: &[impl AsRef<str>],
        options: &EmbedOptions,
    ) -> Result<Vec<Embedding>> {
        self.require(Task::Embed)?;
        let width = self.info.width;
        let dimensions = options.dimensions.unwrap_or(width);
        if !(1..=width).contains(&dimensions) {
            return Err(Error::Invalid(format!("dimensions is {dimensions}, and must be from 1 to {width}")));
        }
        let framing = self.prompter.tokenizer.framing();
        let mut counts = Vec::new();
        let room = self.context().saturating_sub(framing.around(&[&[]]).len());
        let sequences = texts.iter().map(|text| {
            let ids = self.prompter.tokenizer.encode(text.as_ref(), true);
            let kept = if options.truncate { ids.len().min(room) } else { ids.len() };
            let framed = framing.around(&[&ids[..kept]]);
            counts.push((framed.len(), ids.len() - kept));
            (framed, None)
        });
        let embeddings = self.vectors(sequences).await?.into_iter().zip(counts).map(
            |(mut values, (tokens, truncated_tokens))| {
                values.truncate(dimensions);
                if options.normalize {
                    let length = values.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
                    values.iter_mut().for_each(|value| *value /= length);
                }
                Embedding { values, tokens, truncated_tokens }
            },
        );
        Ok(embeddings.collect())
    }

    pub(super) fn require(&self, wanted: Task) -> Result<()> {
        let [made_for, asked] = [self.info.task, wanted].map(|task| match task {
            Task::Generate => "write text",
            Task::Embed => "make embeddings",
            Task::Rerank => "rerank documents",
        });
        let mismatch =
            || Error::Invalid(format!("this model was made to {made_for}; use another to {asked}"));
        (self.info.task == wanted).then_some(()).ok_or_else(mismatch)
    }

    /// The logits after each of `tokens` from the one at `first` on. The engine keeps only a few ahead of the reader.
    pub(crate) fn logits(
        &self,
        tokens: &[u32],
        first: usize,
    ) -> Result<impl Iterator<Item = Result<Vec<f32>>> + use<>> {
        self.require(Task::Generate)?;
        self.require_computable(tokens)?;
        let (rows, reader) = mpsc::sync_channel(MAX_QUEUED);
        let positions = first..tokens.len();
        self.engine.send(tokens.into(), Work::Logits { positions: positions.clone(), rows })?;
        Ok(positions.map(move |_| reader.recv().unwrap_or(Err(Error::Stopped))))
    }

    fn require_computable(&self, tokens: &[u32]) -> Result<()> {
        if tokens.len() > self.context() {
            return Err(Error::PromptTooLong {
                tokens: tokens.len(),
                image_tokens: 0,
                context: self.context(),
            });
        }
        if tokens.is_empty() || tokens.iter().any(|&id| id as usize >= self.info.vocabulary) {
            return Err(Error::Invalid("a text is empty, or has a token that the model lacks".into()));
        }
        Ok(())
    }

    pub(super) async fn vectors(
        &self,
        sequences: impl Iterator<Item = (Vec<u32>, Option<usize>)>,
    ) -> Result<Vec<Vec<f32>>> {
        let mut queued = VecDeque::new();
        let mut vectors = Vec::new();
        let wait =
            async |mut vector: UnboundedReceiver<_>| vector.recv().await.unwrap_or(Err(Error::Stopped));
        for (tokens, second) in sequences {
            self.require_computable(&tokens)?;
            let (result, vector) = unbounded();
            self.engine.send(tokens, Work::Vector { second, result })?;
            queued.push_back(vector);
            if queued.len() == MAX_QUEUED
                && let Some(oldest) = queued.pop_front()
            {
                vectors.push(wait(oldest).await?);
            }
        }
        for vector in queued {
            vectors.push(wait(vector).await?);
        }
        Ok(vectors)
    }
}
