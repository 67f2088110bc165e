//! Keeps every submission far below the operating system's watchdog, which may fire after two seconds.

use std::time::Duration;

use crate::graph::Batch;

/// What one submission is meant to take. The estimate may be wrong several times over.
const TARGET_SECONDS: f64 = 0.25;
/// Roughly how much slower a multiply-add is in attention than in a matrix product.
const ATTENTION_WEIGHT: f64 = 4.0;
/// Below this many tokens, a product's time goes on reading the weights rather than on arithmetic.
const FEW_TOKENS: usize = 8;

/// A dispatch's multiply-adds.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cost {
    PerToken(f64),
    /// For each position that each token attends to.
    PerPosition(f64),
}

/// Estimates times from the speed of the latest steps.
pub(super) struct Pace {
    /// Seconds per multiply-add, for steps of few tokens and of many.
    rates: [f64; 2],
}

/// The size of one step.
#[derive(Clone, Copy)]
pub(super) struct Load {
    many: bool,
    positions: f64,
}

impl Load {
    pub(super) fn of(batch: &Batch) -> Self {
        let positions = batch.tokens.iter().map(|token| f64::from(token.position) + 1.0).sum();
        Self { many: batch.tokens.len() >= FEW_TOKENS, positions }
    }

    pub(super) fn work(self, cost: Cost, tokens: usize) -> f64 {
        match cost {
            Cost::PerToken(work) => work * tokens as f64,
            Cost::PerPosition(work) => work * self.positions * ATTENTION_WEIGHT,
        }
    }
}

impl Pace {
    /// Until a step has been timed, assumes the slowest device of its kind.
    pub(super) fn new(is_software: bool) -> Self {
        Self { rates: [if is_software { 1.0 / 0.5e9 } else { 1.0 / 20e9 }; 2] }
    }

    /// How much work one submission may hold.
    pub(super) fn allowance(&self, load: Load) -> f64 {
        TARGET_SECONDS / self.rates[usize::from(load.many)]
    }

    /// Believes a slow step at once, and a fast one by halves.
    pub(super) fn record(&mut self, load: Load, work: f64, took: Duration) {
        if work > 0.0 {
            let (rate, measured) = (&mut self.rates[usize::from(load.many)], took.as_secs_f64() / work);
            *rate = measured.max(f64::midpoint(*rate, measured));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_drops_at_once_and_rises_gradually() {
        let (mut pace, load) = (Pace::new(false), Load { many: true, positions: 1.0 });
        pace.record(load, 1e9, Duration::from_secs(1));
        assert_eq!(pace.allowance(load).round(), 0.25e9);
        pace.record(load, 1e9, Duration::ZERO);
        assert_eq!(pace.allowance(load).round(), 0.5e9);
        assert_eq!(pace.allowance(Load { many: false, ..load }).round(), 5e9);
    }
}
