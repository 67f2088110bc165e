//! The tokens that may still be drawn, and the stages that cut them down or reshape their odds.

/// A token this far below the likeliest has been banned, and is no part of the distribution.
const BANNED_BELOW: f32 = 1e4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub token: u32,
    pub logit: f32,
}

/// The candidates must be in the order of their tokens.
pub(super) fn logit_of(candidates: &mut [Candidate], token: u32) -> Option<&mut f32> {
    let at = candidates.binary_search_by_key(&token, |candidate| candidate.token).ok()?;
    Some(&mut candidates[at].logit)
}

pub(super) fn finite(logit: f32) -> f32 {
    logit.clamp(f32::MIN / 4.0, f32::MAX / 4.0)
}

fn best_first(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
    b.logit.total_cmp(&a.logit).then(a.token.cmp(&b.token))
}

/// Leaves the `count` largest, best first. A count of zero leaves all, as they are.
pub(super) fn keep_best(candidates: &mut Vec<Candidate>, count: usize) {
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
pub(super) fn keep_typical(candidates: &mut Vec<Candidate>, mass: f32) {
    let (surprise, entropy) = (surprise(candidates), entropy(candidates));
    candidates.sort_by(|a, b| (surprise(a) - entropy).abs().total_cmp(&(surprise(b) - entropy).abs()));
    let mut sum = 0.0;
    let last = candidates.iter().position(|candidate| {
        sum += (-surprise(candidate)).exp();
        sum > f64::from(mass)
    });
    candidates.truncate(last.map_or(usize::MAX, |last| last + 1));
}

/// Leaves the fewest candidates whose probabilities add up to `mass`.
pub(super) fn keep_nucleus(candidates: &mut Vec<Candidate>, mass: f32) {
    let peak = peak(candidates);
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

/// Leaves those that are at least this likely, relative to the likeliest.
pub(super) fn keep_likely(candidates: &mut Vec<Candidate>, ratio: f32) {
    let peak = peak(candidates);
    candidates.retain(|candidate| candidate.logit - peak >= ratio.ln());
}

/// Leaves those within this many standard deviations of the largest logit.
pub(super) fn keep_within_sigmas(candidates: &mut Vec<Candidate>, sigmas: f32) {
    let peak = peak(candidates);
    let gaps = || {
        let gaps = candidates.iter().map(|candidate| peak - candidate.logit);
        gaps.filter(|gap| *gap < BANNED_BELOW).map(f64::from)
    };
    let count = gaps().count() as f64;
    let mean = gaps().sum::<f64>() / count;
    let deviation = (gaps().map(|gap| (gap - mean).powi(2)).sum::<f64>() / count).sqrt();
    candidates.retain(|candidate| f64::from(peak - candidate.logit) <= f64::from(sigmas) * deviation);
}

/// XTC: of those whose probabilities reach `threshold`, leaves only the least likely.
pub(super) fn exclude_top_choices(candidates: &mut Vec<Candidate>, threshold: f32) {
    let surprise = surprise(candidates);
    let is_top = |candidate: &Candidate| (-surprise(candidate)).exp() >= threshold.into();
    let last = candidates.iter().copied().filter(is_top).max_by(best_first);
    candidates.retain(|candidate| last.is_none_or(|last| best_first(candidate, &last).is_ge()));
}

/// The entropy, as a fraction of the most that so many candidates can have.
pub(super) fn relative_entropy(candidates: &[Candidate]) -> f32 {
    (entropy(candidates) / (candidates.len().max(2) as f64).ln()) as f32
}

pub(super) fn apply_temperature(candidates: &mut Vec<Candidate>, temperature: f32) {
    if temperature == 0.0 {
        return keep_best(candidates, 1);
    }
    let peak = peak(candidates);
    candidates
        .iter_mut()
        .for_each(|candidate| candidate.logit = finite((candidate.logit - peak) / temperature));
}

/// `uniform` is from 0 to 1.
pub(super) fn draw(candidates: &[Candidate], uniform: f64) -> Candidate {
    let peak = peak(candidates);
    let weight = |candidate: &Candidate| f64::from((candidate.logit - peak).exp());
    let mut left = uniform * candidates.iter().map(weight).sum::<f64>();
    let drawn = candidates.iter().find(|candidate| {
        left -= weight(candidate);
        left < 0.0
    });
    *drawn.unwrap_or(&candidates[0])
}

/// Gives minus the logarithm of a candidate's probability among these.
pub(super) fn surprise(candidates: &[Candidate]) -> impl Fn(&Candidate) -> f64 + use<> {
    let peak = peak(candidates);
    let total: f64 = candidates.iter().map(|candidate| f64::from(candidate.logit - peak).exp()).sum();
    let log_total = total.ln();
    move |candidate| log_total - f64::from((candidate.logit - peak).max(f32::MIN))
}

fn entropy(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(surprise(candidates)).map(|surprise| (-surprise).exp() * surprise).sum()
}
