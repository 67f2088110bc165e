//! The pages of one cache group: who holds each, and which end a prefix worth keeping.

use std::collections::{BTreeMap, HashMap};

use super::prefixes::Prefix;

/// How likely a free page is to be reused. Those of least worth are taken for something else first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Worth {
    #[default]
    Little,
    Some,
    Much,
}

#[derive(Clone, Default)]
struct Page {
    holders: usize,
    ends: Option<Prefix>,
    /// Its key in [`Pool::free`], while nobody holds it.
    freed_at: (Worth, u64),
}

#[derive(Default)]
pub(super) struct Pool {
    pages: Vec<Page>,
    /// In the order in which to reuse them: by worth, and then the longest unused.
    free: BTreeMap<(Worth, u64), u32>,
    known: HashMap<Prefix, u32>,
    clock: u64,
}

impl Pool {
    pub(super) fn total(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn available(&self) -> usize {
        self.free.len()
    }

    pub(super) fn prefixes(&self) -> impl Iterator<Item = Prefix> {
        self.known.keys().copied()
    }

    pub(super) fn has(&self, prefix: Prefix) -> bool {
        self.known.contains_key(&prefix)
    }

    pub(super) fn is_held(&self, prefix: Prefix) -> bool {
        self.known.get(&prefix).is_some_and(|&index| self.pages[index as usize].holders > 0)
    }

    pub(super) fn grow(&mut self, total: usize) {
        for index in self.pages.len()..total {
            self.pages.push(Page { holders: 1, ..Page::default() });
            self.release(index as u32);
        }
    }

    pub(super) fn allocate(&mut self) -> Option<u32> {
        let (_, index) = self.free.pop_first()?;
        let page = &mut self.pages[index as usize];
        page.holders = 1;
        if let Some(prefix) = page.ends.take() {
            self.known.remove(&prefix);
        }
        Some(index)
    }

    /// Takes hold of the page that ends a prefix which it [has](Self::has).
    pub(super) fn reuse(&mut self, prefix: Prefix) -> u32 {
        let index = self.known[&prefix];
        let page = &mut self.pages[index as usize];
        if page.holders == 0 {
            self.free.remove(&page.freed_at);
        }
        page.holders += 1;
        index
    }

    /// Offers a page that has just been filled for reuse.
    pub(super) fn publish(&mut self, index: u32, prefix: Prefix) {
        if *self.known.entry(prefix).or_insert(index) == index {
            self.pages[index as usize].ends = Some(prefix);
        }
    }

    pub(super) fn release(&mut self, index: u32) {
        self.release_as(index, Worth::Much);
    }

    pub(super) fn release_as(&mut self, index: u32, worth: Worth) {
        let page = &mut self.pages[index as usize];
        page.holders -= 1;
        if page.holders == 0 {
            self.clock += 1;
            page.freed_at = (if page.ends.is_some() { worth } else { Worth::Little }, self.clock);
            self.free.insert(page.freed_at, index);
        }
    }
}
