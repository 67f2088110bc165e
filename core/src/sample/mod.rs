//! Chooses each token from the model's logits.

mod candidates;
mod dry;
mod logprobs;
mod mirostat;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use candidates::{Candidate, finite, keep_best, logit_of};
pub use dry::Spelling;
pub use logprobs::LogSoftmax;
use rustc_hash::FxHashMap;
pub use settings::{Dry, Mirostat, OutOfRange, Sampling, Stage};

use crate::batch::{Draw, Prediction, Readback};

pub struct Sampler {
    settings: Sampling,
    spelling: Arc<dyn Spelling>,
    random: fastrand::Rng,
    candidates: Vec<Candidate>,
    /// Mirostat's state.
    max_surprise: f64,
}

impl Sampler {
    /// `entropy` is the seed, unless the settings have one.
    pub fn new(settings: Sampling, entropy: u64, spelling: Arc<dyn Spelling>) -> Self {
        let random = fastrand::Rng::with_seed(settings.seed.unwrap_or(entropy));
        let max_surprise = settings.mirostat.map_or(0.0, |mirostat| 2.0 * f64::from(mirostat.tau));
        Self { settings, spelling, random, candidates: Vec::new(), max_surprise }
    }

    /// The least that the device must hand over for the draw to be what all the logits would give.
    pub fn readback(&self) -> Readback {
        let kept = if self.settings.is_greedy() { 1 } else { self.settings.top_k };
        // Each token that is lowered may let one more into the top.
        match self.settings.max_lowered().filter(|_| kept > 0).map(|lowered| lowered.saturating_add(kept)) {
            Some(1) => Readback::Best,
            Some(count @ ..=Readback::MAX_CANDIDATES) => Readback::Candidates(count),
            _ => Readback::Logits,
        }
    }

    /// What it will do after `ahead` more tokens, if the device can do the same.
    pub fn draw_ahead(&self, ahead: usize) -> Option<Draw> {
        let Sampling { top_k, typical_p, top_p, min_p, temperature, .. } = self.settings;
        if self.settings.max_lowered() != Some(0) {
            return None;
        }
        if self.settings.is_greedy() {
            return Some(Draw::GREEDY);
        }
        let mut random = self.random.clone();
        let uniform = std::iter::repeat_with(|| random.f64()).nth(ahead)?;
        let is_simple = typical_p == 1.0 && (1..=Readback::MAX_CANDIDATES).contains(&top_k);
        is_simple.then_some(Draw { top_k, top_p, min_p, temperature, uniform })
    }

    /// Applies each stage of [`Sampling`], and draws. `history` is the sequence so far, and the logits are finite.
    pub fn sample(&mut self, prediction: &Prediction, history: &[u32]) -> u32 {
        if self.readback() == Readback::Best {
            return prediction.best;
        }
        self.list(prediction);
        self.draw(history)
    }

    /// Like [`Sampler::sample`], as if the model had only the tokens that are allowed.
    pub fn sample_among(
        &mut self,
        prediction: &Prediction,
        history: &[u32],
        is_allowed: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        self.list(prediction);
        self.candidates.retain(|candidate| is_allowed(candidate.token));
        (!self.candidates.is_empty()).then(|| self.draw(history))
    }

    /// Lists the candidates in the order of their tokens, with their biases.
    fn list(&mut self, Prediction { logits, candidates, .. }: &Prediction) {
        let candidate = |(token, logit)| Candidate { token, logit };
        self.candidates.clear();
        if logits.is_empty() {
            self.candidates.extend(candidates.iter().copied().map(candidate));
            self.candidates.sort_unstable_by_key(|candidate| candidate.token);
        } else {
            self.candidates.extend((0..).zip(logits.iter().copied()).map(candidate));
        }
        for &(token, bias) in &self.settings.logit_bias {
            if let Some(logit) = logit_of(&mut self.candidates, token) {
                *logit = finite(*logit + bias);
            }
        }
    }

    fn draw(&mut self, history: &[u32]) -> u32 {
        if let [only] = self.candidates[..] {
            return only.token;
        }
        if let Some(mirostat) = self.settings.mirostat {
            candidates::apply_temperature(&mut self.candidates, self.settings.temperature);
            return mirostat.draw(&mut self.candidates, &mut self.max_surprise, self.random.f64());
        }
        for index in 0..self.settings.order.len() {
            self.apply(self.settings.order[index], history);
        }
        candidates::draw(&self.candidates, self.random.f64()).token
    }

    fn apply(&mut self, stage: Stage, history: &[u32]) {
        let Self { settings, candidates, .. } = self;
        match stage {
            Stage::Penalties if settings.penalises() => penalise(candidates, settings, history),
            Stage::Dry if settings.dry.is_on() => {
                candidates.sort_unstable_by_key(|candidate| candidate.token);
                for (token, penalty) in settings.dry.penalties(history, &*self.spelling) {
                    logit_of(candidates, token)
                        .into_iter()
                        .for_each(|logit| *logit = finite(*logit - penalty));
                }
            }
            Stage::TopNSigma if settings.top_n_sigma > 0.0 => {
                candidates::keep_within_sigmas(candidates, settings.top_n_sigma);
            }
            Stage::TopK => keep_best(candidates, if settings.is_greedy() { 1 } else { settings.top_k }),
            Stage::TypicalP if settings.typical_p < 1.0 => {
                candidates::keep_typical(candidates, settings.typical_p)
            }
            Stage::TopP if settings.top_p < 1.0 => candidates::keep_nucleus(candidates, settings.top_p),
            Stage::MinP => candidates::keep_likely(candidates, settings.min_p),
            Stage::Xtc if settings.excludes_top_choices() && self.random.f32() < settings.xtc_probability => {
                candidates::exclude_top_choices(candidates, settings.xtc_threshold);
            }
            Stage::Temperature => {
                let Sampling { mut temperature, dynatemp_range: range, dynatemp_exponent, .. } = *settings;
                if range > 0.0 {
                    let [least, most] = [(temperature - range).max(0.0), finite(temperature + range)];
                    let share =
                        candidates::relative_entropy(candidates).clamp(0.0, 1.0).powf(dynatemp_exponent);
                    temperature = least + (most - least) * share;
                }
                candidates::apply_temperature(candidates, temperature);
            }
            _ => {}
        }
    }
}

fn penalise(candidates: &mut [Candidate], settings: &Sampling, history: &[u32]) {
    let Sampling { repeat_penalty, presence_penalty, frequency_penalty, penalty_window, .. } = *settings;
    candidates.sort_unstable_by_key(|candidate| candidate.token);
    let mut counts = FxHashMap::<u32, f32>::default();
    for &token in history.iter().rev().take(penalty_window) {
        *counts.entry(token).or_default() += 1.0;
    }
    for (token, count) in counts {
        let Some(logit) = logit_of(candidates, token) else { continue };
        let repeated = if *logit > 0.0 { *logit / repeat_penalty } else { *logit * repeat_penalty };
        // Clamped at each stage, so that no setting can make an infinity or a NaN.
        *logit = [count * frequency_penalty, presence_penalty]
            .iter()
            .fold(finite(repeated), |logit, penalty| finite(logit - penalty));
    }
}

impl Draw {
    /// The twin of the draw in `pick.wgsl`.
    pub fn among(self, logits: &[f32]) -> u32 {
        self.among_candidates((0..).zip(logits.iter().copied()))
    }

    /// What it draws from these tokens and their logits, and how likely that is among them.
    pub(crate) fn guess(self, candidates: &[(u32, f32)]) -> (u32, f32) {
        let token = self.among_candidates(candidates.iter().copied());
        let own = candidates.iter().find(|(id, _)| *id == token).map_or(0.0, |(_, logit)| *logit);
        let others = candidates.iter().map(|(_, logit)| ((logit - own) / self.temperature).exp());
        (token, others.sum::<f32>().recip())
    }

    fn among_candidates(self, candidates: impl Iterator<Item = (u32, f32)>) -> u32 {
        let mut candidates = candidates.map(|(token, logit)| Candidate { token, logit }).collect();
        keep_best(&mut candidates, self.top_k);
        if self.top_p < 1.0 {
            candidates::keep_nucleus(&mut candidates, self.top_p);
        }
        candidates::keep_likely(&mut candidates, self.min_p);
        candidates::apply_temperature(&mut candidates, self.temperature);
        candidates::draw(&candidates, self.uniform).token
    }
}
