//! Drafts a sequence's next tokens from what followed its last three before.

use rustc_hash::FxHashMap;

/// How much of the rate of hits is due to the latest token.
const FORGETTING: f32 = 0.2;

#[derive(Default)]
pub(super) struct Lookup {
    /// Where the token after the latest run of these three is.
    followers: FxHashMap<[u32; 3], usize>,
    indexed: usize,
    /// Kept up even when no draft is used, so that drafting starts again when it would pay.
    pub hit_rate: f32,
}

impl Lookup {
    /// All that followed, which is empty if nothing did.
    pub(super) fn draft<'a>(&mut self, tokens: &'a [u32]) -> &'a [u32] {
        for at in self.indexed.max(3)..tokens.len() {
            let earlier = self.followers.insert([tokens[at - 3], tokens[at - 2], tokens[at - 1]], at);
            // The prompt is only indexed: how it repeats itself says little about the answer.
            if let Some(earlier) = earlier.filter(|_| self.indexed > 0) {
                self.hit_rate += FORGETTING * (f32::from(tokens[earlier] == tokens[at]) - self.hit_rate);
            }
        }
        self.indexed = tokens.len();
        tokens.last_chunk().and_then(|last| self.followers.get(last)).map_or(&[], |&at| &tokens[at..])
    }
}
