//! DRY, "don't repeat yourself": penalises a token by the length of the earlier run that it would carry on.

use rustc_hash::FxHashMap;

use super::settings::Dry;

/// A vocabulary's text.
pub trait Spelling: Send + Sync {
    fn piece(&self, token: u32) -> &[u8];
}

impl Dry {
    /// What to subtract from the logits of the tokens that would repeat some of `history`.
    pub(super) fn penalties(&self, history: &[u32], spelling: &dyn Spelling) -> Vec<(u32, f32)> {
        let newest_first: Vec<u32> = history.iter().rev().take(self.window).copied().collect();
        let lengths = match_lengths(&newest_first);
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let unbroken = self.unbroken_tokens(history, longest, spelling);
        let mut runs = FxHashMap::<u32, usize>::default();
        for (back, length) in lengths.into_iter().map(|length| length.min(unbroken)).enumerate().skip(1) {
            if length >= self.allowed_length {
                let run = runs.entry(newest_first[back - 1]).or_default();
                *run = length.max(*run);
            }
        }
        let penalty = |length: usize| self.multiplier * self.base.powf((length - self.allowed_length) as f32);
        let unbreaking =
            runs.into_iter().filter(|(token, _)| self.last_break(spelling.piece(*token)).is_none());
        unbreaking.map(|(token, length)| (token, penalty(length))).collect()
    }

    /// How many tokens follow the last breaker, counting to at least `enough`.
    fn unbroken_tokens(&self, history: &[u32], enough: usize, spelling: &dyn Spelling) -> usize {
        // A breaker may begin in earlier tokens, each of which has a byte or more.
        let reach = enough + self.breakers.iter().map(String::len).max().unwrap_or(0);
        let pieces =
            history[history.len().saturating_sub(reach)..].iter().map(|token| spelling.piece(*token));
        let text: Vec<u8> = pieces.clone().flatten().copied().collect();
        let Some(end) = self.last_break(&text) else { return enough };
        let mut start = text.len();
        let follows = |piece: &&[u8]| {
            start -= piece.len();
            start >= end
        };
        pieces.rev().take_while(follows).count()
    }

    /// Where the last breaker in `text` ends.
    fn last_break(&self, text: &[u8]) -> Option<usize> {
        let breakers = || self.breakers.iter().filter(|breaker| !breaker.is_empty());
        (1..=text.len()).rfind(|end| breakers().any(|breaker| text[..*end].ends_with(breaker.as_bytes())))
    }
}

/// The Z algorithm: how far the tokens from each place on match those from the first. The first has 0.
fn match_lengths(tokens: &[u32]) -> Vec<usize> {
    let mut lengths = vec![0; tokens.len()];
    let mut furthest = 0..0;
    for at in 1..tokens.len() {
        let known =
            if furthest.contains(&at) { lengths[at - furthest.start].min(furthest.end - at) } else { 0 };
        let more = tokens[at + known..].iter().zip(&tokens[known..]).take_while(|(one, other)| one == other);
        lengths[at] = known + more.count();
        if at + lengths[at] > furthest.end {
            furthest = at..at + lengths[at];
        }
    }
    lengths
}
