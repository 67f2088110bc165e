//! Mirostat (Basu and others, 2021), which cuts the tail so that the answer's surprise stays near a target.

use std::f64::consts::LN_2;

use super::candidates::{Candidate, draw, keep_best, surprise};
use super::settings::Mirostat;

/// The first version fits Zipf's exponent to this many of the likeliest tokens.
const FITTED_TOKENS: usize = 100;

impl Mirostat {
    /// `limit` is the paper's mu, the most surprise that is allowed, in bits. Each draw moves it.
    pub(super) fn draw(self, candidates: &mut Vec<Candidate>, limit: &mut f64, uniform: f64) -> u32 {
        keep_best(candidates, usize::MAX);
        let kept = if self.fits_zipf {
            zipf_count(candidates, *limit)
        } else {
            candidates.iter().map(surprise(candidates)).take_while(|nats| nats / LN_2 <= *limit).count()
        };
        candidates.truncate(kept.max(1));
        let drawn = draw(candidates, uniform);
        *limit -= f64::from(self.eta) * (surprise(candidates)(&drawn) / LN_2 - f64::from(self.tau));
        drawn.token
    }
}

fn zipf_count(best_first: &[Candidate], limit: f64) -> usize {
    let mut sums = [0.0; 2];
    for (pair, rank) in best_first.windows(2).zip(1..FITTED_TOKENS) {
        let step = (1.0 + 1.0 / rank as f64).ln();
        sums[0] += step * f64::from(pair[0].logit - pair[1].logit);
        sums[1] += step * step;
    }
    let exponent = sums[0] / sums[1];
    let excess = exponent - 1.0;
    (excess * limit.exp2() / (1.0 - (best_first.len() as f64).powf(-excess))).powf(exponent.recip()) as usize
}
