//! The model's own log-probabilities, before any stage of sampling.

use super::candidates::{Candidate, keep_best};

pub struct LogSoftmax<'a> {
    logits: &'a [f32],
    log_total: f64,
}

impl<'a> LogSoftmax<'a> {
    pub fn new(logits: &'a [f32]) -> Self {
        let peak = logits.iter().copied().fold(f32::MIN, f32::max);
        let total: f64 = logits.iter().map(|logit| f64::from((logit - peak).exp())).sum();
        Self { logits, log_total: f64::from(peak) + total.ln() }
    }

    pub fn of(&self, token: u32) -> f32 {
        (f64::from(self.logits[token as usize]) - self.log_total) as f32
    }

    /// The `count` likeliest tokens, best first.
    pub fn likeliest(&self, count: usize) -> impl Iterator<Item = u32> + use<> {
        let all = (0..).zip(self.logits).map(|(token, &logit)| Candidate { token, logit });
        let mut candidates = if count == 0 { Vec::new() } else { all.collect() };
        keep_best(&mut candidates, count);
        candidates.into_iter().map(|candidate| candidate.token)
    }
}
