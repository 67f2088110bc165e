//! The core against a toy device.

mod drafts;
mod images;
mod rig;

use std::time::Duration;

use keel_shaders::layout::PAGE_TOKENS;
use rig::{Checker, Rig};

use super::*;
use crate::cache::CacheLayout;

const FULL: CacheLayout = CacheLayout { has_full: true, window: None, has_state: false };
const WINDOWED: CacheLayout = CacheLayout { has_full: true, window: Some(100), has_state: false };
const HYBRID: CacheLayout = CacheLayout { has_full: true, window: None, has_state: true };

#[test]
fn every_sequence_sees_its_own_tokens_whatever_befalls_it() {
    let only_windows = CacheLayout { has_full: false, ..WINDOWED };
    let layouts = [FULL, WINDOWED, HYBRID, only_windows, CacheLayout { has_state: true, ..WINDOWED }];
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (layout, pages) = (layouts[seed as usize % 5], [random.usize(1..8), random.usize(8..14)]);
        let mut rig = Rig::new(layout, pages, random.usize(1..150), random.usize(1..6))
            .with_long_rope(random.bool().then(|| random.usize(50..250)));
        rig.limits.queues_steps = random.u8(..4) > 0;
        rig.noise = [8, 90][random.usize(..2)];
        if seed % 3 > 0 {
            let (is_head, pages) = (seed % 3 == 2, [random.usize(1..4), random.usize(4..14)]);
            let layout = if is_head { FULL } else { layouts[random.usize(..5)] };
            let mut drafter = Rig::new(layout, pages, random.usize(1..150), rig.traits.max_running)
                .with_long_rope(random.bool().then(|| random.usize(50..250)));
            (drafter.pace, drafter.errs_at) = (|_| 0.05, |position| position % 7 == 0);
            (drafter.mishaps, drafter.random) = (Some(15), random.fork());
            rig = rig.with_drafter(drafter, is_head);
        }
        (rig.mishaps, rig.random) = (Some(15), random.fork());
        let (mut added, mut cancelled, pace) = (0, 0, random.u8(2..120));
        for step in 0.. {
            assert!(step < 200_000, "seed {seed} made no progress");
            if added < 20 && random.u8(..pace) == 0 {
                let shared = std::iter::repeat_n(random.u32(..2), random.usize(..300));
                let prompt: Vec<_> =
                    shared.chain((0..random.usize(1..60)).map(|_| random.u32(..3))).collect();
                let (group, speculates) = (random.u64(..3).checked_sub(1), random.bool());
                let unscored =
                    if random.u8(..4) == 0 { random.usize(..prompt.len())..prompt.len() - 1 } else { 0..0 };
                rig.core.add(
                    prompt,
                    Checker { group, speculates, unscored, ..rig.checker(random.usize(1..120)) },
                );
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
fn a_conversation_outlasts_a_side_task_if_memory_allows() {
    for (memory, computed_pages) in [(usize::MAX, 2), (50, 23)] {
        let mut rig = Rig::new(FULL, [8, 1000], 128, 4);
        rig.memory = memory;
        let steps = [(1, 40), (1, 41), (2, 28), (2, 30), (1, 43)].map(|(token, pages)| {
            rig.ask(vec![token; pages * PAGE_TOKENS], 1);
            rig.finish()
        });
        assert_eq!(steps[4].iter().sum::<usize>(), computed_pages * PAGE_TOKENS);
    }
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
    let steps = [0.1, 1.0].map(|cost| {
        let mut rig = Rig::new(FULL, [8, 8], 512, 4);
        rig.limits.budget.token_cost = cost;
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
