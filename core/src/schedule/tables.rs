//! Each sequence's page table, over the pools of every cache group.

use std::ops::Range;

use keel_shaders::layout::PAGE_TOKENS;

use super::pages::{Pool, Worth};
use super::prefixes::{Prefix, Prefixes};
use crate::cache::{CacheGroup, CacheLayout, PerGroup};
use crate::image::Tile;

/// The pages of one sequence.
pub(super) struct Table {
    /// A row for each page of its tokens. Outside what is `held`, the entries mean nothing.
    pub rows: Vec<PerGroup<u32>>,
    held: PerGroup<Range<usize>>,
    /// How many of its pages are full and verified, and the prefix that they make.
    published: usize,
    pub prefix: Prefix,
    /// The page that it resumed at, and the one at which it left every earlier sequence.
    branches: [usize; 2],
    /// The page that holds a copy of its state while a draft is checked.
    spare: Option<u32>,
}

/// What the caches know of a sequence's start.
pub(super) struct Hit {
    /// The prefix after each page, as far as the last from which every group can go on.
    pub prefixes: Vec<Prefix>,
    /// How many pages an earlier sequence also had. A window or a snapshot there may be gone.
    shared: usize,
}

impl Table {
    pub(super) fn new(is_long: bool) -> Self {
        Self {
            rows: Vec::new(),
            held: PerGroup::default(),
            published: 0,
            prefix: Prefix::root(is_long),
            branches: [0; 2],
            spare: None,
        }
    }

    /// The page with its state before this position, and the spare one.
    pub(super) fn copy_to_spare(&self, position: usize) -> Option<[u32; 2]> {
        self.spare.map(|spare| [self.rows[position / PAGE_TOKENS][CacheGroup::State], spare])
    }

    /// Undoes all that its state has taken in since that copy. False if there was none.
    pub(super) fn return_to_spare(&mut self, position: usize) -> bool {
        let own = &mut self.rows[position / PAGE_TOKENS][CacheGroup::State];
        self.spare.as_mut().map(|spare| std::mem::swap(spare, own)).is_some()
    }

    /// Of a window's page or a snapshot that the sequence has gone past.
    ///
    /// The next request most likely leaves this one near the end of its prompt, where a template drops the thinking, or
    /// where this one left another, as after a system prompt.
    fn worth_of(&self, page: usize, prompt_tokens: usize, first_needed: impl Fn(usize) -> usize) -> Worth {
        let prompt = prompt_tokens / PAGE_TOKENS;
        let mut ends = self.branches.into_iter().chain([prompt.saturating_sub(1), prompt]);
        match () {
            () if ends.any(|end| (first_needed(end)..end).contains(&page)) => Worth::Much,
            () if page < prompt => Worth::Some,
            () => Worth::Little,
        }
    }
}

pub(super) struct Caches {
    layout: CacheLayout,
    pub pools: PerGroup<Pool>,
    prefixes: Prefixes,
}

impl Caches {
    pub(super) fn new(layout: CacheLayout, pages: PerGroup<usize>) -> Self {
        let mut caches = Self { layout, pools: PerGroup::default(), prefixes: Prefixes::default() };
        layout.groups().for_each(|group| caches.pools[group].grow(pages[group]));
        caches
    }

    pub(super) fn longest_hit(&self, is_long: bool, tokens: &[u32], tiles: &[Tile]) -> Hit {
        let mut hit = Vec::new();
        let mut usable = 0;
        // For each group, the page after the last that it lacks.
        let mut whole_from = PerGroup::<usize>::default();
        for page in tokens.as_chunks().0 {
            let before = hit.last().copied().unwrap_or(Prefix::root(is_long));
            let Some(prefix) = self.prefixes.find(before, page, tiles) else { break };
            hit.push(prefix);
            for group in self.layout.groups().filter(|&group| !self.pools[group].has(prefix)) {
                whole_from[group] = hit.len();
            }
            if self
                .layout
                .groups()
                .all(|group| whole_from[group] <= self.layout.first_needed(group, hit.len()))
            {
                usable = hit.len();
            }
        }
        let shared = hit.len();
        hit.truncate(usable);
        Hit { prefixes: hit, shared }
    }

    /// How many free pages a sequence of `length` tokens takes at most, if it starts from a hit.
    pub(super) fn demand_after(
        &self,
        group: CacheGroup,
        hit: &[Prefix],
        length: usize,
        prefill: usize,
    ) -> usize {
        let first = self.layout.first_needed(group, hit.len());
        let shared = hit[first..].iter().filter(|&&prefix| self.pools[group].is_held(prefix)).count();
        self.peak(group, first, length, prefill) - shared
    }

    /// How many more a table is going to take.
    pub(super) fn demand_of(&self, group: CacheGroup, table: &Table, length: usize, prefill: usize) -> usize {
        self.peak(group, table.held[group].start, length, prefill).saturating_sub(table.held[group].len())
    }

    fn peak(&self, group: CacheGroup, first: usize, length: usize, prefill: usize) -> usize {
        (length.div_ceil(PAGE_TOKENS) - first).min(self.layout.span(group, prefill))
    }

    pub(super) fn resume(&mut self, is_long: bool, Hit { prefixes: hit, shared }: &Hit) -> Table {
        let mut table = Table { branches: [hit.len(), *shared], ..Table::new(is_long) };
        table.rows.resize(hit.len(), PerGroup::default());
        table.published = hit.len();
        table.prefix = hit.last().copied().unwrap_or(table.prefix);
        for group in self.layout.groups() {
            table.held[group] = self.layout.first_needed(group, hit.len())..hit.len();
            for page in table.held[group].clone() {
                table.rows[page][group] = self.pools[group].reuse(hit[page]);
            }
        }
        table
    }

    /// Gives the table pages for `length` tokens, or names a group that has too few, and by how many.
    pub(super) fn cover(&mut self, table: &mut Table, length: usize) -> Result<(), (CacheGroup, usize)> {
        let pages = length.div_ceil(PAGE_TOKENS);
        table.rows.resize(pages.max(table.rows.len()), PerGroup::default());
        for group in self.layout.groups() {
            for page in table.held[group].end..pages {
                table.rows[page][group] = self.pools[group].allocate().ok_or((group, pages - page))?;
                table.held[group].end += 1;
            }
        }
        Ok(())
    }

    /// False if the model has a state, and there is no page to copy that to.
    pub(super) fn reserve_spare(&mut self, table: &mut Table) -> bool {
        table.spare = self.pools[CacheGroup::State].allocate();
        table.spare.is_some() || !self.layout.has_state
    }

    pub(super) fn release_spare(&mut self, table: &mut Table) {
        table.spare.take().into_iter().for_each(|page| self.pools[CacheGroup::State].release(page));
    }

    /// Offers the pages that `verified` tokens fill for reuse, and lets go of those that no later token reads.
    pub(super) fn commit(
        &mut self,
        table: &mut Table,
        verified: &[u32],
        tiles: &[Tile],
        prompt_tokens: usize,
    ) {
        for tokens in &verified.as_chunks().0[table.published..] {
            table.prefix = self.prefixes.extend(table.prefix, tokens, tiles);
            let row = table.rows[table.published];
            table.published += 1;
            for group in self.layout.groups() {
                self.pools[group].publish(row[group], table.prefix);
                for page in table.held[group].start..self.layout.first_needed(group, table.published) {
                    let worth =
                        table.worth_of(page, prompt_tokens, |end| self.layout.first_needed(group, end));
                    self.pools[group].release_as(table.rows[page][group], worth);
                    table.held[group].start += 1;
                }
            }
        }
    }

    /// Last page first, because a page is of no use without those before it.
    pub(super) fn release(&mut self, mut table: Table) {
        self.release_spare(&mut table);
        for group in self.layout.groups() {
            table.held[group]
                .clone()
                .rev()
                .for_each(|page| self.pools[group].release(table.rows[page][group]));
        }
    }

    pub(super) fn sweep(&mut self, running: impl Iterator<Item = Prefix>) {
        self.prefixes.sweep(self.pools.0.iter().flat_map(Pool::prefixes).chain(running));
    }
}
