//! What an answer may drop when it fills the context. It is worked out beforehand, so that no template runs between steps.

/// The first cut of tokens. Each has all after it computed again, so later ones grow with the answer.
const MIN_CUT_TOKENS: usize = 8;

#[derive(Default)]
pub(crate) struct Cuts {
    /// How many of the tokens in the context are the prompt's.
    pub prompt_tokens: usize,
    /// How many of the chat's messages the context lacks.
    pub dropped_messages: usize,
    /// The prompt with fewer and fewer of its old turns, shortest first, each with the count of messages that it lacks.
    pub shorter_prompts: Vec<(Vec<u32>, usize)>,
    /// How many leading tokens outlast a cut of tokens, if the request allows one.
    pub kept: Option<usize>,
    /// JSON that has lost its beginning is not worth finishing.
    pub spares_answer: bool,
}

impl Cuts {
    /// A shorter `window`, for an answer that has `written` tokens and may have `wanted` more.
    pub(super) fn make_room(&mut self, window: &[u32], written: usize, wanted: usize) -> Option<Vec<u32>> {
        if let Some((shorter, dropped_messages)) = self.shorter_prompts.pop() {
            self.dropped_messages = dropped_messages;
            let answer = &window[std::mem::replace(&mut self.prompt_tokens, shorter.len())..];
            return Some([&shorter, answer].concat());
        }
        let kept = self.kept?;
        let stride = wanted.min(written.max(MIN_CUT_TOKENS)).min((window.len() - kept) / 2);
        let of_prompt = stride.min(self.prompt_tokens.saturating_sub(kept));
        let dropped = if self.spares_answer { of_prompt } else { stride };
        self.prompt_tokens -= of_prompt;
        (dropped > 0).then(|| [&window[..kept], &window[kept + dropped..]].concat())
    }
}
