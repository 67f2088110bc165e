//! The kinds of cache that layers keep. Layers of one kind form a group, which has its own pool of pages.

use std::ops::{Index, IndexMut};

use keel_shaders::layout::{CACHE_GROUPS, PAGE_TOKENS};
use serde::{Deserialize, Serialize};

/// A pool of windows has at least this many pages, so that the ends of a few other chats outlast one request.
const MIN_WINDOW_PAGES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CacheGroup {
    /// Keys and values of every position.
    Full,
    /// Those of the latest positions only.
    Window,
    /// A recurrent state. A page holds the state after its last token, so a full one is a snapshot.
    State,
}

impl CacheGroup {
    pub const ALL: [Self; CACHE_GROUPS] = [Self::Full, Self::Window, Self::State];
}

/// One value for each group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerGroup<T>(pub [T; CACHE_GROUPS]);

impl<T> PerGroup<T> {
    pub fn from_fn(value: impl FnMut(CacheGroup) -> T) -> Self {
        Self(CacheGroup::ALL.map(value))
    }
}

impl<T> Index<CacheGroup> for PerGroup<T> {
    type Output = T;

    fn index(&self, group: CacheGroup) -> &T {
        &self.0[group as usize]
    }
}

impl<T> IndexMut<CacheGroup> for PerGroup<T> {
    fn index_mut(&mut self, group: CacheGroup) -> &mut T {
        &mut self.0[group as usize]
    }
}

/// The groups that a model has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheLayout {
    pub has_full: bool,
    /// The widest, in tokens.
    pub window: Option<usize>,
    pub has_state: bool,
}

impl CacheLayout {
    pub fn groups(self) -> impl Iterator<Item = CacheGroup> + Clone {
        CacheGroup::ALL.into_iter().filter(move |&group| self.lookback(group).is_some())
    }

    /// How many positions before its own a token reads. None if the model has no such group.
    fn lookback(self, group: CacheGroup) -> Option<usize> {
        match group {
            CacheGroup::Full => self.has_full.then_some(usize::MAX),
            CacheGroup::Window => self.window.map(|window| window - 1),
            CacheGroup::State => self.has_state.then_some(1),
        }
    }

    /// The first page that it takes to go on from the start of `page`.
    pub fn first_needed(self, group: CacheGroup, page: usize) -> usize {
        page.saturating_sub(self.lookback(group).unwrap_or(0).div_ceil(PAGE_TOKENS))
    }

    /// The most pages that one sequence holds, if a step computes up to `prefill` of its tokens.
    pub fn span(self, group: CacheGroup, prefill: usize) -> usize {
        let pages = |lookback: usize| lookback.div_ceil(PAGE_TOKENS) + prefill.div_ceil(PAGE_TOKENS) + 1;
        self.lookback(group).map_or(0, pages)
    }

    /// The pools for `tokens` in all, of up to `sequences` that each have at most `context`.
    pub fn pages(self, tokens: usize, context: usize, prefill: usize, sequences: usize) -> PerGroup<usize> {
        let all = tokens.div_ceil(PAGE_TOKENS);
        PerGroup::from_fn(|group| {
            let spans = self.span(group, prefill).saturating_mul(tokens.div_ceil(context));
            all.min(match group {
                _ if spans == 0 => 0,
                CacheGroup::Full => all,
                CacheGroup::Window => spans.max(MIN_WINDOW_PAGES),
                // While it decodes, a sequence holds a snapshot, its state, and the next at a border or a copy for a draft.
                CacheGroup::State => spans + 3 * sequences,
            })
        })
    }
}
