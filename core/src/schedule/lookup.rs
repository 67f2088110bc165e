//! Drafts a sequence's next tokens from what followed its last three before.
//!
//! A drafted token only saves a step when the sampler draws that very token, so no answer's odds change.

use rustc_hash::FxHashMap;

/// With the token before them, they fill one tile of the kernels for a few tokens.
pub(super) const MAX_DRAFT_TOKENS: usize = 3;
/// How much of the rate of hits is due to the latest draft.
const FORGETTING: f32 = 0.2;

#[derive(Default)]
pub(super) struct Lookup {
    /// Where the token after the latest run of these three is.
    followers: FxHashMap<[u32; 3], usize>,
    indexed: usize,
    /// Kept up even when no draft is used, so that drafting starts again when it would pay.
    hit_rate: f32,
}

impl Lookup {
    /// Whether a draft after `tokens` is expected to save more than `cost` steps.
    pub(super) fn pays(&mut self, tokens: &[u32], cost: f32) -> bool {
        for at in self.indexed.max(3)..tokens.len() {
            let earlier = self.followers.insert([tokens[at - 3], tokens[at - 2], tokens[at - 1]], at);
            // The prompt is only indexed: how it repeats itself says little about the answer.
            if let Some(earlier) = earlier.filter(|_| self.indexed > 0) {
                self.hit_rate += FORGETTING * (f32::from(tokens[earlier] == tokens[at]) - self.hit_rate);
            }
        }
        self.indexed = tokens.len();
        (1..=MAX_DRAFT_TOKENS).map(|count| self.hit_rate.powi(count as i32)).sum::<f32>() > cost
    }

    /// None, unless it pays.
    pub(super) fn draft<'a>(&mut self, tokens: &'a [u32], cost: f32) -> &'a [u32] {
        let pays = self.pays(tokens, cost);
        match tokens.last_chunk().and_then(|last| self.followers.get(last)) {
            Some(&at) if pays => &tokens[at..tokens.len().min(at + MAX_DRAFT_TOKENS)],
            _ => &[],
        }
    }
}
