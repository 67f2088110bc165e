//! The pages of the KV cache: who holds each, and which hold a prefix worth keeping.

use std::collections::{BTreeMap, HashMap};

use keel_shaders::layout::PAGE_TOKENS;

/// Names the exact tokens from a sequence's start to the end of one of its pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Prefix(u64);

/// The prefix before a page, and the page's tokens. Not a hash, so that two can never be confused.
type Contents = (Prefix, [u32; PAGE_TOKENS]);

#[derive(Clone, Default)]
struct Page {
    holders: usize,
    contents: Option<Contents>,
    /// Its key in [`Pages::free`], while nobody holds it.
    freed_at: u64,
}

pub(super) struct Pages {
    pages: Vec<Page>,
    /// In the order in which to reuse them: empty pages, then the longest unused.
    free: BTreeMap<u64, u32>,
    known: HashMap<Contents, (u32, Prefix)>,
    clock: u64,
}

/// Added to the key of a free page that holds a prefix, so that it outlasts every empty one.
const WORTH_KEEPING: u64 = 1 << 63;

impl Pages {
    pub(super) fn new(count: usize) -> Self {
        let pages = (0..count as u64).map(|freed_at| Page { freed_at, ..Page::default() }).collect();
        let free = (0..count as u32).map(|page| (page.into(), page)).collect();
        Self { pages, free, known: HashMap::new(), clock: count as u64 }
    }

    pub(super) fn total(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn available(&self) -> usize {
        self.free.len()
    }

    pub(super) fn allocate(&mut self) -> Option<u32> {
        let (_, index) = self.free.pop_first()?;
        let page = &mut self.pages[index as usize];
        page.holders = 1;
        if let Some(contents) = page.contents.take() {
            self.known.remove(&contents);
        }
        Some(index)
    }

    /// Takes hold of the page that already has these tokens after this prefix.
    pub(super) fn reuse(&mut self, before: Prefix, tokens: &[u32; PAGE_TOKENS]) -> Option<(u32, Prefix)> {
        let (index, prefix) = *self.known.get(&(before, *tokens))?;
        let page = &mut self.pages[index as usize];
        if page.holders == 0 {
            self.free.remove(&page.freed_at);
        }
        page.holders += 1;
        Some((index, prefix))
    }

    /// Offers a page that has just been filled for reuse, and gives the prefix that it ends.
    pub(super) fn publish(&mut self, index: u32, before: Prefix, tokens: &[u32; PAGE_TOKENS]) -> Prefix {
        self.clock += 1;
        let (owner, prefix) = *self.known.entry((before, *tokens)).or_insert((index, Prefix(self.clock)));
        if owner == index {
            self.pages[index as usize].contents = Some((before, *tokens));
        }
        prefix
    }

    /// Last page first, because a page is of no use without those before it.
    pub(super) fn release(&mut self, held: &[u32]) {
        for &index in held.iter().rev() {
            let page = &mut self.pages[index as usize];
            page.holders -= 1;
            if page.holders == 0 {
                self.clock += 1;
                page.freed_at = self.clock + if page.contents.is_some() { WORTH_KEEPING } else { 0 };
                self.free.insert(page.freed_at, index);
            }
        }
    }
}
