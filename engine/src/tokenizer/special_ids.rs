//! Checks the ids that a model's files give to its special tokens.

use super::vocabulary::{Scheme, Vocabulary};
use crate::error::{Problem, ProblemKind};

/// Real files have a dozen special ids, and a damaged one may list any number.
const MAX_NAMED: usize = 16;

impl Vocabulary {
    /// Warns of each id that is no token's, and refuses a model that is left with no way to end an answer. `rows` are
    /// the embedding table's.
    pub(super) fn check_special_ids(mut self, rows: Option<usize>) -> Result<Self, Problem> {
        let count = self.tokens.len();
        let can_be_drawn = |id: &u32| (*id as usize) < rows.unwrap_or(count);
        let mut ends = self.ends.iter().chain(&self.eos).peekable();
        let is_endless = ends.peek().is_some()
            && !ends.any(can_be_drawn)
            && !self.tokens.iter().any(|token| token.is_known_end())
            && !matches!(self.scheme, Scheme::Words(_));
        let outside = self.special_ids.iter().filter(|(_, id)| *id >= count as u64).take(MAX_NAMED);
        let causes = outside.map(|(name, id)| format!("{name} is {id}, and there are only {count} tokens"));
        let problem = |cause| {
            Problem::new(
                ProblemKind::Damaged,
                cause,
                "correct the id, or download or convert the model again",
            )
        };
        if is_endless {
            let causes: Vec<_> = causes.chain(["no token is left to end an answer".into()]).collect();
            return Err(problem(causes.join("; ")));
        }
        self.notices.warnings.extend(causes.map(|cause| problem(cause + ", so it names none")));
        Ok(self)
    }
}
