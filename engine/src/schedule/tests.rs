//! The scheduler against a toy device, whose logits are the tokens that its cache holds.

use std::cell::RefCell;
use std::rc::Rc;

use super::*;

fn successor(tokens: impl IntoIterator<Item = u32>) -> u32 {
    let tokens: Vec<u32> = tokens.into_iter().collect();
    let hash = tokens.iter().fold(7u32, |hash, token| hash.wrapping_mul(31).wrapping_add(*token) % 1009);
    // Mostly a cycle, so that drafts are made, and some of them are wrong.
    if hash % 8 == 0 { hash % 5 } else { (tokens[tokens.len() - 1] + 1) % 5 }
}

fn run(cache: &mut [u32], batch: &Batch) -> Vec<Prediction> {
    for &token in &batch.tokens {
        cache[batch.slot(token, token.position as usize)] = token.id;
    }
    let predict = |token: usize| {
        let token = batch.tokens[token];
        let seen = (0..=token.position as usize).map(|position| cache[batch.slot(token, position)]);
        Prediction {
            best: successor(seen.clone()),
            logits: seen.map(|id| id as f32).collect(),
            candidates: vec![],
        }
    };
    batch.outputs.iter().map(|output| predict(output.token as usize)).collect()
}

struct Checker {
    left: usize,
    group: Option<u64>,
    finished: Rc<RefCell<usize>>,
}

impl Client for Checker {
    fn readback(&self) -> Readback {
        Readback::Logits
    }

    fn group(&self) -> Option<u64> {
        self.group
    }

    fn speculates(&self) -> bool {
        true
    }

    fn reuses_prefixes(&self) -> bool {
        true
    }

    fn advance(&mut self, tokens: &[u32], prediction: Prediction) -> Option<u32> {
        assert!(
            prediction.logits.iter().map(|id| *id as u32).eq(tokens.iter().copied()),
            "the cache held the wrong tokens"
        );
        self.left -= 1;
        *self.finished.borrow_mut() += usize::from(self.left == 0);
        (self.left > 0).then_some(prediction.best)
    }
}

fn checker(left: usize) -> Checker {
    Checker { left, group: None, finished: Rc::default() }
}

#[test]
fn every_sequence_sees_its_own_tokens_through_preemption_reuse_cancellation_and_faults() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pages = random.usize(6..12);
        let mut cache = vec![0; pages * PAGE_TOKENS];
        let mut scheduler = Scheduler::new(pages * PAGE_TOKENS, random.usize(1..6));
        let (finished, mut added, mut cancelled) = (Rc::new(RefCell::new(0)), 0, 0);
        for step in 0.. {
            assert!(step < 20_000, "seed {seed} made no progress");
            if added < 20 && random.u8(..10) == 0 {
                let shared = std::iter::repeat_n(random.u32(..2), random.usize(..200));
                let prompt = shared.chain((0..random.usize(1..60)).map(|_| random.u32(..3))).collect();
                let group = random.u64(..3).checked_sub(1);
                scheduler
                    .add(prompt, Checker { left: random.usize(1..120), group, finished: finished.clone() });
                added += 1;
            }
            scheduler.retain(|_| {
                let cancel = random.u32(..3000) == 0;
                cancelled += usize::from(cancel);
                !cancel
            });
            if added == 20 && scheduler.is_idle() {
                break;
            }
            let batch = scheduler.plan(random.usize(1..100), 0.3);
            if random.u8(..100) == 0 {
                cache.fill(9999);
                scheduler.distrust_cache();
            } else {
                scheduler.complete(run(&mut cache, &batch));
            }
        }
        assert_eq!(*finished.borrow() + cancelled, 20);
        assert_eq!(scheduler.pages.available(), pages, "seed {seed} leaked pages");
    }
}

#[test]
fn a_long_prompt_shares_each_step_with_the_streams_that_are_decoding() {
    let (mut scheduler, mut cache) = (Scheduler::new(8 * PAGE_TOKENS, 4), vec![0; 8 * PAGE_TOKENS]);
    scheduler.add(vec![1; 300], checker(1));
    scheduler.add(vec![2], checker(50));
    for _ in 0..5 {
        let batch = scheduler.plan(32, 0.3);
        assert_eq!((batch.tokens.len(), batch.outputs.len()), (33, 1));
        scheduler.complete(run(&mut cache, &batch));
    }
}

#[test]
fn a_short_prompt_behind_a_long_one_is_answered_within_two_steps() {
    let (mut scheduler, mut cache) = (Scheduler::new(64 * PAGE_TOKENS, 4), vec![0; 64 * PAGE_TOKENS]);
    scheduler.add(vec![1; 3000], checker(1));
    let short = checker(1);
    let finished = Rc::clone(&short.finished);
    scheduler.add(vec![2; 100], short);
    for _ in 0..2 {
        let batch = scheduler.plan(128, 0.3);
        assert_eq!(batch.tokens.len(), 128);
        scheduler.complete(run(&mut cache, &batch));
    }
    assert_eq!(*finished.borrow(), 1);
}

#[test]
fn a_large_group_uses_every_slot_and_page_only_until_another_request_comes() {
    for (pages, slots) in [(64, 4), (4, 64)] {
        let (mut scheduler, mut cache) =
            (Scheduler::new(pages * PAGE_TOKENS, slots), vec![0; pages * PAGE_TOKENS]);
        (0..128).for_each(|_| scheduler.add(vec![1; 5], Checker { group: Some(7), ..checker(50) }));
        let batch = scheduler.plan(128, 0.3);
        assert_eq!(batch.outputs.len(), 4);
        scheduler.complete(run(&mut cache, &batch));

        let other = checker(1);
        let finished = Rc::clone(&other.finished);
        scheduler.add(vec![2; 20], other);
        let batch = scheduler.plan(128, 0.3);
        scheduler.complete(run(&mut cache, &batch));
        assert_eq!(*finished.borrow(), 1);
    }
}

#[test]
fn a_finished_sequence_leaves_its_full_pages_for_the_next() {
    let (mut scheduler, mut cache) = (Scheduler::new(8 * PAGE_TOKENS, 4), vec![0; 8 * PAGE_TOKENS]);
    for (length, computed) in [(200, 200), (210, 18), (192, 64)] {
        scheduler.add(vec![1; length], checker(1));
        let batch = scheduler.plan(512, 0.3);
        assert_eq!(batch.tokens.len(), computed);
        scheduler.complete(run(&mut cache, &batch));
    }
}

#[test]
fn drafts_save_steps_only_where_they_are_worth_their_cost() {
    let steps = [0.3, 3.0].map(|cost| {
        let (mut scheduler, mut cache) = (Scheduler::new(8 * PAGE_TOKENS, 4), vec![0; 8 * PAGE_TOKENS]);
        scheduler.add(vec![1], checker(300));
        let mut steps = 0;
        while !scheduler.is_idle() {
            let batch = scheduler.plan(512, cost);
            scheduler.complete(run(&mut cache, &batch));
            steps += 1;
        }
        steps
    });
    assert!(steps[0] < 200 && steps[1] == 300, "{steps:?}");
}
