//! Divides a step's attention between the two kernels, and decode's part between workgroups.

use keel_core::Batch;
use keel_shaders::layout::{FLASH_TOKENS, MAX_SPAN_TOKENS, PAGE_TOKENS};

/// Spans get shorter only while a token has no more than this many, which bounds the partial results.
const MAX_SHORT_SPANS: usize = 128;
const MIN_SPAN_TOKENS: usize = PAGE_TOKENS;

pub(super) struct AttentionSplit {
    pub singles: Vec<u32>,
    /// The first token of each, and how many.
    pub tiles: Vec<[u32; 2]>,
    /// How many of a single's positions one workgroup takes.
    pub span: usize,
}

/// What a model and its device fix of every split.
#[derive(Clone, Copy)]
pub(super) struct Splitter {
    /// Runs of up to this many tokens are taken singly, while there is room for `max_singles`.
    pub longest_run: usize,
    pub max_singles: usize,
    /// How many spans it takes to fill the device.
    pub wanted_spans: usize,
}

impl Default for AttentionSplit {
    fn default() -> Self {
        Self { singles: Vec::new(), tiles: Vec::new(), span: MAX_SPAN_TOKENS }
    }
}

impl Splitter {
    pub(super) fn split(self, batch: &Batch) -> AttentionSplit {
        let mut split = AttentionSplit::default();
        for run in batch.runs() {
            if run.len() <= self.longest_run && split.singles.len() + run.len() <= self.max_singles {
                split.singles.extend(run.map(|token| token as u32));
            } else {
                let tile = |first: usize| [first as u32, FLASH_TOKENS.min(run.end - first) as u32];
                split.tiles.extend(run.clone().step_by(FLASH_TOKENS).map(tile));
            }
        }
        let lengths = || split.singles.iter().map(|&token| batch.tokens[token as usize].length as usize);
        let spans = |span| lengths().map(move |length| length.div_ceil(span));
        while split.span > MIN_SPAN_TOKENS
            && spans(split.span).sum::<usize>() < self.wanted_spans
            && spans(split.span / 2).all(|count| count <= MAX_SHORT_SPANS)
        {
            split.span /= 2;
        }
        split
    }
}

/// The most spans of a token that sees up to `longest` positions.
pub(super) fn max_spans(longest: usize) -> usize {
    longest.div_ceil(MAX_SPAN_TOKENS).max(longest.div_ceil(MIN_SPAN_TOKENS).min(MAX_SHORT_SPANS))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(lengths: &[usize], wanted_spans: usize) -> usize {
        let mut batch = Batch::default();
        for &length in lengths {
            batch.push_run(&[0], length - 1, &vec![Default::default(); length.div_ceil(PAGE_TOKENS)]);
        }
        Splitter { longest_run: 1, max_singles: 8, wanted_spans }.split(&batch).span
    }

    #[test]
    fn spans_shorten_until_they_fill_the_device() {
        assert_eq!([1, 4, 8, 16, 500].map(|wanted| span(&[1024], wanted)), [256, 256, 128, 64, 64]);
        assert_eq!(span(&[1024; 4], 16), 256);
    }

    #[test]
    fn the_partial_results_have_room_for_every_split() {
        for length in (1..40_000usize).step_by(61) {
            assert!(length.div_ceil(span(&[length], usize::MAX)) <= max_spans(length), "{length}");
        }
    }
}
