//! Ollama's `options`, which the other protocols' settings are also turned into.

use keel_engine::{LoadOptions, Request};
use serde::Deserialize;

/// All numbers are floats, because Ollama accepts a fraction for a count and truncates it.
/// Options that are not listed here are ignored, as Ollama ignores those it does not know.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Options {
    pub temperature: Option<f32>,
    pub top_k: Option<f64>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repeat_penalty: Option<f32>,
    pub repeat_last_n: Option<f64>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub seed: Option<f64>,
    pub num_predict: Option<f64>,
    pub stop: Option<Vec<String>>,
    pub num_ctx: Option<f64>,
    pub num_gpu: Option<f64>,
}

const SMALLEST_CONTEXT: usize = 4;

impl Options {
    pub(super) fn for_loading(&self, defaults: &LoadOptions) -> LoadOptions {
        let mut options = defaults.clone();
        options.context = positive(self.num_ctx).map(|size| size.max(SMALLEST_CONTEXT)).or(options.context);
        if self.num_gpu == Some(0.0) {
            options.device.list = Some("cpu".into());
        }
        options
    }

    pub(super) fn apply(self, request: &mut Request) {
        let sampling = &mut request.sampling;
        let floats = [
            (self.temperature, &mut sampling.temperature),
            (self.top_p, &mut sampling.top_p),
            (self.min_p, &mut sampling.min_p),
            (self.repeat_penalty, &mut sampling.repeat_penalty),
            (self.presence_penalty, &mut sampling.presence_penalty),
            (self.frequency_penalty, &mut sampling.frequency_penalty),
        ];
        for (given, setting) in floats {
            *setting = given.unwrap_or(*setting);
        }
        // A negative count means no limit: the cast makes it 0, which keeps every token.
        sampling.top_k = self.top_k.map_or(sampling.top_k, |count| count as usize);
        let window = self.repeat_last_n.map(|count| if count < 0.0 { usize::MAX } else { count as usize });
        sampling.penalty_window = window.unwrap_or(sampling.penalty_window);
        sampling.seed = self.seed.filter(|seed| *seed != -1.0).map(|seed| (seed as i64).cast_unsigned());
        request.max_tokens = positive(self.num_predict);
        request.stop = self.stop.unwrap_or_default();
    }
}

fn positive(number: Option<f64>) -> Option<usize> {
    number.map(|number| number as usize).filter(|count| *count > 0)
}
