//! Small seeded models, checked against the answers that llama.cpp and `transformers` gave for them.

use std::path::Path;

use keel_shaders::{Capabilities, VARIANTS, Variant};
use serde::Deserialize;

use crate::error::{Error, Problem, ProblemKind, Result};
use crate::{DeviceOptions, EmbedOptions, Event, Input, Model, Request, Source};

/// For a log-probability or a reranker's score.
pub const TOLERANCE: f32 = 0.05;
/// The same, where activations or the KV cache are rounded to eight bits.
pub const INT8_TOLERANCE: f32 = 0.3;
const LEAST_COSINE: f32 = 0.999;

/// A model, and what another program made of it.
pub struct Fixture {
    /// Its file or folder, and then those of its adapters, joined by `+`.
    pub name: String,
    /// The model, with those adapters.
    pub source: Source,
    expected: Expected,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Expected {
    Continuations(Vec<Continuation>),
    Vectors { texts: Vec<String>, vectors: Vec<Vec<f32>> },
    Scores { query: String, texts: Vec<String>, scores: Vec<f32> },
}

#[derive(Deserialize)]
struct Continuation {
    text: String,
    tokens: Vec<u32>,
    /// The top five at each step of the greedy continuation.
    tops: Vec<Vec<(u32, f32)>>,
}

impl Fixture {
    /// Every one in a copy of `tests/fixtures`.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let folders = ["", "architectures", "encoders"].map(|name| folder.join(name));
        let lists = folders.iter().map(|folder| Self::listed(folder, &folder.join("answers.json")));
        Ok(lists.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// The models of `folder` whose answers the file `list` holds.
    pub fn listed(folder: &Path, list: &Path) -> Result<Vec<Self>> {
        let unreadable = |cause: &dyn std::fmt::Display| Error::Model {
            path: list.into(),
            problems: vec![Problem::new(
                ProblemKind::Unreadable,
                cause.to_string(),
                "use the fixtures of this release",
            )],
        };
        let bytes = std::fs::read(list).map_err(|cause| unreadable(&cause))?;
        let answers: serde_json::Map<_, _> =
            serde_json::from_slice(&bytes).map_err(|cause| unreadable(&cause))?;
        let fixture = |(name, expected): (String, serde_json::Value)| {
            let mut sources = name.split('+').map(|name| Source::from(folder.join(name)));
            let model = sources.next().unwrap_or_else(|| folder.into());
            let source = sources.fold(model, Source::with_adapter);
            Ok(Self {
                name,
                source,
                expected: serde_json::from_value(expected).map_err(|cause| unreadable(&cause))?,
            })
        };
        answers.into_iter().map(fixture).collect()
    }

    /// The largest difference that passes, where that of a log-probability is `tolerance`.
    pub fn limit(&self, tolerance: f32) -> f32 {
        if matches!(self.expected, Expected::Vectors { .. }) { 1.0 - LEAST_COSINE } else { tolerance }
    }

    /// The largest difference of a log-probability or a score, or one less the smallest cosine.
    /// It is `f32::MAX` if the results cannot be compared at all.
    pub fn difference(&self, model: &Model) -> Result<f32> {
        let (differences, count): (Vec<f32>, _) = match &self.expected {
            Expected::Continuations(cases) => {
                // They run together, as one ragged batch.
                let started =
                    cases.iter().map(|case| model.generate(case.request())).collect::<Result<Vec<_>>>()?;
                let each = cases
                    .iter()
                    .zip(started)
                    .map(|(case, answer)| Ok(case.difference(answer.collect::<Result<_>>()?)));
                (each.collect::<Result<_>>()?, cases.len())
            }
            Expected::Vectors { texts, vectors } => {
                let cosine = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
                let found = model.embed(texts, &EmbedOptions::default())?;
                (
                    found.iter().zip(vectors).map(|(a, b)| (1.0 - cosine(&a.values, b)).abs()).collect(),
                    texts.len(),
                )
            }
            Expected::Scores { query, texts, scores } => (
                model.rerank(query, texts)?.iter().zip(scores).map(|(a, b)| (a.score - b).abs()).collect(),
                texts.len(),
            ),
        };
        let is_comparable =
            count > 0 && differences.len() == count && differences.iter().all(|one| one.is_finite());
        Ok(if is_comparable { differences.into_iter().fold(0.0, f32::max) } else { f32::MAX })
    }
}

impl Continuation {
    fn request(&self) -> Request {
        let mut request = Request::new(Input::Text(self.text.clone()));
        (request.max_tokens, request.logprobs, request.ignore_end) = (Some(self.tops.len()), Some(100), true);
        request.sampling.temperature = 0.0;
        request
    }

    fn difference(&self, mut events: Vec<Event>) -> f32 {
        let Some(Event::Done(summary)) = events.pop() else { return f32::INFINITY };
        if summary.tokens[..summary.prompt_tokens] != self.tokens || events.len() != self.tops.len() {
            return f32::INFINITY;
        }
        let mut largest = 0f32;
        for (event, top) in events.iter().zip(&self.tops) {
            let Event::Chunk(chunk) = event else { return f32::INFINITY };
            for (id, expected) in top {
                let found = chunk.alternatives.iter().find(|token| token.id == *id);
                largest = largest.max(found.map_or(f32::INFINITY, |token| (token.logprob - expected).abs()));
            }
            // A near tie went the other way, so later steps continue other text.
            if chunk.alternatives.first().map(|token| token.id) != top.first().map(|(id, _)| *id) {
                break;
            }
        }
        largest
    }
}

/// The names of the rungs, from the bottom up.
pub fn rungs() -> Vec<&'static str> {
    ["core"].into_iter().chain(Capabilities::LADDER.into_iter().rev().map(|(name, _)| name)).collect()
}

/// Has a model use the rung of this name wherever it can, and none above it. Gives the tolerance there.
pub fn hold_to_rung(name: &str, options: &mut DeviceOptions) -> f32 {
    let above: Vec<_> =
        Capabilities::LADDER.into_iter().map(|(rung, _)| rung).take_while(|rung| *rung != name).collect();
    let on_it = VARIANTS.iter().filter(|variant| variant.needs.names().first() == Some(&name));
    // Other geometries of the same source would take as long again to compile.
    let mut firsts: Vec<&Variant> = on_it.collect();
    firsts.dedup_by_key(|variant| (variant.kernel, variant.needs));
    options.disable = Some(above.join(","));
    options.kernels = Some(firsts.iter().map(|variant| variant.name).collect::<Vec<_>>().join(","));
    if name == "dot" { INT8_TOLERANCE } else { TOLERANCE }
}
