//! The longest conversation that has come back for its prefix. An agent's does so after each side task.

use super::prefixes::Prefix;

#[derive(Clone, Copy)]
pub(super) struct Conversation {
    /// The last page that it reused, and the prefix up to there.
    landmark: (usize, Prefix),
    pub pages: usize,
}

impl Conversation {
    /// None unless a sequence of this many `pages` has found most of them in its `hit`.
    pub(super) fn returning(hit: &[Prefix], pages: usize) -> Option<Self> {
        let last = hit.last().filter(|_| 2 * hit.len() > pages)?;
        Some(Self { landmark: (hit.len() - 1, *last), pages })
    }

    pub(super) fn is_continued_by(self, hit: &[Prefix]) -> bool {
        hit.get(self.landmark.0) == Some(&self.landmark.1)
    }
}
