//! The log-probabilities that an answer reports, of its own tokens and of its prompt's.

use keel_core::sample::LogSoftmax;

use super::{PromptToken, TokenLogprob};
use crate::tokenizer::Tokenizer;

/// `token`, and then the `count` likeliest in its place.
pub(super) fn score(
    token: u32,
    logits: &[f32],
    count: usize,
    tokenizer: &Tokenizer,
) -> (TokenLogprob, Vec<TokenLogprob>) {
    let softmax = LogSoftmax::new(logits);
    let describe = |id| TokenLogprob { id, bytes: tokenizer.piece(id).into(), logprob: softmax.of(id) };
    (describe(token), softmax.likeliest(count).map(describe).collect())
}

/// `logits` are those before it, if it is not the first.
pub(super) fn prompt_token(
    id: u32,
    logits: Option<&[f32]>,
    count: usize,
    tokenizer: &Tokenizer,
) -> PromptToken {
    let (token, alternatives) = logits.map(|logits| score(id, logits, count, tokenizer)).unzip();
    PromptToken {
        id,
        bytes: tokenizer.piece(id).into(),
        logprob: token.map(|token| token.logprob),
        alternatives: alternatives.unwrap_or_default(),
    }
}
