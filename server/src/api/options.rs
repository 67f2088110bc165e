//! Ollama's `options`, which the other protocols' settings are also turned into.

use keel_engine::{LoadOptions, Mirostat, Request, Sampling, Stage};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::ApiError;
use super::typed::typed;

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
    draft_num_predict: Option<f64>,
    stop: Option<Vec<String>>,
    num_ctx: Option<f64>,
    num_gpu: Option<f64>,
    dry_multiplier: Option<f32>,
    dry_base: Option<f32>,
    dry_allowed_length: Option<f64>,
    dry_penalty_last_n: Option<f64>,
    dry_sequence_breakers: Option<Vec<String>>,
    xtc_probability: Option<f32>,
    xtc_threshold: Option<f32>,
    top_n_sigma: Option<f32>,
    dynatemp_range: Option<f32>,
    dynatemp_exponent: Option<f32>,
    /// Ollama's own `mirostat` has no effect there, and stays in many Modelfiles.
    mirostat_mode: Option<u8>,
    mirostat_tau: Option<f32>,
    mirostat_eta: Option<f32>,
    samplers: Option<Order>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a list of names, or a letter for each")]
enum Order {
    Letters(String),
    Names(Vec<String>),
}

/// llama.cpp's letter and names for each stage. The first name is the one that it reports.
pub(super) const STAGES: [(Stage, char, &[&str]); 9] = [
    (Stage::Penalties, 'e', &["penalties"]),
    (Stage::Dry, 'd', &["dry"]),
    (Stage::TopNSigma, 's', &["top_n_sigma", "top-n-sigma"]),
    (Stage::TopK, 'k', &["top_k", "top-k"]),
    (Stage::TypicalP, 'y', &["typ_p", "typ-p", "typ", "typical", "typical_p", "typical-p"]),
    (Stage::TopP, 'p', &["top_p", "top-p", "nucleus"]),
    (Stage::MinP, 'm', &["min_p", "min-p"]),
    (Stage::Xtc, 'x', &["xtc"]),
    (Stage::Temperature, 't', &["temperature", "temp"]),
];

impl Order {
    /// None for each that Keel lacks.
    fn stages(&self) -> Vec<Option<Stage>> {
        let found = |is_it: &dyn Fn(char, &[&str]) -> bool| {
            STAGES.into_iter().find(|(_, letter, names)| is_it(*letter, names)).map(|(stage, ..)| stage)
        };
        match self {
            Self::Letters(letters) => {
                letters.chars().map(|given| found(&|letter, _| letter == given)).collect()
            }
            Self::Names(names) => {
                names.iter().map(|given| found(&|_, names| names.contains(&&**given))).collect()
            }
        }
    }
}

const SMALLEST_CONTEXT: usize = 4;

impl Options {
    /// Later layers override earlier ones.
    pub(super) fn merge<const LAYERS: usize>(layers: [&Given; LAYERS]) -> Result<Self, ApiError> {
        let given = layers.into_iter().flatten().filter(|(_, value)| !value.is_null());
        typed(&given.map(|(name, value)| (name.clone(), value.clone())).collect(), "options.")
    }

    pub(super) fn for_loading(&self, defaults: &LoadOptions) -> LoadOptions {
        let mut options = defaults.clone();
        options.context = positive(self.num_ctx).map(|size| size.max(SMALLEST_CONTEXT)).or(options.context);
        options.gpu_layers =
            self.num_gpu.filter(|count| *count >= 0.0).map(|count| count as usize).or(options.gpu_layers);
        options
    }

    pub(super) fn forbids_drafts(&self) -> bool {
        self.draft_num_predict == Some(0.0)
    }

    /// How many leading tokens outlast a shift of the context.
    pub(super) fn kept(&self) -> usize {
        self.num_keep.map_or(4, all_if_negative)
    }

    /// Ollama takes this for no limit.
    pub(super) fn asks_for_no_tokens(&self) -> bool {
        self.num_predict == Some(0.0)
    }

    pub(super) fn names_unknown_sampler(&self) -> bool {
        self.samplers.as_ref().is_some_and(|order| order.stages().contains(&None))
    }

    /// Ollama checks no range, so a value beyond one counts as its nearest end.
    pub(super) fn apply(mut self, request: &mut Request) {
        let sampling = &mut request.sampling;
        self.apply_llamas(sampling);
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
        request.max_draft_tokens = self.draft_num_predict.map(all_if_negative);
        request.stop = self.stop.unwrap_or_default();
    }

    /// The samplers that only llama.cpp has. A negative value turns one off.
    fn apply_llamas(&mut self, sampling: &mut Sampling) {
        let mut mirostat = Mirostat::default();
        let dry = &mut sampling.dry;
        let floats = [
            (self.dry_multiplier, &mut dry.multiplier),
            (self.dry_base.filter(|base| *base >= 1.0), &mut dry.base),
            (self.xtc_probability, &mut sampling.xtc_probability),
            (self.xtc_threshold, &mut sampling.xtc_threshold),
            (self.top_n_sigma, &mut sampling.top_n_sigma),
            (self.dynatemp_range, &mut sampling.dynatemp_range),
            (self.dynatemp_exponent, &mut sampling.dynatemp_exponent),
            (self.mirostat_tau, &mut mirostat.tau),
            (self.mirostat_eta, &mut mirostat.eta),
        ];
        for (given, setting) in floats {
            *setting = given.map_or(*setting, |given| given.clamp(0.0, f32::MAX));
        }
        dry.allowed_length = self.dry_allowed_length.map_or(dry.allowed_length, |count| count as usize);
        dry.window = self.dry_penalty_last_n.map_or(dry.window, all_if_negative);
        if let Some(breakers) = self.dry_sequence_breakers.take() {
            dry.breakers = breakers;
        }
        if let Some(order) = &self.samplers {
            sampling.order = order.stages().into_iter().flatten().collect();
        }
        mirostat.fits_zipf = self.mirostat_mode == Some(1);
        sampling.mirostat = self.mirostat_mode.filter(|mode| *mode > 0).map(|_| mirostat);
    }
}

fn all_if_negative(count: f64) -> usize {
    if count < 0.0 { usize::MAX } else { count as usize }
}

fn positive(number: Option<f64>) -> Option<usize> {
    number.map(|number| number as usize).filter(|count| *count > 0)
}
