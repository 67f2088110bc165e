//! Picks a variant for each kernel that a model needs: the fastest of those that prove right.

use keel_core::{Fault, FaultKind};
use keel_shaders::{Rounding, Suits, Variant};

use super::Policy;
use super::link::Link;
use super::protocol::{Call, Reply, Target};
use super::verdicts::{Verdict, Verdicts};
use crate::gpu::probe::{Measured, Timing};
use crate::gpu::{Choices, Requirement};
use crate::progress::LoadStage;

#[derive(Default)]
pub(crate) struct Chosen {
    pub choices: Choices,
    /// Of each choice, in their order.
    pub timings: Vec<Option<Timing>>,
    /// Why variants were dropped.
    pub dropped: Vec<String>,
}

pub(crate) async fn choose(
    link: &mut Link,
    policy: &Policy,
    target: &Target,
    needs: &[Requirement],
) -> Result<Chosen, Fault> {
    let mut verdicts = Verdicts::open(policy.cache.as_deref(), &target.adapter);
    let mut chosen = Chosen::default();
    policy.meter.begin(LoadStage::Probing, Some(needs.len() as u64));
    for &requirement in needs {
        let mut failures = Vec::new();
        let mut winner = None;
        for tier in tiers(requirement, target, &policy.pinned) {
            let mut passed = Vec::new();
            let mut is_fresh = false;
            for &variant in &tier {
                let key = Verdicts::key(requirement, variant)?;
                let known = verdicts.get(&key, target.timeout);
                // Every rival costs the first load a compile.
                if known.is_none() && passed.iter().any(|&(other, _)| outdoes(other, variant)) {
                    continue;
                }
                let (verdict, key) = match known {
                    Some(verdict) => (verdict, None),
                    None => (Verdict::reach(link, target, requirement, variant).await?, Some(key)),
                };
                let Verdict::Passed(measured) = verdict else {
                    failures.push((variant, key, verdict));
                    continue;
                };
                passed.push((variant, measured));
                is_fresh |= key.is_some();
            }
            if is_fresh {
                race_the_leaders(link, target, requirement, &mut passed).await;
                for &(variant, measured) in &passed {
                    verdicts.insert(
                        Verdicts::key(requirement, variant)?,
                        Verdict::Passed(measured),
                        target.timeout,
                    );
                }
            }
            winner = fastest(&passed);
            if winner.is_some() {
                break;
            }
        }

        let mut complaints = Vec::new();
        for (variant, key, verdict) in failures {
            let name = requirement.label(variant.name);
            complaints.extend(verdict.complaint().map(|why| format!("the kernel {name} was dropped: {why}")));
            // Remembered only when it costs no more than speed, so that it never bars the adapter.
            if let Some(key) = key.filter(|_| winner.is_some()) {
                verdicts.insert(key, verdict, target.timeout);
            }
        }
        let (winner, measured) =
            winner.ok_or_else(|| Fault::new(FaultKind::Rejected, complaints.join("; ")))?;
        chosen.choices.variants.push((requirement, winner.name.into()));
        chosen.timings.push(measured.timing);
        chosen.dropped.extend(complaints);
        policy.meter.add(LoadStage::Probing, 1)?;
    }
    Ok(chosen)
}

/// Whether the first rounds as the second does, with more of the device's help.
fn outdoes(first: &Variant, second: &Variant) -> bool {
    first.rounding() == second.rounding() && first.needs != second.needs && first.needs.contains(second.needs)
}

/// The variants to try, in groups. A group is compiled only if all before it have failed.
pub(crate) fn tiers(
    requirement: Requirement,
    target: &Target,
    pinned: &[&Variant],
) -> Vec<Vec<&'static Variant>> {
    let unsuited = if target.adapter.is_software() { Suits::Hardware } else { Suits::Software };
    let possible = requirement.variants().filter(|variant| target.capabilities.contains(variant.needs));
    let (preferred, others): (Vec<_>, Vec<_>) = possible.partition(|variant| pinned.contains(variant));
    let (last, suited): (Vec<_>, Vec<_>) = others.into_iter().partition(|variant| variant.suits == unsuited);
    [preferred, suited].into_iter().chain(last.into_iter().rev().map(|variant| vec![variant])).collect()
}

/// A variant that is right, with what the probe measured.
pub(crate) type Passed = (&'static Variant, Measured);

pub(crate) fn fastest(passed: &[Passed]) -> Option<Passed> {
    passed.iter().min_by(|a, b| handicapped(a).total_cmp(&handicapped(b))).copied()
}

/// A less exact variant has to be clearly faster to win.
fn handicapped((variant, measured): &Passed) -> f64 {
    let handicap = match variant.rounding() {
        Rounding::None | Rounding::Int16 => 1.0,
        Rounding::F16 => 1.1,
        Rounding::Int8 => 1.25,
    };
    handicap * measured.timing.map_or(0.0, Timing::pace)
}

/// Times taken one after another can be off by half. So the best two, if they are that close, run side
/// by side, and their times are corrected. If that fails, the times stand.
pub(crate) async fn race_the_leaders(
    link: &mut Link,
    target: &Target,
    requirement: Requirement,
    passed: &mut [Passed],
) {
    passed.sort_by(|a, b| handicapped(a).total_cmp(&handicapped(b)));
    let [first, second, ..] = passed else { return };
    let (is_close, variants): (_, [String; 2]) = (
        handicapped(second) < 2.0 * handicapped(first),
        [first.0, second.0].map(|variant| variant.name.into()),
    );
    let (true, Some(first), Some(second)) = (is_close, &mut first.1.timing, &mut second.1.timing) else {
        return;
    };
    let names = requirement.label(&variants.join(" against "));
    match link.call(Call::Race { target: target.clone(), requirement, variants }).await {
        Ok(Reply::Raced(ratio)) => {
            let best = first.pace().min(second.pace());
            first.seconds = first.work * best * ratio.recip().max(1.0);
            second.seconds = second.work * best * ratio.max(1.0);
        }
        other => {
            let fault = other.err().unwrap_or_else(Fault::misunderstood);
            link.hiccups.push(format!("timing {names} failed, so the slower may be used: {fault}"));
        }
    }
}
