//! Draft models, on toy devices whose steps take a set time.

use super::rig::{Checker, Rig};
use super::*;

/// Each more token adds a tenth to a step, and a step of the draft model takes a tenth of one.
fn pair(layout: CacheLayout, is_head: bool, errs_at: fn(usize) -> bool) -> Rig {
    let mut drafter = Rig::new(FULL, [64, 64], 128, 8);
    (drafter.pace, drafter.errs_at) = (|tokens| 0.09 + 0.01 * tokens as f32, errs_at);
    let mut rig = Rig::new(layout, [64, 64], 128, 8);
    // With so much noise, a sequence's own text is a poor draft.
    (rig.pace, rig.noise, rig.limits.queues_steps) = (|tokens| 0.9 + 0.1 * tokens as f32, 3, true);
    layout.groups().for_each(|group| rig.limits.pages[group] = 64);
    rig.with_drafter(drafter, is_head)
}

/// How many times as fast as with no drafts at all.
fn gain(make: impl Fn() -> Rig, streams: u32) -> f32 {
    let [plain, drafted] = [false, true].map(|speculates| {
        let mut rig = make();
        (0..streams)
            .for_each(|first| rig.core.add(vec![first % 5; 200], Checker { speculates, ..rig.checker(300) }));
        rig.finish();
        assert_eq!(rig.outcomes.take().iter().flatten().count(), streams as usize);
        rig.spent
    });
    plain / drafted
}

fn has_only_guesses(mut rig: Rig) -> Rig {
    rig.noise = 0;
    rig.drafter.as_mut().unwrap().noise = 0;
    rig
}

#[test]
fn a_good_draft_model_or_head_saves_time_alone_and_in_company() {
    for (layout, is_head, streams, least) in
        [(FULL, false, 1, 1.8), (FULL, true, 1, 1.8), (WINDOWED, false, 3, 1.4), (HYBRID, true, 1, 1.4)]
    {
        let gain = gain(|| has_only_guesses(pair(layout, is_head, |position| position % 9 == 0)), streams);
        assert!(gain > least, "{layout:?} {is_head} {streams}: {gain}");
    }
}

#[test]
fn drafting_turns_itself_off_when_it_does_not_pay() {
    let changes: [fn(&mut Rig); 3] = [
        |rig| rig.drafter.as_mut().unwrap().errs_at = |_| true,
        |rig| rig.drafter.as_mut().unwrap().pace = |_| 1.5,
        |rig| rig.pace = |tokens| tokens.min(8) as f32,
    ];
    for (case, change) in changes.into_iter().enumerate() {
        let make = || {
            let mut rig = has_only_guesses(pair(FULL, false, |_| false));
            change(&mut rig);
            rig
        };
        let gain = gain(make, 1);
        assert!(gain > 0.88, "{case}: {gain}");
    }
}

#[test]
fn drafting_starts_again_once_the_guesses_are_good() {
    let mut rig = has_only_guesses(pair(FULL, false, |position| position < 100));
    rig.ask(vec![1], 600);
    let guessed = [40, 40].map(|steps| {
        (0..steps).for_each(|_| assert!(rig.step()));
        rig.drafter.as_mut().unwrap().submitted.drain(..).count()
    });
    let steps = rig.finish().len();
    assert!(guessed[0] > 20 && guessed[1] < 12 && steps < 300, "{guessed:?} {steps}");
}

#[test]
fn a_draft_model_that_is_lost_costs_only_speed() {
    let mut rig = pair(FULL, false, |_| false);
    rig.ask(vec![1; 10], 300);
    (0..10).for_each(|_| assert!(rig.step()));
    rig.drafter = None;
    rig.finish();
    assert_eq!(rig.outcomes.take(), [Ok(309)]);
}

#[test]
fn a_state_returns_only_as_far_as_the_draft_that_missed() {
    let mut rig = has_only_guesses(pair(HYBRID, false, |position| position % 6 == 0));
    rig.ask(vec![1], 300);
    let steps = rig.finish();
    assert!(steps.len() < 250 && steps.iter().all(|tokens| *tokens <= 8), "{steps:?}");
}

/// A GPU's kernels for a few tokens may cost as much for two as for eight.
#[test]
fn a_leap_in_cost_after_one_token_is_learnt_within_a_short_answer() {
    let drafts: [fn(usize) -> bool; 3] =
        [|position| position % 3 == 0, |position| position % 2 == 0, |_| false];
    for (case, (errs_at, least)) in drafts.into_iter().zip([0.85, 0.85, 1.8]).enumerate() {
        let [plain, drafted] = [false, true].map(|speculates| {
            let mut rig = has_only_guesses(pair(FULL, false, errs_at));
            rig.pace = |tokens| if tokens == 1 { 1.0 } else { 2.8 };
            rig.core.add(vec![1; 40], Checker { speculates, ..rig.checker(100) });
            rig.finish();
            rig.spent
        });
        assert!(plain / drafted > least, "{case}: {}", plain / drafted);
    }
}

/// As on a software adapter, where the draft model's catching up is dear too.
#[test]
fn short_answers_do_not_each_pay_to_learn_that_drafts_lose() {
    let [plain, drafted] = [false, true].map(|speculates| {
        let mut rig = has_only_guesses(pair(FULL, false, |position| position % 3 == 0));
        rig.pace = |tokens| if tokens == 1 { 1.0 } else { 3.0 };
        rig.drafter.as_mut().unwrap().pace = |tokens| if tokens == 1 { 0.12 } else { 0.4 };
        for answer in 0..20 {
            rig.core.add(vec![answer % 5; 20], Checker { speculates, ..rig.checker(24) });
            rig.finish();
        }
        rig.spent
    });
    assert!(plain / drafted > 0.93, "{}", plain / drafted);
}
