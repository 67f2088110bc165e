//! The core against a toy device, which checks that every token reads just what its sequence wrote.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::*;
use crate::{Action, Candidate, Core, Draw, Fault, FaultKind, Readback};

const FULL: CacheLayout = CacheLayout { has_full: true, window: None, has_state: false };
const WINDOWED: CacheLayout = CacheLayout { has_full: true, window: Some(100), has_state: false };
const HYBRID: CacheLayout = CacheLayout { has_full: true, window: None, has_state: true };
const UNWRITTEN: u32 = 999_999;

#[derive(Clone, PartialEq)]
struct Toy;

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

/// Mostly a cycle, so that drafts are made, and some of them are wrong.
fn successor(last: u32, position: usize, noise: usize) -> u32 {
    if position.is_multiple_of(noise) { (last + 3) % 5 } else { (last + 1) % 5 }
}

struct Rig {
    core: Core<Checker, Toy>,
    traits: Traits,
    limits: Limits,
    cache: PerGroup<Vec<u32>>,
    queued: VecDeque<Vec<Prediction>>,
    random: fastrand::Rng,
    /// One step in this many faults, draws another token than the host, or cannot list its candidates.
    mishaps: Option<u32>,
    noise: usize,
    /// The most pages that memory has room for.
    memory: usize,
    now: Duration,
    /// The context that each load was asked to keep. It has room for that, whatever `memory` is.
    loads: Vec<usize>,
    submitted: Vec<Batch>,
    outcomes: Rc<RefCell<Vec<Result<usize, usize>>>>,
}

struct Checker {
    traits: Traits,
    left: usize,
    group: Option<u64>,
    speculates: bool,
    assured: usize,
    outcomes: Rc<RefCell<Vec<Result<usize, usize>>>>,
}

impl Client for Checker {
    fn readback(&self) -> Readback {
        Readback::Candidates(1)
    }

    fn advance(&mut self, tokens: &[u32], prediction: Prediction) -> Option<u32> {
        let is_long = self.traits.long_after.is_some_and(|longest| tokens.len() > longest);
        let entries: Vec<u32> = tokens.iter().enumerate().map(|(at, &id)| entry(id, at, is_long)).collect();
        let seen = self.traits.caches.groups().map(|group| {
            let count =
                self.traits.caches.window.filter(|_| group == CacheGroup::Window).unwrap_or(usize::MAX);
            entries[entries.len().saturating_sub(count)..].iter().copied().fold(0, absorb) as f32
        });
        assert_eq!(prediction.logits, seen.collect::<Vec<_>>(), "the caches held the wrong tokens");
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

    fn speculates(&self) -> bool {
        self.speculates
    }

    fn draw(&self, ahead: usize) -> Option<Draw> {
        (self.left > ahead + 1).then_some(Draw::GREEDY)
    }

    fn assured_context(&self) -> usize {
        self.assured
    }

    fn group(&self) -> Option<u64> {
        self.group
    }
}

impl Rig {
    /// Its pools start at `first` pages of context, and grow to `most`.
    fn new(caches: CacheLayout, [first, most]: [usize; 2], prefill: usize, max_running: usize) -> Self {
        let traits = Traits { caches, max_running, ..Traits::default() };
        let context = most * PAGE_TOKENS;
        let pages = |count: usize| {
            PerGroup::from_fn(|group| count.min(caches.span(group, prefill).saturating_mul(2)))
        };
        let budget = StepBudget { prefill, draft_cost: 0.3 };
        let limits =
            Limits { context, pages: pages(first), max_pages: pages(most), budget, ..Limits::default() };
        Self {
            core: Core::new(traits),
            traits,
            limits,
            cache: PerGroup::default(),
            queued: VecDeque::new(),
            random: fastrand::Rng::with_seed(0),
            mishaps: None,
            noise: 8,
            memory: usize::MAX,
            now: Duration::ZERO,
            loads: Vec::new(),
            submitted: Vec::new(),
            outcomes: Rc::default(),
        }
    }

    fn with_long_rope(mut self, long_after: Option<usize>) -> Self {
        self.traits.long_after = long_after;
        Self { core: Core::new(self.traits), ..self }
    }

    fn checker(&self, left: usize) -> Checker {
        Checker {
            traits: self.traits,
            left,
            group: None,
            speculates: true,
            assured: 0,
            outcomes: Rc::clone(&self.outcomes),
        }
    }

    fn ask(&mut self, prompt: Vec<u32>, left: usize) {
        self.core.add(prompt, self.checker(left));
    }

    fn strikes(&mut self) -> bool {
        self.mishaps.is_some_and(|odds| self.random.u32(..odds) == 0)
    }

    fn run(&mut self, mut batch: Batch) {
        batch.resolve(self.queued.back().map_or(&[], |before| before));
        let (layout, mut states) = (self.traits.caches, Vec::new());
        for &token in &batch.tokens {
            let position = token.position as usize;
            let slot = |group, position| batch.slot(group, token, position);
            let page = |position| slot(CacheGroup::State, position) / PAGE_TOKENS * PAGE_TOKENS;
            let written = entry(token.id, position, token.is_long);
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
            let best = successor(token.id, end, self.noise);
            let drawn = best + u32::from(self.strikes());
            predictions.push(Prediction { best, drawn, logits, candidates: vec![(best, 0.0)] });
        }
        self.queued.push_back(predictions);
        assert!(self.queued.len() <= 2);
    }

    fn resize(&mut self, group: CacheGroup, pages: usize) {
        self.cache[group].resize(pages * PAGE_TOKENS, UNWRITTEN);
    }

    /// Goes on until one step has been waited for. False if there was none.
    fn step(&mut self) -> bool {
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
                Action::Grow(shortage @ Shortage { group, least, most }) => {
                    assert!(least <= most && most <= self.limits.max_pages[group] && self.queued.is_empty());
                    if least <= self.memory {
                        self.resize(group, most.min(self.memory));
                    }
                    self.core.grown(shortage, self.pages(group));
                }
                Action::Step(batches) => {
                    self.submitted.extend(batches.clone());
                    batches.into_iter().for_each(|batch| self.run(batch));
                    let mut predictions = self.queued.pop_front().unwrap();
                    if !self.queued.is_empty() && self.strikes() {
                        predictions[0].candidates.clear();
                    }
                    if !predictions.is_empty() && self.strikes() && self.strikes() {
                        let fault = Fault::new(FaultKind::Driver, "injected");
                        self.core.failed(&fault, Default::default(), Duration::ZERO);
                    } else {
                        self.core.completed(predictions).unwrap();
                    }
                    return true;
                }
                Action::GiveUp(exhaustion) => panic!("{exhaustion:?}"),
                Action::Idle => return false,
            }
        }
    }

    /// Runs until it is idle, and gives the count of tokens in each step.
    fn finish(&mut self) -> Vec<usize> {
        while self.step() {}
        self.submitted.drain(..).map(|batch| batch.tokens.len()).collect()
    }

    fn pages(&self, group: CacheGroup) -> usize {
        self.cache[group].len() / PAGE_TOKENS
    }
}

#[test]
fn every_sequence_sees_its_own_tokens_whatever_befalls_it() {
    let only_windows = CacheLayout { has_full: false, ..WINDOWED };
    let layouts = [FULL, WINDOWED, HYBRID, only_windows, CacheLayout { has_state: true, ..WINDOWED }];
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (layout, pages) = (layouts[seed as usize % 5], [random.usize(1..8), random.usize(8..14)]);
        let mut rig = Rig::new(layout, pages, random.usize(1..150), random.usize(1..6))
            .with_long_rope(random.bool().then(|| random.usize(50..250)));
        rig.limits.queues_steps = random.u8(..4) > 0;
        rig.noise = [8, 90][random.usize(..2)];
        (rig.mishaps, rig.random) = (Some(15), random.fork());
        let (mut added, mut cancelled, pace) = (0, 0, random.u8(2..120));
        for step in 0.. {
            assert!(step < 200_000, "seed {seed} made no progress");
            if added < 20 && random.u8(..pace) == 0 {
                let shared = std::iter::repeat_n(random.u32(..2), random.usize(..300));
                let prompt = shared.chain((0..random.usize(1..60)).map(|_| random.u32(..3))).collect();
                let (group, speculates) = (random.u64(..3).checked_sub(1), random.bool());
                rig.core.add(prompt, Checker { group, speculates, ..rig.checker(random.usize(1..120)) });
                added += 1;
            }
            rig.core.retain(|_| {
                let cancel = random.u32(..3000) == 0;
                cancelled += usize::from(cancel);
                !cancel
            });
            if !rig.step() && added == 20 {
                break;
            }
        }
        assert_eq!(rig.outcomes.take().iter().flatten().count() + cancelled, 20, "seed {seed}");
        // No page has leaked if one sequence can still have them all.
        rig.mishaps = None;
        rig.ask(vec![4; rig.limits.context], 1);
        rig.finish();
        assert_eq!(rig.outcomes.take(), [Ok(rig.limits.context)], "seed {seed}");
    }
}

#[test]
fn a_long_prompt_shares_each_step_with_the_streams_that_are_decoding() {
    let mut rig = Rig::new(FULL, [8, 8], 128, 4);
    rig.ask(vec![1; 300], 1);
    rig.ask(vec![2], 50);
    assert_eq!(rig.finish()[..5], [33; 5]);
}

#[test]
fn a_short_prompt_behind_a_long_one_is_answered_within_two_steps() {
    let mut rig = Rig::new(FULL, [64, 64], 128, 4);
    rig.limits.queues_steps = true;
    rig.ask(vec![1; 3000], 1);
    rig.step();
    rig.ask(vec![2; 100], 1);
    assert!(rig.step() && rig.step());
    assert_eq!((rig.outcomes.take(), rig.submitted.len()), (vec![Ok(100)], 3));
}

#[test]
fn a_large_group_uses_every_slot_and_page_only_until_another_request_comes() {
    for (pages, slots) in [(64, 4), (4, 64)] {
        let mut rig = Rig::new(FULL, [pages; 2], 128, slots);
        (0..128).for_each(|_| rig.core.add(vec![1; 5], Checker { group: Some(7), ..rig.checker(50) }));
        rig.step();
        assert_eq!(rig.submitted[0].outputs.len(), 4);
        rig.ask(vec![2; 20], 1);
        rig.step();
        assert_eq!(rig.outcomes.take(), [Ok(20)]);
    }
}

#[test]
fn a_finished_sequence_leaves_its_pages_or_snapshots_for_the_next() {
    for layout in [FULL, WINDOWED, HYBRID] {
        let mut rig = Rig::new(layout, [8, 8], 512, 4);
        for (length, computed) in [(200, 200), (210, 18), (192, 64)] {
            rig.ask(vec![1; length], 1);
            assert_eq!(rig.finish(), [computed], "{layout:?}");
        }
    }
}

#[test]
fn prompts_that_come_together_compute_what_they_share_once() {
    let mut rig = Rig::new(WINDOWED, [8, 200], 128, 8);
    (0..3).for_each(|_| rig.ask(vec![1; 1000], 1));
    assert_eq!(rig.finish().iter().sum::<usize>(), 1000 + 2 * 40);
}

#[test]
fn a_prefix_is_reused_only_as_far_as_its_window_is_still_held() {
    let mut rig = Rig::new(WINDOWED, [64, 64], 64, 4);
    for (length, computed) in [(3000, 3000), (3010, 66), (1000, 1000)] {
        rig.ask(vec![1; length], 1);
        assert_eq!(rig.finish().iter().sum::<usize>(), computed);
    }
    assert_eq!(rig.pages(CacheGroup::Window), 8);
}

#[test]
fn a_pool_grows_for_what_is_running_and_not_for_what_has_run() {
    let mut rig = Rig::new(FULL, [8, 1000], 128, 4);
    for first in 0..5 {
        rig.ask(vec![first; 400], 1);
        rig.finish();
    }
    assert_eq!(rig.pages(CacheGroup::Full), 8);
    rig.ask(vec![1; 40 * PAGE_TOKENS], 1);
    rig.finish();
    assert_eq!(rig.pages(CacheGroup::Full), 50);
}

#[test]
fn a_sequence_that_memory_cannot_hold_ends_alone_and_may_be_tried_again() {
    let mut rig = Rig::new(FULL, [8, 100], 128, 4);
    rig.memory = 8;
    [(2000, 1), (500, 100), (20, 1)].into_iter().for_each(|(length, left)| rig.ask(vec![1; length], left));
    rig.finish();
    assert_eq!(rig.outcomes.take(), [Err(512), Err(512), Ok(20)]);
    rig.memory = 100;
    rig.ask(vec![1; 2000], 1);
    rig.finish();
    assert_eq!(rig.outcomes.take(), [Ok(2000)]);
}

#[test]
fn a_sequence_that_becomes_long_is_computed_again_and_shares_nothing_with_short_ones() {
    let mut rig = Rig::new(FULL, [8, 8], 512, 4).with_long_rope(Some(130));
    rig.core.add(vec![1; 129], Checker { speculates: false, ..rig.checker(4) });
    assert_eq!(rig.finish(), [129, 1, 131, 1]);
}

#[test]
fn each_step_of_decode_is_queued_before_the_last_is_read() {
    let mut rig = Rig::new(FULL, [8, 8], 512, 4);
    rig.limits.queues_steps = true;
    rig.ask(vec![1; 9], 100);
    rig.ask(vec![2; 9], 100);
    while rig.step() {}
    let followers = rig.submitted.iter().filter(|batch| batch.follows.len() == 2).count();
    assert_eq!((rig.submitted.len(), followers), (100, 98));
}

#[test]
fn drafts_save_steps_only_where_they_are_worth_their_cost() {
    let steps = [0.3, 3.0].map(|cost| {
        let mut rig = Rig::new(FULL, [8, 8], 512, 4);
        rig.limits.budget.draft_cost = cost;
        rig.ask(vec![1], 300);
        rig.finish().len()
    });
    assert!(steps[0] < 200 && steps[1] == 300, "{steps:?}");
}

#[test]
fn a_long_answer_leaves_the_end_of_its_prompt_for_the_next_turn() {
    for layout in [WINDOWED, HYBRID] {
        let mut rig = Rig::new(layout, [64, 64], 64, 4);
        rig.ask(vec![1; 650], 2000);
        rig.finish();
        rig.ask([vec![1; 645], vec![4; 15]].concat(), 1);
        assert_eq!(rig.finish(), [20], "{layout:?}");
    }
}

#[test]
fn a_short_prompt_passes_one_that_waits_for_pages_but_not_for_ever() {
    let mut rig = Rig::new(FULL, [64, 64], 128, 4);
    rig.ask(vec![1; 2000], 100);
    rig.ask(vec![2; 4050], 1);
    rig.step();
    rig.ask(vec![3; 20], 1);
    rig.step();
    assert_eq!(rig.outcomes.take(), [Ok(20)]);
    for _ in 0..100 {
        rig.ask(vec![3; 20], 10);
        assert!((0..4).all(|_| rig.step()));
    }
    assert!(rig.outcomes.take().contains(&Ok(4050)));
}

#[test]
fn a_short_prompt_is_not_held_up_by_the_long_one_whose_start_it_shares() {
    let mut rig = Rig::new(FULL, [200, 200], 128, 4);
    [vec![1; 3000], vec![2; 4000], vec![2; 80]].into_iter().for_each(|prompt| rig.ask(prompt, 1));
    assert!(rig.step() && rig.step());
    assert_eq!(rig.outcomes.take(), [Ok(80)]);
}

#[test]
fn memory_that_was_refused_is_asked_for_again() {
    let mut rig = Rig::new(FULL, [8, 100], 128, 4);
    rig.memory = 8;
    rig.core.add(vec![1; 100], Checker { speculates: false, ..rig.checker(900) });
    rig.ask(vec![2; 2000], 1);
    rig.step();
    rig.memory = 100;
    rig.finish();
    assert_eq!(rig.outcomes.take(), [Ok(2000), Ok(999)]);
}

#[test]
fn an_assured_context_has_the_model_placed_again_as_far_and_as_long_as_it_needs() {
    let mut rig = Rig::new(FULL, [8, 100], 128, 4);
    rig.finish();
    rig.memory = 8;
    rig.core.add(vec![1; 1000], Checker { assured: 5000, ..rig.checker(400) });
    rig.finish();
    assert_eq!((rig.outcomes.take(), &rig.loads[..]), (vec![Ok(1399)], &[0, 1280, 1664][..]));
    for (seconds, loads) in [(1, 3), (100, 4), (1000, 4)] {
        rig.now = Duration::from_secs(seconds);
        rig.ask(vec![2; 20], 1);
        rig.finish();
        assert_eq!(rig.loads.len(), loads);
    }
}

#[test]
fn a_long_prompt_leaves_other_chats_and_a_shared_system_prompt_in_the_cache() {
    for layout in [WINDOWED, HYBRID] {
        let mut rig = Rig::new(layout, [400, 400], 64, 4);
        layout.groups().skip(1).for_each(|group| rig.limits.pages[group] = 24);
        let mut computed = |parts: &[(u32, usize)]| {
            rig.ask(parts.iter().flat_map(|&(token, count)| vec![token; count]).collect(), 1);
            rig.finish().iter().sum::<usize>()
        };
        assert_eq!([computed(&[(1, 650)]), computed(&[(2, 640), (3, 4000)])], [650, 4640]);
        assert_eq!(computed(&[(1, 700)]), 60, "{layout:?}");
        computed(&[(2, 640), (4, 4000)]);
        assert_eq!(computed(&[(2, 640), (0, 10)]), 10, "{layout:?}");
    }
}

#[test]
fn a_group_of_short_prompts_leaves_the_chunk_to_a_longer_one() {
    let mut rig = Rig::new(FULL, [64, 64], 128, 8);
    (0..128).for_each(|_| rig.core.add(vec![1; 30], Checker { group: Some(7), ..rig.checker(1) }));
    rig.step();
    rig.ask(vec![2; 60], 1);
    rig.step();
    assert!(rig.submitted[0].tokens.len() <= 64 && rig.outcomes.take().contains(&Ok(60)));
}
