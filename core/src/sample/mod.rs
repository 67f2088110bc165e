//! Chooses each token from the model's logits.

mod logprobs;
mod settings;

pub use logprobs::LogSoftmax;
use rustc_hash::FxHashMap;
pub use settings::{OutOfRange, Sampling};

use crate::batch::{Draw, Prediction, Readback};

pub struct Sampler {
    settings: Sampling,
    random: fastrand::Rng,
    candidates: Vec<Candidate>,
}

#[derive(Clone, Copy, Debug)]
struct Candidate {
    token: u32,
    logit: f32,
}

impl Sampler {
    /// `entropy` is the seed, unless the settings have one.
    pub fn new(settings: Sampling, entropy: u64) -> Self {
        let random = fastrand::Rng::with_seed(settings.seed.unwrap_or(entropy));
        Self { settings, random, candidates: Vec::new() }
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
        self.adjust(prediction, history);
        self.draw()
    }

    /// Like [`Sampler::sample`], as if the model had only the tokens that are allowed.
    pub fn sample_among(
        &mut self,
        prediction: &Prediction,
        history: &[u32],
        is_allowed: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        self.adjust(prediction, history);
        self.candidates.retain(|candidate| is_allowed(candidate.token));
        (!self.candidates.is_empty()).then(|| self.draw())
    }

    /// Lists the candidates in the order of their tokens, with biases and penalties applied.
    fn adjust(&mut self, Prediction { logits, candidates, .. }: &Prediction, history: &[u32]) {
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
        self.penalise(history);
    }

    fn draw(&mut self) -> u32 {
        let Sampling { top_k, typical_p, top_p, min_p, temperature, .. } = self.settings;
        keep_best(&mut self.candidates, if self.settings.is_greedy() { 1 } else { top_k });
        if let [only] = self.candidates[..] {
            return only.token;
        }
        if typical_p < 1.0 {
            keep_typical(&mut self.candidates, typical_p);
        }
        choose(&mut self.candidates, Draw { top_k, top_p, min_p, temperature, uniform: self.random.f64() })
    }

    fn penalise(&mut self, history: &[u32]) {
        if !self.settings.penalises() {
            return;
        }
        let Sampling { repeat_penalty, presence_penalty, frequency_penalty, penalty_window, .. } =
            self.settings;
        let mut counts = FxHashMap::<u32, f32>::default();
        for &token in history.iter().rev().take(penalty_window) {
            *counts.entry(token).or_default() += 1.0;
        }
        for (token, count) in counts {
            let Some(logit) = logit_of(&mut self.candidates, token) else { continue };
            let repeated = if *logit > 0.0 { *logit / repeat_penalty } else { *logit * repeat_penalty };
            // Clamped at each stage, so that no setting can make an infinity or a NaN.
            *logit = [count * frequency_penalty, presence_penalty]
                .iter()
                .fold(finite(repeated), |logit, penalty| finite(logit - penalty));
        }
    }
}

impl Draw {
    /// The twin of the draw in `pick.wgsl`.
    pub fn among(self, logits: &[f32]) -> u32 {
        let mut candidates = (0..).zip(logits).map(|(token, &logit)| Candidate { token, logit }).collect();
        keep_best(&mut candidates, self.top_k);
        choose(&mut candidates, self)
    }
}

/// The stages after `top_k`.
fn choose(candidates: &mut Vec<Candidate>, Draw { top_p, min_p, temperature, uniform, .. }: Draw) -> u32 {
    let peak = peak(candidates);
    if top_p < 1.0 {
        keep_nucleus(candidates, peak, top_p);
    }
    candidates.retain(|candidate| candidate.logit - peak >= min_p.ln());

    let weight = |candidate: &Candidate| f64::from(((candidate.logit - peak) / temperature).exp());
    let mut left = uniform * candidates.iter().map(weight).sum::<f64>();
    let drawn = candidates.iter().find(|candidate| {
        left -= weight(candidate);
        left < 0.0
    });
    drawn.unwrap_or(&candidates[0]).token
}

fn logit_of(candidates: &mut [Candidate], token: u32) -> Option<&mut f32> {
    let at = candidates.binary_search_by_key(&token, |candidate| candidate.token).ok()?;
    Some(&mut candidates[at].logit)
}

fn finite(logit: f32) -> f32 {
    logit.clamp(f32::MIN / 4.0, f32::MAX / 4.0)
}

fn best_first(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
    b.logit.total_cmp(&a.logit).then(a.token.cmp(&b.token))
}

/// Leaves the `count` largest, best first. A count of zero leaves all, as they are.
fn keep_best(candidates: &mut Vec<Candidate>, count: usize) {
    if count == 0 {
        return;
    }
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, best_first);
        candidates.truncate(count);
    }
    candidates.sort_unstable_by(best_first);
}

fn peak(candidates: &[Candidate]) -> f32 {
    candidates.iter().map(|candidate| candidate.logit).fold(f32::MIN, f32::max)
}

/// Leaves the candidates whose surprise is nearest the entropy, until their probabilities pass `mass`.
fn keep_typical(candidates: &mut Vec<Candidate>, mass: f32) {
    let peak = peak(candidates);
    let total: f64 = candidates.iter().map(|candidate| f64::from(candidate.logit - peak).exp()).sum();
    let surprise = |candidate: &Candidate| total.ln() - f64::from((candidate.logit - peak).max(f32::MIN));
    let entropy: f64 =
        candidates.iter().map(|candidate| (-surprise(candidate)).exp() * surprise(candidate)).sum();
    candidates.sort_by(|a, b| (surprise(a) - entropy).abs().total_cmp(&(surprise(b) - entropy).abs()));
    let mut sum = 0.0;
    let last = candidates.iter().position(|candidate| {
        sum += (-surprise(candidate)).exp();
        sum > f64::from(mass)
    });
    candidates.truncate(last.map_or(usize::MAX, |last| last + 1));
}

/// Leaves the fewest candidates whose probabilities add up to `mass`.
fn keep_nucleus(candidates: &mut Vec<Candidate>, peak: f32, mass: f32) {
    let weight = |candidate: &Candidate| f64::from((candidate.logit - peak).exp());
    let total: f64 = candidates.iter().map(weight).sum();
    // Those below this floor together fall short of the excluded mass, so need no sorting.
    let floor = (f64::from(1.0 - mass) * total / candidates.len() as f64).ln() as f32;
    candidates.retain(|candidate| candidate.logit - peak >= floor.min(0.0));
    candidates.sort_unstable_by(best_first);
    let mut sum = 0.0;
    let last = candidates.iter().position(|candidate| {
        sum += weight(candidate);
        sum >= f64::from(mass) * total
    });
    candidates.truncate(last.map_or(usize::MAX, |last| last + 1));
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 4] = [0.1, 0.4, 0.2, 0.3];

    fn assert_draws(change: impl Fn(&mut Sampling), history: &[u32], expected: [f32; 4]) {
        let mut settings =
            Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, seed: Some(1), ..Sampling::default() };
        change(&mut settings);
        let (mut sampler, mut masses) = (Sampler::new(settings, 0), [0.0f32; 4]);
        let logits =
            Prediction { best: 1, logits: PROBABILITIES.map(f32::ln).into(), ..Prediction::default() };
        (0..20_000).for_each(|_| masses[sampler.sample(&logits, history) as usize] += 1.0 / 20_000.0);
        let total: f32 = expected.iter().sum();
        for (mass, weight) in masses.iter().zip(expected) {
            let close = (mass - weight / total).abs() < 0.015 && (weight > 0.0 || *mass == 0.0);
            assert!(close, "drew {masses:?}, expected {expected:?}");
        }
    }

    #[test]
    fn draws_follow_the_distribution_and_its_temperature() {
        assert_draws(|_| {}, &[], PROBABILITIES);
        assert_draws(|s| s.temperature = 0.5, &[], [0.01, 0.16, 0.04, 0.09]);
        assert_draws(|s| s.temperature = 0.0, &[], [0.0, 1.0, 0.0, 0.0]);
        assert_draws(|s| s.temperature = 1e-40, &[], [0.0, 1.0, 0.0, 0.0]);
    }

    #[test]
    fn filters_cut_the_tail_before_temperature_applies() {
        assert_draws(|s| s.top_k = 2, &[], [0.0, 0.4, 0.0, 0.3]);
        assert_draws(|s| s.top_p = 0.75, &[], [0.0, 0.4, 0.2, 0.3]);
        assert_draws(|s| s.top_p = 0.0, &[], [0.0, 1.0, 0.0, 0.0]);
        assert_draws(|s| s.min_p = 0.6, &[], [0.0, 0.4, 0.0, 0.3]);
        // The entropy is 1.28, and the surprises are 2.30, 0.92, 1.61 and 1.20.
        assert_draws(|s| s.typical_p = 0.4, &[], [0.0, 0.0, 0.2, 0.3]);
        assert_draws(|s| s.logit_bias = vec![(1, -100.0), (0, 3f32.ln())], &[], [0.3, 0.0, 0.2, 0.3]);
        assert_draws(|s| s.min_p = 1.0, &[], [0.0, 1.0, 0.0, 0.0]);
        assert_draws(|s| (s.top_p, s.temperature) = (0.65, 1e6), &[], [0.0, 1.0, 0.0, 1.0]);
    }

    #[test]
    fn the_candidates_that_are_asked_for_give_the_same_draws_as_all_logits() {
        let (mut random, mut shortened) = (fastrand::Rng::with_seed(1), 0);
        for seed in 0..2000 {
            let logits: Vec<f32> = (0..300).map(|token| 3.0 - token as f32 / 30.0 * random.f32()).collect();
            let settings = Sampling {
                logit_bias: (0..random.usize(..3))
                    .map(|_| (random.u32(..300), 2.0 - 9.0 * random.f32()))
                    .collect(),
                penalty_window: random.usize(..100),
                repeat_penalty: [1.0, 1.5, 0.5][random.usize(..3)],
                presence_penalty: [0.0, 4.0, -4.0][random.usize(..3)],
                top_k: random.usize(..50),
                seed: Some(seed),
                ..Sampling::default()
            };
            let [mut lean, mut full] = [settings.clone(), settings].map(|settings| Sampler::new(settings, 0));
            let Readback::Candidates(count) = lean.readback() else { continue };
            let few = Prediction::of_candidates(0, (0..).zip(logits.iter().copied()).collect(), count);
            let all = Prediction { logits, ..Prediction::default() };
            let mut history = Vec::new();
            for _ in 0..80 {
                history.push(lean.sample(&few, &history));
                assert_eq!(history.last(), Some(&full.sample(&all, &history[..history.len() - 1])));
            }
            shortened += 1;
        }
        assert!(shortened > 400, "{shortened}");
        assert_eq!(Sampler::new(Sampling::default(), 0).readback(), Readback::Candidates(40));
    }

    #[test]
    fn a_draw_made_a_token_ahead_gives_the_samplers_own_token() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut sampler = Sampler::new(Sampling { min_p: 0.1, ..Sampling::default() }, 7);
        let mut draw = sampler.draw_ahead(0).unwrap();
        for _ in 0..500 {
            let next = sampler.draw_ahead(1).unwrap();
            let logits: Vec<f32> = (0..100).map(|_| 4.0 * random.f32()).collect();
            let drawn = draw.among(&logits);
            assert_eq!(sampler.sample(&Prediction { logits, ..Prediction::default() }, &[]), drawn);
            draw = next;
        }
    }

    #[test]
    fn penalties_count_tokens_in_the_window() {
        let half = std::f32::consts::LN_2;
        assert_draws(|s| s.repeat_penalty = 2.0, &[1, 1], [0.1, 0.16, 0.2, 0.3]);
        assert_draws(|s| s.presence_penalty = half, &[1, 1, 2], [0.1, 0.2, 0.1, 0.3]);
        assert_draws(|s| s.frequency_penalty = half, &[1, 1, 2], [0.1, 0.1, 0.1, 0.3]);
        assert_draws(
            |s| (s.frequency_penalty, s.penalty_window) = (half, 1),
            &[1, 1, 2],
            [0.1, 0.4, 0.1, 0.3],
        );
        assert_draws(|s| s.frequency_penalty = f32::MIN, &[2, 2], [0.0, 0.0, 1.0, 0.0]);
    }
}
