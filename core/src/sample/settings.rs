//! The settings of the sampler.

/// A setting that the sampler cannot work with.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{name} is {value}, and must be {rule}")]
pub struct OutOfRange {
    name: &'static str,
    value: f32,
    rule: &'static str,
}

/// How each token is chosen. The stages apply in the order of these fields. The defaults are Ollama's.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Added to the logits of these tokens. Default none.
    pub logit_bias: Vec<(u32, f32)>,
    /// How many of the latest tokens the penalties look at, the prompt's included. Default 64.
    pub penalty_window: usize,
    /// Divides the positive logit of a token in the window, and multiplies a negative one. Default 1.
    pub repeat_penalty: f32,
    /// Subtracted from a token's logit for each time it is in the window. Default 0.
    pub frequency_penalty: f32,
    /// Subtracted from the logit of a token in the window. Default 0.
    pub presence_penalty: f32,
    /// Keeps this many of the likeliest tokens; 0 keeps all. Default 40.
    pub top_k: usize,
    /// Keeps the most typical tokens, until their probabilities add up to this. Default 1.
    pub typical_p: f32,
    /// Keeps the fewest tokens whose probabilities add up to this. Default 0.9.
    pub top_p: f32,
    /// Keeps the tokens at least this likely, relative to the likeliest. Default 0.
    pub min_p: f32,
    /// Divides the logits; 0 always takes the likeliest token. Default 0.8.
    pub temperature: f32,
    /// Makes the draws repeatable. Default none.
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            logit_bias: Vec::new(),
            penalty_window: 64,
            repeat_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            top_k: 40,
            typical_p: 1.0,
            top_p: 0.9,
            min_p: 0.0,
            temperature: 0.8,
            seed: None,
        }
    }
}

impl Sampling {
    /// Checks the settings, as a request does.
    pub fn validate(&self) -> Result<(), OutOfRange> {
        let rules = [
            ("temperature", self.temperature, 0.0..=f32::MAX, "0 or more"),
            ("typical_p", self.typical_p, 0.0..=1.0, "from 0 to 1"),
            ("top_p", self.top_p, 0.0..=1.0, "from 0 to 1"),
            ("min_p", self.min_p, 0.0..=1.0, "from 0 to 1"),
            ("repeat_penalty", self.repeat_penalty, f32::MIN_POSITIVE..=f32::MAX, "more than 0"),
            ("frequency_penalty", self.frequency_penalty, f32::MIN..=f32::MAX, "finite"),
            ("presence_penalty", self.presence_penalty, f32::MIN..=f32::MAX, "finite"),
        ];
        let biases =
            self.logit_bias.iter().map(|(_, bias)| ("a logit bias", *bias, f32::MIN..=f32::MAX, "finite"));
        match rules.into_iter().chain(biases).find(|(_, value, range, _)| !range.contains(value)) {
            Some((name, value, _, rule)) => Err(OutOfRange { name, value, rule }),
            None => Ok(()),
        }
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.temperature == 0.0 || self.top_k == 1
    }

    /// How many tokens the biases and penalties may lower. None if they may raise any.
    pub(super) fn max_lowered(&self) -> Option<usize> {
        let window = if self.penalises() { self.penalty_window } else { 0 };
        let rewards =
            self.repeat_penalty < 1.0 || self.frequency_penalty < 0.0 || self.presence_penalty < 0.0;
        let raises = (window > 0 && rewards) || self.logit_bias.iter().any(|(_, bias)| *bias > 0.0);
        (!raises).then(|| window.saturating_add(self.logit_bias.len()))
    }

    pub(super) fn penalises(&self) -> bool {
        let neutral =
            self.repeat_penalty == 1.0 && self.frequency_penalty == 0.0 && self.presence_penalty == 0.0;
        self.penalty_window > 0 && !neutral
    }
}
