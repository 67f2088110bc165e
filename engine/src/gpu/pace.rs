//! Keeps every submission far below the operating system's watchdog, which may fire after two seconds, and within
//! the budget of an application that shares its device.

use std::time::Duration;

use super::dispatch::Cost;

/// What one submission is meant to take. The estimate may be wrong several times over.
const TARGET_SECONDS: f64 = 0.25;
/// Roughly how much slower a multiply-add is in attention than in a matrix product.
const ATTENTION_WEIGHT: f64 = 4.0;
/// Below this many tokens, a product's time goes on reading the weights rather than on arithmetic.
const FEW_TOKENS: usize = 8;

/// Estimates times from the speed of the latest steps.
pub(super) struct Pace {
    /// Seconds per multiply-add, for steps of few tokens and of many.
    rates: [f64; 2],
    target_seconds: f64,
}

fn class(tokens: usize) -> usize {
    usize::from(tokens >= FEW_TOKENS)
}

impl Pace {
    /// Until a step has been timed, assumes the slowest device of its kind.
    pub(super) fn new(is_software: bool) -> Self {
        Self {
            rates: [if is_software { 1.0 / 0.5e9 } else { 1.0 / 20e9 }; 2],
            target_seconds: TARGET_SECONDS,
        }
    }

    pub(super) fn within(self, budget: Option<Duration>) -> Self {
        Self {
            target_seconds: budget.map_or(f64::MAX, |budget| budget.as_secs_f64()).min(TARGET_SECONDS),
            ..self
        }
    }

    pub(super) fn work(cost: Cost) -> f64 {
        cost.work * if cost.is_attention { ATTENTION_WEIGHT } else { 1.0 }
    }

    /// How much work one submission may hold.
    pub(super) fn allowance(&self, tokens: usize) -> f64 {
        self.target_seconds / self.rates[class(tokens)]
    }

    /// Believes a slow step at once, and a fast one by halves, since it may have begun before its clock did.
    /// A step that `is_first` on the device has its true time, and leaves the estimate at most twice too slow.
    pub(super) fn record(&mut self, tokens: usize, work: f64, took: Duration, is_first: bool) {
        if work > 0.0 {
            let rate = &mut self.rates[class(tokens)];
            let measured = took.as_secs_f64() / work;
            let lowered =
                |rate| f64::midpoint(rate, measured).min(if is_first { 2.0 * measured } else { rate });
            *rate = measured.max(lowered(*rate));
            // A gloomy estimate has prompts cut into steps of few tokens, so those must be able to correct it.
            if class(tokens) == 0 {
                self.rates[1] = self.rates[1].min(lowered(self.rates[1]));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_drops_at_once_and_rises_gradually() {
        let mut pace = Pace::new(false);
        pace.record(20, 1e9, Duration::from_secs(1), false);
        assert_eq!(pace.allowance(20).round(), 0.25e9);
        pace.record(20, 1e9, Duration::ZERO, false);
        assert_eq!(pace.allowance(20).round(), 0.5e9);
        assert_eq!(pace.allowance(1).round(), 5e9);
    }

    #[test]
    fn a_fast_card_is_known_from_its_first_step() {
        let mut pace = Pace::new(false);
        pace.record(20, 1e9, Duration::from_micros(125), true);
        assert_eq!(pace.allowance(20).round(), 1e12);
    }

    #[test]
    fn one_slow_step_does_not_keep_prompts_in_small_pieces_for_ever() {
        let mut pace = Pace::new(false);
        pace.record(20, 1e9, Duration::from_secs(100), false);
        (0..60).for_each(|_| pace.record(1, 1e9, Duration::from_secs(1), false));
        assert_eq!(pace.allowance(20).round(), 0.25e9);
    }
}
