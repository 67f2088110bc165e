//! The settings of the sampler.

/// A setting that the sampler cannot work with.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{name} is {value}, and must be {rule}")]
pub struct OutOfRange {
    name: &'static str,
    value: f32,
    rule: &'static str,
}

/// A stage of sampling. Each has its settings in [`Sampling`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    Penalties,
    Dry,
    TopNSigma,
    TopK,
    TypicalP,
    TopP,
    MinP,
    Xtc,
    Temperature,
}

const USUAL_ORDER: [Stage; 9] = {
    use Stage::*;
    [Penalties, Dry, TopNSigma, TopK, TypicalP, TopP, MinP, Xtc, Temperature]
};
const MAX_STAGES: f32 = 32.0;
const MAX_BREAKERS: f32 = 64.0;
const MAX_BREAKER_BYTES: f32 = 64.0;

/// A token that would carry on a run that came before loses `multiplier * base ^ (length - allowed_length)`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Dry {
    /// Default 0, which turns it off.
    pub multiplier: f32,
    /// Default 1.75.
    pub base: f32,
    /// Shorter runs cost nothing. Default 2.
    pub allowed_length: usize,
    /// How many of the latest tokens it looks at. Default all.
    pub window: usize,
    /// No run goes across these. Default a newline, `:`, `"` and `*`.
    pub breakers: Vec<String>,
}

impl Default for Dry {
    fn default() -> Self {
        let breakers = ["\n", ":", "\"", "*"].map(String::from).into();
        Self { multiplier: 0.0, base: 1.75, allowed_length: 2, window: usize::MAX, breakers }
    }
}

impl Dry {
    pub(super) fn is_on(&self) -> bool {
        self.multiplier > 0.0 && self.base >= 1.0 && self.window > 0
    }
}

/// Keeps the answer's surprise near a target.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mirostat {
    /// Whether it is the first version, which fits Zipf's law to the logits. Default false.
    pub fits_zipf: bool,
    /// The target, in bits. Default 5.
    pub tau: f32,
    /// How fast it corrects itself. Default 0.1.
    pub eta: f32,
}

impl Default for Mirostat {
    fn default() -> Self {
        Self { fits_zipf: false, tau: 5.0, eta: 0.1 }
    }
}

/// How each token is chosen. The defaults are Ollama's, and the stages that it lacks are llama.cpp's.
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
    /// The penalty for repeating a run of tokens. Default none.
    pub dry: Dry,
    /// Keeps the logits within this many standard deviations of the largest; 0 keeps all. Default 0.
    pub top_n_sigma: f32,
    /// Keeps this many of the likeliest tokens; 0 keeps all. Default 40.
    pub top_k: usize,
    /// Keeps the most typical tokens, until their probabilities add up to this. Default 1.
    pub typical_p: f32,
    /// Keeps the fewest tokens whose probabilities add up to this. Default 0.9.
    pub top_p: f32,
    /// Keeps the tokens at least this likely, relative to the likeliest. Default 0.
    pub min_p: f32,
    /// How often, of the tokens that reach `xtc_threshold`, only the least likely is kept. Default 0.
    pub xtc_probability: f32,
    /// A probability. Default 0.1.
    pub xtc_threshold: f32,
    /// Divides the logits; 0 always takes the likeliest token that is left. Default 0.8.
    pub temperature: f32,
    /// The temperature moves this far either way, with the entropy. Default 0.
    pub dynatemp_range: f32,
    /// The power of the entropy in that. Default 1.
    pub dynatemp_exponent: f32,
    /// The stages that apply after the biases. Default all, in the order of these fields.
    pub order: Vec<Stage>,
    /// Takes the place of every stage but the biases and the temperature. Default none.
    pub mirostat: Option<Mirostat>,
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
            dry: Dry::default(),
            top_n_sigma: 0.0,
            top_k: 40,
            typical_p: 1.0,
            top_p: 0.9,
            min_p: 0.0,
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            temperature: 0.8,
            dynatemp_range: 0.0,
            dynatemp_exponent: 1.0,
            order: USUAL_ORDER.into(),
            mirostat: None,
            seed: None,
        }
    }
}

impl Sampling {
    /// Checks the settings, as a request does.
    pub fn validate(&self) -> Result<(), OutOfRange> {
        let mirostat = self.mirostat.unwrap_or_default();
        let breaker_bytes = self.dry.breakers.iter().map(String::len).max().unwrap_or(0);
        let unsigned = [
            ("dry_multiplier", self.dry.multiplier),
            ("dry_base", self.dry.base),
            ("top_n_sigma", self.top_n_sigma),
            ("xtc_probability", self.xtc_probability),
            ("xtc_threshold", self.xtc_threshold),
            ("dynatemp_range", self.dynatemp_range),
            ("dynatemp_exponent", self.dynatemp_exponent),
            ("mirostat_tau", mirostat.tau),
            ("mirostat_eta", mirostat.eta),
        ];
        let unsigned = unsigned.map(|(name, value)| (name, value, 0.0..=f32::MAX, "0 or more"));
        let rules = [
            ("the number of samplers", self.order.len() as f32, 0.0..=MAX_STAGES, "at most 32"),
            (
                "the number of DRY's breakers",
                self.dry.breakers.len() as f32,
                0.0..=MAX_BREAKERS,
                "at most 64",
            ),
            ("the length of a breaker", breaker_bytes as f32, 0.0..=MAX_BREAKER_BYTES, "at most 64 bytes"),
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
        match rules
            .into_iter()
            .chain(unsigned)
            .chain(biases)
            .find(|(_, value, range, _)| !range.contains(value))
        {
            Some((name, value, _, rule)) => Err(OutOfRange { name, value, rule }),
            None => Ok(()),
        }
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.is_plain() && (self.temperature == 0.0 || self.top_k == 1)
    }

    /// Whether `top_k` makes the first cut, and the likeliest token then always stays.
    fn is_plain(&self) -> bool {
        let reshapes = self.top_n_sigma > 0.0 || self.dynatemp_range > 0.0 || self.excludes_top_choices();
        self.order == USUAL_ORDER && self.mirostat.is_none() && !reshapes
    }

    /// No two tokens reach a threshold above a half.
    pub(super) fn excludes_top_choices(&self) -> bool {
        self.xtc_probability > 0.0 && self.xtc_threshold <= 0.5
    }

    /// How many tokens the biases and penalties may lower. None if any token at all may matter.
    pub(super) fn max_lowered(&self) -> Option<usize> {
        let window = if self.penalises() { self.penalty_window } else { 0 };
        let rewards =
            self.repeat_penalty < 1.0 || self.frequency_penalty < 0.0 || self.presence_penalty < 0.0;
        let raises = (window > 0 && rewards) || self.logit_bias.iter().any(|(_, bias)| *bias > 0.0);
        (!raises && self.is_plain() && !self.dry.is_on())
            .then(|| window.saturating_add(self.logit_bias.len()))
    }

    pub(super) fn penalises(&self) -> bool {
        let neutral =
            self.repeat_penalty == 1.0 && self.frequency_penalty == 0.0 && self.presence_penalty == 0.0;
        self.penalty_window > 0 && !neutral
    }
}
