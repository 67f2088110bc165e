//! Ollama's `options`, which the other protocols' settings are also turned into.

use keel_engine::{LoadOptions, Request};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::body;
use super::error::ApiError;

/// Options as a request or a Modelfile gives them.
pub(super) type Given = Map<String, Value>;

/// Counts are floats, because Ollama accepts a fraction for one and truncates it.
/// Clients send many others, which set up Ollama's own runner.
#[derive(Debug, Deserialize)]
pub(super) struct Options {
    temperature: Option<f32>,
    top_k: Option<f64>,
    typical_p: Option<f32>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repeat_penalty: Option<f32>,
    repeat_last_n: Option<f64>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    seed: Option<serde_json::Number>,
    num_predict: Option<f64>,
    num_keep: Option<f64>,
    stop: Option<Vec<String>>,
    num_ctx: Option<f64>,
    num_gpu: Option<f64>,
}

const SMALLEST_CONTEXT: usize = 4;

impl Options {
    /// Later layers override earlier ones.
    pub(super) fn merge<const LAYERS: usize>(layers: [&Given; LAYERS]) -> Result<Self, ApiError> {
        let given = layers.into_iter().flatten().filter(|(_, value)| !value.is_null());
        body::typed(&given.map(|(name, value)| (name.clone(), value.clone())).collect(), "options.")
    }

    pub(super) fn for_loading(&self, defaults: &LoadOptions) -> LoadOptions {
        let mut options = defaults.clone();
        options.context = positive(self.num_ctx).map(|size| size.max(SMALLEST_CONTEXT)).or(options.context);
        options.gpu_layers = self.num_gpu.filter(|count| *count >= 0.0).map(|count| count as usize);
        options
    }

    /// How many leading tokens outlast a shift of the context.
    pub(super) fn kept(&self) -> usize {
        self.num_keep.map_or(4, all_if_negative)
    }

    /// Ollama checks no range, so a value beyond one counts as its nearest end.
    pub(super) fn apply(self, request: &mut Request) {
        let sampling = &mut request.sampling;
        let floats = [
            (self.temperature, &mut sampling.temperature, 0.0, f32::MAX),
            (self.typical_p, &mut sampling.typical_p, 0.0, 1.0),
            (self.top_p, &mut sampling.top_p, 0.0, 1.0),
            (self.min_p, &mut sampling.min_p, 0.0, 1.0),
            (
                self.repeat_penalty.filter(|penalty| *penalty > 0.0),
                &mut sampling.repeat_penalty,
                1e-6,
                f32::MAX,
            ),
            (self.presence_penalty, &mut sampling.presence_penalty, f32::MIN, f32::MAX),
            (self.frequency_penalty, &mut sampling.frequency_penalty, f32::MIN, f32::MAX),
        ];
        for (given, setting, least, most) in floats {
            *setting = given.map_or(*setting, |given| given.clamp(least, most));
        }
        // A negative count means no limit: the cast makes it 0, which keeps every token.
        sampling.top_k = self.top_k.map_or(sampling.top_k, |count| count as usize);
        sampling.penalty_window = self.repeat_last_n.map_or(sampling.penalty_window, all_if_negative);
        let seed = self.seed.and_then(|seed| seed.as_i128().or(seed.as_f64().map(|seed| seed as i128)));
        sampling.seed = seed.filter(|seed| *seed != -1).map(|seed| seed as u64);
        request.max_tokens = positive(self.num_predict);
        request.stop = self.stop.unwrap_or_default();
    }
}

fn all_if_negative(count: f64) -> usize {
    if count < 0.0 { usize::MAX } else { count as usize }
}

fn positive(number: Option<f64>) -> Option<usize> {
    number.map(|number| number as usize).filter(|count| *count > 0)
}
