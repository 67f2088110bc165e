//! A toy device for the core, which checks that every token reads just what its sequence wrote.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use keel_shaders::layout::PAGE_TOKENS;

use crate::schedule::*;
use crate::{Action, Candidate, Core, Draw, Fault, FaultKind, Outcome, Prediction, Readback};
use crate::{CacheLayout, ImageToken, ImageTraits};

const UNWRITTEN: u32 = 999_999;

#[derive(Clone, PartialEq)]
pub(super) struct Toy;

impl Candidate for Toy {
    const CPU: Self = Self;

    fn key(&self) -> String {
        "toy".into()
    }

    fn label(&self) -> String {
        "toy".into()
    }
}

fn absorb(state: u32, entry: u32) -> u32 {
    state.wrapping_mul(31).wrapping_add(entry + 1) % 100_003
}

/// What a token writes, as a key does: it depends on its position and its RoPE factors.
fn entry(id: u32, position: usize, is_long: bool) -> u32 {
    (position as u32 * 8 + id) * 2 + u32::from(is_long)
}

/// What tells a token of an image from any other: its vector, its axes, and how far it sees.
fn signature(value: u32, axes: [u32; 3], ahead: u32) -> u32 {
    axes.into_iter().chain([ahead]).fold(value, absorb)
}

fn vector(tile: &Tile, index: usize) -> u32 {
    10 + 1000 * u32::from(tile.digest[0]) + index as u32
}

/// Mostly a cycle, so that drafts are made, and some of them are wrong. With a `noise` of zero it has no pattern.
fn successor(last: u32, position: usize, noise: usize) -> u32 {
    if noise == 0 {
        return fastrand::Rng::with_seed(position as u64 * 5 + u64::from(last)).u32(..5);
    }
    if position.is_multiple_of(noise) { (last + 3) % 5 } else { (last + 1) % 5 }
}

pub(super) struct Rig<C = Checker> {
    pub core: Core<C, Toy>,
    pub traits: Traits,
    pub limits: Limits,
    cache: PerGroup<Vec<u32>>,
    queued: VecDeque<(Outcome, usize)>,
    /// The seconds for a step of so many tokens, and those that have passed.
    pub pace: fn(usize) -> f32,
    pub spent: f32,
    pub drafter: Option<Box<Rig<Proposal>>>,
    /// Which positions it has another successor at, if it is a draft model.
    pub errs_at: fn(usize) -> bool,
    pub random: fastrand::Rng,
    /// One step in this many faults, draws another token than the host, or cannot list its candidates.
    pub mishaps: Option<u32>,
    pub noise: usize,
    /// The most pages that memory has room for.
    pub memory: usize,
    pub now: Duration,
    /// The context that each load was asked to keep. It has room for that, whatever `memory` is.
    pub loads: Vec<usize>,
    pub submitted: Vec<Batch>,
    /// For each tile that was encoded, how many steps had been submitted.
    pub encodings: Vec<usize>,
    pub outcomes: Rc<RefCell<Vec<Result<usize, usize>>>>,
}

pub(super) struct Checker {
    pub traits: Traits,
    pub left: usize,
    pub group: Option<u64>,
    pub speculates: bool,
    pub assured: usize,
    /// The positions of the prompt whose predictions it has yet to get.
    pub unscored: std::ops::Range<usize>,
    pub tiles: Vec<Tile>,
    pub outcomes: Rc<RefCell<Vec<Result<usize, usize>>>>,
}

impl Checker {
    fn check(&self, tokens: &[u32], length: usize, prediction: &Prediction) {
        let is_long = self.traits.long_after.is_some_and(|longest| length > longest);
        let ImageTraits { has_axes, is_two_way, .. } = self.traits.images;
        let mut next = 0;
        let entries = tokens.iter().enumerate().map(|(at, &id)| {
            let Some(ImageToken { tile, index }) = ImageToken::of(id) else {
                next += 1;
                return entry(
                    signature(id, [if has_axes { next - 1 } else { at as u32 }; 3], 0),
                    at,
                    is_long,
                );
            };
            let [across, down] = self.tiles[tile].grid.map(|side| side as u32);
            let (own, later) = (index as u32, across * down - 1 - index as u32);
            let axes =
                if has_axes { [next, next + own / across, next + own % across] } else { [at as u32; 3] };
            next += if later == 0 { across.max(down) } else { 0 };
            entry(
                signature(vector(&self.tiles[tile], index), axes, if is_two_way[0] { later } else { 0 }),
                at,
                is_long,
            )
        });
        let entries: Vec<u32> = entries.collect();
        let seen = self.traits.caches.groups().map(|group| {
            let count =
                self.traits.caches.window.filter(|_| group == CacheGroup::Window).unwrap_or(usize::MAX);
            entries[entries.len().saturating_sub(count)..].iter().copied().fold(0, absorb) as f32
        });
        assert_eq!(prediction.logits, seen.collect::<Vec<_>>(), "the caches held the wrong tokens");
    }
}

impl Client for Checker {
    fn next_scored(&self) -> Option<usize> {
        self.unscored.clone().next()
    }

    fn score(&mut self, tokens: &[u32], prediction: Prediction) {
        let position = self.unscored.next().unwrap();
        self.check(&tokens[..=position], tokens.len(), &prediction);
    }

    fn readback(&self) -> Readback {
        Readback::Candidates(1)
    }

    fn advance(&mut self, tokens: &[u32], prediction: Prediction) -> Option<u32> {
        self.check(tokens, tokens.len(), &prediction);
        assert!(self.unscored.is_empty(), "a position was not scored");
        self.left -= 1;
        if self.left == 0 {
            self.outcomes.borrow_mut().push(Ok(tokens.len()));
        }
        (self.left > 0).then_some(prediction.candidates[0].0)
    }

    fn run_out(&mut self, _: usize, room: usize) {
        self.outcomes.borrow_mut().push(Err(room));
    }

    fn reuses_prefixes(&self) -> bool {
        true
    }

    fn max_draft(&self) -> usize {
        if self.speculates { usize::MAX } else { 0 }
    }

    fn draw(&self, ahead: usize) -> Option<Draw> {
        (self.left > ahead + 1).then_some(Draw::GREEDY)
    }

    fn assured_context(&self) -> usize {
        self.assured
    }

    fn tiles(&self) -> &[Tile] {
        &self.tiles
    }

    fn group(&self) -> Option<u64> {
        self.group
    }
}

impl<C: Client> Rig<C> {
    /// Its pools start at `first` pages of context, and grow to `most`.
    pub(super) fn new(
        caches: CacheLayout,
        [first, most]: [usize; 2],
        prefill: usize,
        max_running: usize,
    ) -> Self {
        let traits = Traits { caches, max_running, ..Traits::default() };
        let context = most * PAGE_TOKENS;
        let pages = |count: usize| {
            PerGroup::from_fn(|group| count.min(caches.span(group, prefill).saturating_mul(2)))
        };
        let budget = StepBudget { prefill, token_cost: 0.1 };
        let limits =
            Limits { context, pages: pages(first), max_pages: pages(most), budget, ..Limits::default() };
        Self {
            core: Core::new(traits),
            traits,
            limits,
            cache: PerGroup::default(),
            queued: VecDeque::new(),
            pace: |_| 1.0,
            spent: 0.0,
            drafter: None,
            errs_at: |_| false,
            random: fastrand::Rng::with_seed(0),
            mishaps: None,
            noise: 8,
            memory: usize::MAX,
            now: Duration::ZERO,
            loads: Vec::new(),
            submitted: Vec::new(),
            encodings: Vec::new(),
            outcomes: Rc::default(),
        }
    }

    pub(super) fn with_long_rope(mut self, long_after: Option<usize>) -> Self {
        self.traits.long_after = long_after;
        Self { core: Core::new(self.traits), ..self }
    }

    /// The pools have room for a step that takes a whole tile.
    pub(super) fn with_images(mut self, images: ImageTraits) -> Self {
        self.traits.images = images;
        let chunk = self.traits.longest_chunk(self.limits.budget.prefill);
        let most = self.limits.context / PAGE_TOKENS;
        self.limits.max_pages =
            PerGroup::from_fn(|group| most.min(self.traits.caches.span(group, chunk).saturating_mul(2)));
        Self { core: Core::new(self.traits), ..self }
    }

    fn strikes(&mut self) -> bool {
        self.mishaps.is_some_and(|odds| self.random.u32(..odds) == 0)
    }

    fn run(&mut self, mut batch: Batch) {
        batch.resolve(self.queued.back().map_or(&[], |(before, _)| &before.predictions));
        for [from, to] in batch.state_copies.iter().map(|pages| pages.map(|page| page as usize * PAGE_TOKENS))
        {
            self.cache[CacheGroup::State][to] = self.cache[CacheGroup::State][from];
        }
        // A token's hidden vector is the position of the next. A head has only that to tell where it is.
        let is_head = self.traits.hidden_width > 0 && !self.traits.has_drafter;
        let place = |at: u32| match batch.images.iter().find(|image| is_head && image.token == at) {
            Some(image) => image.values[0] as usize,
            None => batch.tokens[at as usize].position as usize,
        };
        let (layout, mut states) = (self.traits.caches, Vec::new());
        assert!(
            batch.tokens.len()
                <= self.traits.longest_chunk(self.limits.budget.prefill) + self.traits.max_outputs()
        );
        for (at, &token) in (0..).zip(&batch.tokens) {
            assert!(token.position + token.ahead[0] < token.length, "a tile was cut");
            let value = batch
                .images
                .iter()
                .find(|image| image.token == at)
                .map_or(token.id, |image| image.values[0] as u32);
            let position = token.position as usize;
            let slot = |group, position| batch.slot(group, token, position);
            let page = |position| slot(CacheGroup::State, position) / PAGE_TOKENS * PAGE_TOKENS;
            let written = entry(signature(value, token.axes, token.ahead[0]), position, token.is_long);
            for group in layout.groups() {
                if group == CacheGroup::State {
                    let before = position.checked_sub(1).map_or(0, |before| self.cache[group][page(before)]);
                    self.cache[group][page(position)] = absorb(before, written);
                    states.push(absorb(before, written));
                } else {
                    self.cache[group][slot(group, position)] = written;
                }
            }
        }
        assert!(batch.outputs.len() <= self.traits.max_outputs());
        let mut predictions = Vec::new();
        for output in &batch.outputs {
            let token = batch.tokens[output.token as usize];
            let end = token.position as usize + 1;
            let read = |group, count: usize| {
                let entries = (end.saturating_sub(count)..end)
                    .map(|at| self.cache[group][batch.slot(group, token, at)]);
                entries.fold(0, absorb)
            };
            let seen = layout.groups().map(|group| match group {
                CacheGroup::Full => read(group, end),
                CacheGroup::Window => read(group, layout.window.unwrap()),
                CacheGroup::State => states[output.token as usize],
            });
            let logits = seen.map(|hash| hash as f32).collect();
            let next = place(output.token) + 1;
            let best = (successor(token.id, next, self.noise) + u32::from((self.errs_at)(next))) % 5;
            let drawn = best + u32::from(self.strikes());
            predictions.push(Prediction { best, drawn, logits, candidates: vec![(best, 0.0)] });
        }
        let hidden = (0..(batch.tokens.len() * self.traits.hidden_width) as u32)
            .map(|at| (place(at) + 1) as f32)
            .collect();
        self.queued.push_back((Outcome { predictions, hidden }, batch.tokens.len()));
        assert!(self.queued.len() <= 2);
    }

    fn resize(&mut self, group: CacheGroup, pages: usize) {
        self.cache[group].resize(pages * PAGE_TOKENS, UNWRITTEN);
    }

    /// Goes on until one step has been waited for. False if there was none.
    pub(super) fn step(&mut self) -> bool {
        loop {
            match self.core.next(self.now) {
                Action::Discover => self.core.discovered(vec![Toy], Vec::new()),
                Action::Load { .. } => {
                    (self.cache, self.queued) = Default::default();
                    let (mut limits, kept) = (self.limits, self.core.context_in_use());
                    limits.is_stretched = kept.div_ceil(PAGE_TOKENS) > self.memory;
                    if limits.is_stretched {
                        limits.pages[CacheGroup::Full] = kept.div_ceil(PAGE_TOKENS);
                    }
                    CacheGroup::ALL.into_iter().for_each(|group| self.resize(group, limits.pages[group]));
                    self.loads.push(kept);
                    self.core.loaded(limits);
                }
                Action::Grow(shortage @ Shortage { group, least, most, .. }) => {
                    assert!(least <= most && most <= self.limits.max_pages[group] && self.queued.is_empty());
                    if least <= self.memory {
                        self.resize(group, most.min(self.memory));
                    }
                    self.core.grown(shortage, self.pages(group));
                }
                Action::Encode(tile) => {
                    assert!(self.queued.is_empty());
                    self.encodings.push(self.submitted.len());
                    let vectors = (0..tile.grid[0] * tile.grid[1]).map(|index| vector(&tile, index) as f32);
                    self.core.encoded(&tile, vectors.collect()).unwrap();
                }
                Action::Step(batches) => {
                    self.submitted.extend(batches.clone());
                    batches.into_iter().for_each(|batch| self.run(batch));
                    let (Outcome { mut predictions, hidden }, tokens) = self.queued.pop_front().unwrap();
                    let took = (self.pace)(tokens);
                    self.spent += took;
                    if !self.queued.is_empty() && self.strikes() {
                        predictions[0].candidates.clear();
                    }
                    if !predictions.is_empty() && self.strikes() && self.strikes() {
                        let fault = Fault::new(FaultKind::Driver, "injected");
                        self.core.failed(&fault, Default::default(), Duration::ZERO);
                    } else {
                        self.core
                            .completed(Outcome { predictions, hidden }, Duration::from_secs_f32(took))
                            .unwrap();
                    }
                    return true;
                }
                Action::Draft(round) => {
                    let drafts = self.drafter.as_mut().map(|drafter| {
                        drafter.core.follow(round.within(5));
                        while drafter.core.is_in_round() && drafter.step() {}
                        self.spent += std::mem::take(&mut drafter.spent);
                        drafter.core.end_round()
                    });
                    self.core.drafted(drafts);
                }
                Action::GiveUp(exhaustion) => panic!("{exhaustion:?}"),
                Action::Idle => return false,
            }
        }
    }

    /// Runs until it is idle, and gives the count of tokens in each step.
    pub(super) fn finish(&mut self) -> Vec<usize> {
        while self.step() {}
        self.submitted.drain(..).map(|batch| batch.tokens.len()).collect()
    }

    pub(super) fn pages(&self, group: CacheGroup) -> usize {
        self.cache[group].len() / PAGE_TOKENS
    }
}

impl Rig {
    pub(super) fn checker(&self, left: usize) -> Checker {
        Checker {
            traits: self.traits,
            left,
            group: None,
            speculates: true,
            assured: 0,
            unscored: 0..0,
            tiles: Vec::new(),
            outcomes: Rc::clone(&self.outcomes),
        }
    }

    pub(super) fn ask(&mut self, prompt: Vec<u32>, left: usize) {
        self.core.add(prompt, self.checker(left));
    }

    /// With a head, each step gives hidden vectors, which the drafter checks.
    pub(super) fn with_drafter(mut self, mut drafter: Rig<Proposal>, is_head: bool) -> Self {
        (self.traits.has_drafter, self.traits.hidden_width) = (true, is_head.into());
        (self.limits.measures_steps, drafter.limits.measures_steps) = (true, true);
        (drafter.traits.hidden_width, drafter.noise) = (is_head.into(), self.noise);
        drafter.core = Core::new(drafter.traits);
        while drafter.step() {}
        Self { core: Core::new(self.traits), drafter: Some(drafter.into()), ..self }
    }
}
