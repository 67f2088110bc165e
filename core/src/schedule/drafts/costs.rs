//! What a step of decode costs, by its count of tokens.
//!
//! A device's speed drifts with its load and with the context, so only ratios are kept for long. They are learnt where
//! one step has another count than the step before.

use keel_shaders::layout::MAX_OUTPUTS;

/// A step that is this much off, as a logarithm, was more likely interrupted than typical.
const MAX_ERROR: f32 = 0.4;
/// Until a count has been measured this often, its cost is mostly a guess, which may be far more wrong.
const FEW_TIMES: u32 = 3;
const MAX_FIRST_ERROR: f32 = 1.6;
const SPEED_FORGETTING: f32 = 0.3;
const RATIO_FORGETTING: f32 = 0.08;
/// A count that seemed dear is not tried again, so its cost sinks by this much a step until it is. That is divided by
/// the square of the times that it was measured.
const HOPE: f32 = 0.03;
const MIN_HOPE: f32 = 0.001;

#[derive(Default)]
pub(in crate::schedule) struct Costs {
    /// What one more token is taken to add, until that is measured.
    token_cost: f32,
    /// Of a cost of one, at present.
    seconds: Option<f32>,
    /// By count: its cost, and how often that was measured.
    known: Vec<(f32, u32)>,
    latest: usize,
}

impl Costs {
    pub(in crate::schedule) fn new(token_cost: f32) -> Self {
        Self { token_cost, known: vec![(0.0, 0); MAX_OUTPUTS + 1], ..Self::default() }
    }

    /// A step of one token costs one.
    pub(super) fn of(&self, tokens: usize) -> f32 {
        let known = self.known.iter().enumerate().filter(|(_, (_, times))| *times > 0);
        let (count, cost) = known
            .min_by_key(|(count, _)| count.abs_diff(tokens))
            .map_or((1, 1.0), |(count, own)| (count, own.0));
        let guess = |count: usize| 1.0 + self.token_cost * (count as f32 - 1.0);
        // Kernels for a few tokens may cost about the same for any count of them.
        let added = cost + guess(tokens) - guess(count);
        if tokens > count { added } else { added.max(cost * guess(tokens) / guess(count)) }
    }

    pub(super) fn is_measured(&self, tokens: usize) -> bool {
        self.known.get(tokens).is_none_or(|(_, times)| *times > 0)
    }

    pub(super) fn seconds(&self, cost: f32) -> Option<f32> {
        Some(self.seconds? * cost)
    }

    pub(in crate::schedule) fn record(&mut self, tokens: usize, seconds: f32) {
        if tokens >= self.known.len() || seconds <= 0.0 {
            return;
        }
        let cost = self.of(tokens);
        let speed = *self.seconds.get_or_insert(seconds / cost);
        let is_change = std::mem::replace(&mut self.latest, tokens) != tokens;
        let times = self.known[tokens].1.saturating_add(is_change.into());
        let limit = if is_change && times <= FEW_TIMES { MAX_FIRST_ERROR } else { MAX_ERROR };
        let error = (seconds / (speed * cost)).ln().clamp(-limit, limit);
        let share = if is_change { (1.0 / times as f32).max(RATIO_FORGETTING) } else { 0.0 };
        self.known[tokens] = (cost * (share * error).exp(), times);
        let unit = if tokens == 1 { self.known[1].0 } else { 1.0 };
        self.known.iter_mut().for_each(|(cost, _)| *cost /= unit);
        self.seconds = Some(unit * speed * (SPEED_FORGETTING * (1.0 - share) * error).exp());
        let own = self.known[tokens].0;
        for (dearer, times) in &mut self.known[tokens + 1..] {
            *dearer -= (HOPE / (*times as f32).max(1.0).powi(2)).max(MIN_HOPE) * (*dearer - own).max(0.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_are_learnt_through_noise_and_a_drifting_speed() {
        let truth = |tokens: usize| [1.0, 1.05, 1.1, 1.2, 1.6, 2.0][tokens - 1];
        let (mut costs, mut random) = (Costs::new(0.5), fastrand::Rng::with_seed(1));
        for step in 0..600 {
            let (tokens, speed) = (random.usize(1..=6), 0.03 * (1.5 + (step as f32 / 60.0).sin() / 2.0));
            let interruption = if random.u8(..30) == 0 { 20.0 } else { 1.0 };
            costs.record(tokens, truth(tokens) * speed * (0.9 + random.f32() / 5.0) * interruption);
        }
        for tokens in 2..=6 {
            let ratio = costs.of(tokens) / costs.of(1);
            assert!((ratio / truth(tokens) - 1.0).abs() < 0.12, "{tokens}: {ratio}");
        }
    }
}
