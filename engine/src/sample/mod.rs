//! Chooses each token from the model's logits.

mod logprobs;
mod settings;

use rustc_hash::FxHashMap;

pub(crate) use logprobs::LogSoftmax;
pub use settings::Sampling;

pub(crate) struct Sampler {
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
    pub(crate) fn new(settings: Sampling) -> Self {
        let random = settings.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Self { settings, random, candidates: Vec::new() }
    }

    /// Whether the choice is always the largest logit, which the device finds by itself.
    pub(crate) fn takes_the_best(&self) -> bool {
        self.settings.is_greedy() && !self.settings.penalises()
    }

    /// Applies penalties, top-k, top-p, min-p and temperature, in that order, and draws.
    /// `history` is the sequence so far, and the logits are finite.
    pub(crate) fn sample(&mut self, logits: &[f32], history: &[u32]) -> u32 {
        self.candidates.clear();
        self.candidates.extend((0..).zip(logits).map(|(token, &logit)| Candidate { token, logit }));
        self.penalise(history);
        let Sampling { top_k, top_p, min_p, temperature, .. } = self.settings;
        keep_best(&mut self.candidates, if self.settings.is_greedy() { 1 } else { top_k });
        if let [only] = self.candidates[..] {
            return only.token;
        }

        let peak = self.candidates.iter().map(|candidate| candidate.logit).fold(f32::MIN, f32::max);
        if top_p < 1.0 {
            keep_nucleus(&mut self.candidates, peak, top_p);
        }
        self.candidates.retain(|candidate| candidate.logit - peak >= min_p.ln());

        let weight = |candidate: &Candidate| f64::from(((candidate.logit - peak) / temperature).exp());
        let mut left = self.random.f64() * self.candidates.iter().map(weight).sum::<f64>();
        let drawn = self.candidates.iter().find(|candidate| {
            left -= weight(candidate);
            left < 0.0
        });
        drawn.unwrap_or(&self.candidates[0]).token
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
            let logit = &mut self.candidates[token as usize].logit;
            let repeated = if *logit > 0.0 { *logit / repeat_penalty } else { *logit * repeat_penalty };
            // Clamped at each stage, so that no setting can make an infinity or a NaN.
            *logit = [count * frequency_penalty, presence_penalty]
                .iter()
                .fold(finite(repeated), |logit, penalty| finite(logit - penalty));
        }
    }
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

/// Leaves the fewest candidates whose probabilities add up to `share`.
fn keep_nucleus(candidates: &mut Vec<Candidate>, peak: f32, share: f32) {
    let weight = |candidate: &Candidate| f64::from((candidate.logit - peak).exp());
    let total: f64 = candidates.iter().map(weight).sum();
    // Those below this floor together fall short of the excluded share, so need no sorting.
    let floor = (f64::from(1.0 - share) * total / candidates.len() as f64).ln() as f32;
    candidates.retain(|candidate| candidate.logit - peak >= floor.min(0.0));
    candidates.sort_unstable_by(best_first);
    let mut sum = 0.0;
    let last = candidates.iter().position(|candidate| {
        sum += weight(candidate);
        sum >= f64::from(share) * total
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
        let (mut sampler, mut shares) = (Sampler::new(settings), [0.0f32; 4]);
        let logits = PROBABILITIES.map(f32::ln);
        (0..20_000).for_each(|_| shares[sampler.sample(&logits, history) as usize] += 1.0 / 20_000.0);
        let total: f32 = expected.iter().sum();
        for (share, weight) in shares.iter().zip(expected) {
            let close = (share - weight / total).abs() < 0.015 && (weight > 0.0 || *share == 0.0);
            assert!(close, "drew {shares:?}, expected {expected:?}");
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
        assert_draws(|s| s.min_p = 1.0, &[], [0.0, 1.0, 0.0, 0.0]);
        assert_draws(|s| (s.top_p, s.temperature) = (0.65, 1e6), &[], [0.0, 1.0, 0.0, 1.0]);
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
