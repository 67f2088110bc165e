//! A model's perplexity on a text, and its divergence from a reference, both as `llama-perplexity` measures them.

use std::io;
use std::path::Path;

use keel_core::sample::LogSoftmax;
use keel_shaders::layout::MAX_OUTPUTS;
use serde::Serialize;

use super::reference::{DEPTH, Reader, Shape, Writer};
use crate::error::{Error, Result};
use crate::{DeviceStatus, LoadOptions, Model, Source, TokenizeOptions};

const DEFAULT_CONTEXT: usize = 512;

/// What to score. A reference brings its own text and context, and any that are given must be the same.
pub struct Scoring<'a> {
    /// The text.
    pub text: Option<&'a str>,
    /// Tokens in a chunk.
    pub context: Option<usize>,
    /// The most chunks to score.
    pub chunks: Option<usize>,
    /// The file to compare with.
    pub reference: Option<&'a Path>,
    /// The file to save this model's distributions in.
    pub save: Option<&'a Path>,
    /// Whether that may replace one.
    pub force: bool,
}

/// The figures over the second half of each chunk.
#[derive(Debug, Serialize)]
pub struct Perplexity {
    /// The exponential of the mean surprise.
    pub perplexity: f64,
    /// Its standard error.
    pub error: f64,
    /// Tokens in a chunk.
    pub context: usize,
    /// How many chunks were scored.
    pub chunks: usize,
    /// How many tokens were.
    pub tokens: usize,
    /// Present if there was a reference.
    #[serde(flatten)]
    pub divergence: Option<Divergence>,
    /// What was measured.
    pub device: DeviceStatus,
}

/// How far a model is from a reference.
#[derive(Debug, Serialize)]
pub struct Divergence {
    /// The reference's own perplexity.
    pub reference_perplexity: f64,
    /// The Kullback-Leibler divergence from the reference, in nats.
    pub mean_divergence: f64,
    /// At the worst position.
    pub largest_divergence: f64,
    /// The fraction of positions where both find the same token likeliest.
    pub agreement: f64,
}

#[derive(Default)]
struct Sums {
    count: f64,
    surprise: f64,
    squares: f64,
    reference_surprise: f64,
    divergence: f64,
    largest_divergence: f64,
    agreed: f64,
}

impl Scoring<'_> {
    /// `progress` hears how many chunks are done, of how many, and the perplexity so far. It says whether to go on.
    pub fn run(
        &self,
        source: Source,
        options: &LoadOptions,
        mut progress: impl FnMut(usize, usize, f64) -> bool,
    ) -> Result<Perplexity> {
        if let Some(path) = self.save.filter(|path| !self.force && path.exists()) {
            return Err(Error::unwritable(path, &io::ErrorKind::AlreadyExists.into()));
        }
        let mut reference = self.reference.map(Reader::open).transpose()?;
        let context =
            self.context.or(reference.as_ref().map(|it| it.shape.context)).unwrap_or(DEFAULT_CONTEXT);
        let options = LoadOptions { context: Some(context), parallel: Some(MAX_OUTPUTS), ..options.clone() };
        let model = Model::load_with(source, &options)?;
        let tokens = self.tokens(&model, context, reference.as_ref())?;
        let shape = Shape { context, vocabulary: model.info().vocabulary, chunks: tokens.len() / context };
        let mut saved = self.save.map(|path| Writer::create(path, shape, &tokens)).transpose()?;

        let bos = model.tokenizer().inner().leading_token();
        let mut sums = Sums::default();
        for (index, chunk) in tokens.chunks(context).enumerate() {
            let seen = [&[bos.unwrap_or(chunk[0])], &chunk[1..context - 1]].concat();
            for (logits, &next) in
                model.logits(&seen, shape.first_scored())?.zip(&chunk[shape.first_scored() + 1..])
            {
                let logits = logits?;
                let softmax = LogSoftmax::new(&logits);
                let logprobs: Vec<f32> = (0..logits.len() as u32).map(|token| softmax.of(token)).collect();
                sums.add(next as usize, &logprobs, reference.as_mut().map(Reader::row).transpose()?);
                saved.iter_mut().try_for_each(|saved| saved.row(&logprobs))?;
            }
            super::honesty::require_sound_run(&options, &model.device())?;
            if !progress(index + 1, shape.chunks, sums.perplexity()) {
                return Err(Error::Invalid("it was interrupted".into()));
            }
        }
        saved.map(Writer::finish).transpose()?;
        Ok(Perplexity {
            perplexity: sums.perplexity(),
            error: sums.error(),
            context,
            chunks: shape.chunks,
            tokens: sums.count as usize,
            divergence: reference.map(|_| sums.divergence()),
            device: model.device(),
        })
    }

    /// A whole number of chunks.
    fn tokens(&self, model: &Model, context: usize, reference: Option<&Reader<'_>>) -> Result<Vec<u32>> {
        let options = TokenizeOptions { add_special: true, parse_special: false };
        let own = self.text.map(|text| model.tokenizer().tokenize(text, &options));
        let tokens = reference.map(|it| &it.tokens).or(own.as_ref()).map_or(&[][..], Vec::as_slice);
        let tokens = &tokens[..(tokens.len() / context).min(self.chunks.unwrap_or(usize::MAX)) * context];
        let rows = model.info().vocabulary;
        let problem = match reference.map(|it| it.shape) {
            _ if context < 4 || context > model.context() => {
                format!("the context is {context}, and must be from 4 to the model's {}", model.context())
            }
            Some(shape) if shape.context != context => {
                format!("the reference was made with a context of {}; leave the context out", shape.context)
            }
            Some(shape) if shape.vocabulary != rows => {
                format!(
                    "the reference is for {} tokens, and this model has {rows}; use its own",
                    shape.vocabulary
                )
            }
            _ if tokens.iter().any(|&token| token as usize >= rows) => {
                "the text has a token that the model lacks".into()
            }
            _ if own.as_ref().is_some_and(|own| !own.starts_with(tokens)) => {
                "the reference was made from other tokens than this text's; leave the text out".into()
            }
            _ if tokens.is_empty() => {
                let count = own.map_or(0, |own| own.len());
                format!(
                    "the text has {count} tokens, and a chunk takes {context}; give more, or a smaller context"
                )
            }
            _ => return Ok(tokens.into()),
        };
        Err(Error::Invalid(problem))
    }
}

impl Sums {
    fn add(&mut self, next: usize, logprobs: &[f32], reference: Option<Vec<f32>>) {
        let surprise = -f64::from(logprobs[next]);
        self.count += 1.0;
        self.surprise += surprise;
        self.squares += surprise * surprise;
        let Some(reference) = reference else { return };
        // The file knows nothing of what lies below its depth.
        let known = reference.iter().zip(logprobs).filter(|(expected, _)| **expected > -DEPTH);
        let divergence: f64 =
            known.map(|(expected, found)| f64::from(expected.exp() * (expected - found))).sum();
        let best = |row: &[f32]| (0..row.len()).rev().max_by(|a, b| row[*a].total_cmp(&row[*b]));
        self.reference_surprise -= f64::from(reference[next]);
        self.divergence += divergence;
        self.largest_divergence = self.largest_divergence.max(divergence);
        self.agreed += f64::from(best(&reference) == best(logprobs));
    }

    fn perplexity(&self) -> f64 {
        (self.surprise / self.count).exp()
    }

    fn error(&self) -> f64 {
        let variance = (self.squares / self.count - (self.surprise / self.count).powi(2)).max(0.0);
        self.perplexity() * (variance / (self.count - 1.0).max(1.0)).sqrt()
    }

    fn divergence(&self) -> Divergence {
        Divergence {
            reference_perplexity: (self.reference_surprise / self.count).exp(),
            mean_divergence: self.divergence / self.count,
            largest_divergence: self.largest_divergence,
            agreement: self.agreed / self.count,
        }
    }
}
