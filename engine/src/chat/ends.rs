//! Which tokens end an answer. In some families that is not the same as ending a message.

use crate::tokenizer::Tokenizer;

/// Gemma 4, GLM and harmony end a turn with these, or hand it to a tool. Files often list only some.
const HANDOVERS: [&str; 5] = ["<turn|>", "<|tool_response>", "<|observation|>", "<|return|>", "<|call|>"];

#[derive(Clone)]
pub(crate) struct AnswerEnds(Vec<u32>);

impl AnswerEnds {
    /// The model predicts `rows` tokens, which may be more than the tokenizer spells.
    pub(crate) fn of(tokenizer: &Tokenizer, rows: usize) -> Self {
        let ids = || 0..rows as u32;
        let spells = |id: u32, spelling: &str| tokenizer.piece(id) == spelling.as_bytes();
        let has = |spelling: &str| ids().any(|id| spells(id, spelling));
        // A harmony answer has several messages, and GLM has no end but the next role's tag.
        let (is_harmony, is_glm) = (has("<|channel|>") && has("<|call|>"), has("<|observation|>"));
        let is_end = |&id: &u32| {
            (tokenizer.ends_turn(id) && !(is_harmony && spells(id, "<|end|>")))
                || HANDOVERS.iter().any(|end| spells(id, end))
                || (is_glm && spells(id, "<|user|>"))
        };
        Self(ids().filter(is_end).collect())
    }

    pub(crate) fn all(&self) -> &[u32] {
        &self.0
    }

    pub(crate) fn has(&self, token: u32) -> bool {
        self.0.contains(&token)
    }
}
