//! Picks a variant for each kernel that a model needs: the fastest of those that prove right.

use keel_shaders::{Capabilities, Suits, Variant};

use super::Policy;
use super::link::Link;
use super::protocol::Target;
use super::verdicts::{Verdict, Verdicts};
use crate::gpu::probe::Measured;
use crate::gpu::{Choices, Need};
use crate::graph::{Fault, FaultKind};

/// The choices, and why variants were dropped.
pub(super) fn choose(
    link: &mut Link,
    policy: &Policy,
    target: &Target,
    needs: &[Need],
) -> Result<(Choices, Vec<String>), Fault> {
    let mut verdicts = Verdicts::open(policy.cache.as_deref(), &target.adapter);
    let (mut choices, mut dropped) = (Choices::default(), Vec::new());
    for &need in needs {
        let (mut failures, mut winner) = (Vec::new(), None);
        for tier in tiers(need, target, &policy.pinned) {
            let mut passed = Vec::new();
            for &variant in &tier {
                let (key, timed) = (Verdicts::key(need, variant)?, tier.len() > 1);
                let known = verdicts.get(&key, timed);
                let verdict =
                    known.clone().map_or_else(|| Verdict::reach(link, target, need, variant, timed), Ok)?;
                let key = known.is_none().then_some(key);
                let Verdict::Passed(measured) = verdict else {
                    failures.push((variant, key, verdict));
                    continue;
                };
                passed.push((variant, measured));
                key.into_iter().for_each(|key| verdicts.insert(key, Verdict::Passed(measured)));
            }
            winner = fastest(passed);
            if winner.is_some() {
                break;
            }
        }

        let mut complaints = Vec::new();
        for (variant, key, verdict) in failures {
            let name = need.label(variant.name);
            complaints.extend(verdict.complaint().map(|why| format!("the kernel {name} was dropped: {why}")));
            // Remembered only when it costs no more than speed, so that it never bars the adapter.
            key.filter(|_| winner.is_some())
                .into_iter()
                .for_each(|key| verdicts.insert(key, verdict.clone()));
        }
        let winner = winner.ok_or_else(|| Fault::new(FaultKind::Rejected, complaints.join("; ")))?;
        choices.variants.push((need, winner.name.into()));
        dropped.extend(complaints);
    }
    Ok((choices, dropped))
}

/// The variants to try, in groups. A group is compiled only if all before it have failed.
pub(super) fn tiers(need: Need, target: &Target, pinned: &[&Variant]) -> Vec<Vec<&'static Variant>> {
    let unsuited = if target.adapter.is_software() { Suits::Hardware } else { Suits::Software };
    let possible = need.variants().filter(|variant| target.capabilities.contains(variant.needs));
    let (preferred, others): (Vec<_>, Vec<_>) = possible.partition(|variant| pinned.contains(variant));
    let (last, suited): (Vec<_>, Vec<_>) = others.into_iter().partition(|variant| variant.suits == unsuited);
    [preferred, suited].into_iter().chain(last.into_iter().rev().map(|variant| vec![variant])).collect()
}

/// A less exact variant has to be clearly faster to win.
pub(super) fn fastest(passed: Vec<(&'static Variant, Measured)>) -> Option<&'static Variant> {
    let handicapped = |(variant, measured): &(&Variant, Measured)| {
        let handicaps = [(Capabilities::DOT, 1.25), (Capabilities::F16, 1.1)];
        let handicap =
            handicaps.iter().find(|(needed, _)| variant.needs.contains(*needed)).map_or(1.0, |found| found.1);
        handicap * measured.timing.map_or(0.0, |timing| timing.seconds)
    };
    passed.into_iter().min_by(|a, b| handicapped(a).total_cmp(&handicapped(b))).map(|(variant, _)| variant)
}
