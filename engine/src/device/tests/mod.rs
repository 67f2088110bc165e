//! Probing and recovery, under injected faults.

mod drafts;
mod growth;
mod images;
mod machines;
mod rig;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use keel_core::FaultKind;
use keel_shaders::Capabilities;
use rig::{Moment, Rig, Strike};

use super::room::MemoryLimit;
use crate::{Error, Generation, Model, Request};

const DRIVER: Strike = Strike::Fault(FaultKind::Driver);

/// Sampled, so that the same text shows that the sampler's state was kept too.
fn ask(model: &Model, seed: u64) -> Generation {
    let mut request = Request::text("The harbour master kept a ledger. ".repeat(1 + seed as usize % 20));
    (request.sampling.seed, request.sampling.repeat_penalty) = (Some(seed), 1.2);
    (request.max_tokens, request.ignore_end) = (Some(24), true);
    model.generate(request).unwrap()
}

fn answers(model: &Model, seeds: std::ops::Range<u64>) -> Vec<String> {
    let streams: Vec<_> = seeds.map(|seed| ask(model, seed)).collect();
    streams.into_iter().map(|stream| stream.into_text().unwrap()).collect()
}

fn clean(seeds: std::ops::Range<u64>) -> Vec<String> {
    answers(&Rig::new().load("cpu").unwrap(), seeds)
}

/// Strikes every step from the `first`th on that `applies` to.
fn from_step(
    first: usize,
    applies: impl Fn(&rig::Place) -> Option<Strike>,
) -> impl FnMut(&Moment) -> Option<Strike> {
    let mut steps = 0;
    move |moment| {
        let Moment::Step(place) = moment else { return None };
        steps += 1;
        applies(place).filter(|_| steps >= first)
    }
}

#[test]
fn one_fault_of_any_kind_costs_nothing_but_time() {
    let kinds = [FaultKind::Driver, FaultKind::Unproven, FaultKind::NonFinite, FaultKind::OutOfMemory];
    for strike in kinds.map(Strike::Fault).into_iter().chain([Strike::Panic, Strike::Hang]) {
        let (rig, struck) = (Rig::new(), AtomicUsize::new(0));
        let model = rig.load("gpu").unwrap();
        let before = model.device();
        rig.script(from_step(9, move |_| (struck.fetch_add(1, Ordering::Relaxed) == 8).then_some(strike)));
        assert_eq!(answers(&model, 0..4), clean(0..4), "{strike:?}");
        let after = model.device();
        assert_eq!((after.faults, after.name, after.kernels), (1, before.name, before.kernels), "{strike:?}");
    }
}

#[test]
fn a_fault_that_repeats_gives_up_capabilities_and_then_devices() {
    let (rig, loads) = (Rig::new(), Arc::new(Mutex::new(Vec::new())));
    let (seen, mut on_gpus) =
        (Arc::clone(&loads), from_step(5, |place| (place.device != "cpu").then_some(DRIVER)));
    rig.script(move |moment| {
        if let Moment::Load(place) = moment {
            seen.lock().unwrap().push(format!("{} {}", place.device, place.capabilities.names().join("+")));
        }
        on_gpus(moment)
    });
    let model = rig.load("auto").unwrap();
    assert_eq!(answers(&model, 0..2), clean(0..2));

    let rungs = ["matrix+f16+subgroups", "matrix+f16+subgroups", "f16+subgroups", "subgroups", ""];
    let expected =
        ["first", "second"].into_iter().flat_map(|name| rungs.map(|rung| format!("{name} {rung}")));
    assert_eq!(*loads.lock().unwrap(), expected.chain(["cpu ".into()]).collect::<Vec<_>>());
    let status = model.device();
    assert!(!status.is_gpu && status.fallbacks[0].ends_with("injected Driver; gave up matrix"), "{status:?}");
}

#[test]
fn a_device_that_keeps_running_out_of_memory_is_given_fewer_layers() {
    let rig = Rig::new();
    let is_whole = |moment: &Moment| matches!(moment, Moment::Load(place) if !place.is_split);
    let model = rig
        .script(move |moment| is_whole(moment).then_some(Strike::Fault(FaultKind::OutOfMemory)))
        .load("auto")
        .unwrap();
    assert_eq!(answers(&model, 0..2), clean(0..2));
    let status = model.device();
    assert_eq!((status.name.as_str(), status.placement.len()), ("first", 2), "{status:?}");
    assert!(status.fallbacks[0].ends_with("gave it fewer layers"), "{status:?}");
}

#[test]
fn overflow_moves_to_f32_on_the_same_device() {
    let rig = Rig::new();
    rig.script(from_step(1, |place| (!place.wide_cache).then_some(Strike::Fault(FaultKind::Overflow))));
    let model = rig.load("gpu").unwrap();
    assert!(!answers(&model, 0..1)[0].is_empty());
    let status = model.device();
    assert_eq!((status.name.as_str(), status.capabilities), ("first", vec!["subgroups".to_string()]));
    assert!(status.fallbacks[0].ends_with("moved to f32"));
}

#[test]
fn when_every_device_is_spent_the_error_gives_the_causes_and_the_next_request_starts_afresh() {
    let rig = Rig::new();
    let model = rig.load("gpu").unwrap();
    rig.script(from_step(6, |_| Some(Strike::Fault(FaultKind::Unproven))));
    let mut events: Vec<_> = ask(&model, 0).collect();
    let Some(Err(Error::Device { causes })) = events.pop() else {
        panic!("the answer did not end in an error")
    };
    assert!(
        matches!(&causes[..], [one, two] if one.starts_with("first") && two.ends_with("injected Unproven"))
    );
    assert!(
        clean(0..1)[0].starts_with(
            &events.into_iter().map(|event| event.unwrap().text().to_owned()).collect::<String>()
        )
    );
    assert!(!model.device().is_working);

    rig.script(|_| None);
    assert_eq!(answers(&model, 0..1), clean(0..1));
    assert!(model.device().is_working && model.device().capabilities.contains(&"matrix".into()));
}

#[test]
fn an_adapter_that_vanishes_between_requests_is_no_longer_claimed() {
    let rig = Rig::new();
    let model = rig.load("auto").unwrap();
    assert_eq!((answers(&model, 0..1), model.device().is_gpu), (clean(0..1), true));
    rig.script(|moment| match moment {
        Moment::Load(place) | Moment::Step(place) if place.device == "cpu" => None,
        _ => Some(DRIVER),
    });
    assert_eq!(answers(&model, 1..2), clean(1..2));
    let status = model.device();
    assert!(status.name == "CPU" && !status.is_gpu && status.fallbacks[0].contains("injected"), "{status:?}");
}

#[test]
fn a_variant_that_fails_its_probe_is_dropped_and_remembered() {
    for strike in [Strike::Fault(FaultKind::Rejected), Strike::Panic, Strike::WrongResult] {
        let rig = Rig::new();
        let is_matrix = |moment: &Moment| matches!(moment, Moment::Probe(variant) if variant.needs.intersects(Capabilities::MATRIX));
        let first =
            rig.script(move |moment| is_matrix(moment).then_some(strike)).load("gpu").unwrap().device();
        assert_eq!(
            (first.name.as_str(), &first.capabilities[..]),
            ("first", &["f16".into(), "subgroups".into()][..])
        );
        assert!(first.fallbacks[0].starts_with("the kernel matfew_matrix16 F16 was dropped: "), "{first:?}");

        let second = rig.script(|moment| matches!(moment, Moment::Probe(_)).then_some(DRIVER)).load("gpu");
        assert_eq!(second.unwrap().device(), first, "a warm start probed again");
    }
}

#[test]
fn a_variant_is_not_compiled_once_a_better_one_of_its_precision_has_passed() {
    let rig = Rig::new();
    let outdone = ["matvec_split", "matfew_split", "matmul_f16"];
    rig.script(move |moment| {
        matches!(moment, Moment::Probe(variant) if outdone.contains(&variant.name)).then_some(DRIVER)
    });
    assert_eq!(rig.load("gpu").unwrap().device().fallbacks, [""; 0]);
}

#[test]
fn a_race_settles_a_close_call_for_good_and_one_that_fails_is_only_counted() {
    let mat_vec = |rig: &Rig, has_faults| {
        let status = rig.load("gpu").unwrap().device();
        assert_eq!((status.faults > 0, &status.fallbacks[..]), (has_faults, &[][..]));
        status.kernels.into_iter().find(|kernel| kernel.starts_with("matvec")).unwrap()
    };
    for (strike, winner) in [(Strike::WrongResult, "matvec_subgroups F16"), (DRIVER, "matvec_staged F16")] {
        let rig = Rig::new();
        rig.script(move |moment| matches!(moment, Moment::Race(_)).then_some(strike));
        assert_eq!(mat_vec(&rig, matches!(strike, Strike::Fault(_))), winner);
        rig.script(|moment| {
            matches!(moment, Moment::Race(_) | Moment::Probe(_)).then_some(Strike::WrongResult)
        });
        assert_eq!(mat_vec(&rig, false), winner);
    }
}

#[test]
fn a_capability_that_keeps_the_device_from_opening_costs_only_itself() {
    let rig = Rig::new();
    rig.script(|moment| {
        matches!(moment, Moment::Open(asked) if asked.contains(Capabilities::F16)).then_some(DRIVER)
    });
    let status = rig.load("auto").unwrap().device();
    assert_eq!((status.name.as_str(), &status.capabilities[..]), ("first", &["subgroups".into()][..]));
    assert!(status.fallbacks[0].ends_with("f16 cannot be turned on: injected Driver"), "{status:?}");
}

#[test]
fn a_kernel_that_passed_and_no_longer_builds_is_probed_again() {
    let rig = Rig::new();
    drop(rig.load("gpu").unwrap());
    rig.script(|moment| {
        let needs = match moment {
            Moment::Probe(variant) => variant.needs,
            Moment::Load(place) => place.capabilities,
            _ => return None,
        };
        needs.contains(Capabilities::SUBGROUPS).then_some(Strike::Fault(FaultKind::Rejected))
    });
    let [first, second] = [(); 2].map(|()| rig.load("gpu").unwrap().device());
    assert_eq!((first.faults, second.faults, &second.capabilities[..]), (1, 0, &["f16".into()][..]));
}

#[test]
fn a_fault_in_a_split_model_costs_the_device_that_had_it() {
    for strike in [Strike::On(1), Strike::PanicOn(1)] {
        let mut rig = Rig::new();
        let whole = rig.load("gpu").unwrap().device().placement[0].memory.total();
        rig.limit = Some(MemoryLimit::Model(whole - 1));
        let model = rig.load("auto").unwrap();
        assert!(model.device().placement[1].device.starts_with("second"));
        let mut strikes = [strike; 2].into_iter();
        rig.script(move |moment| matches!(moment, Moment::Step(_)).then(|| strikes.next()).flatten());
        assert_eq!(answers(&model, 0..1), clean(0..1));
        let status = model.device();
        assert_eq!((status.name.as_str(), status.placement[1].is_gpu), ("first", false));
        assert!(
            status.capabilities.contains(&"matrix".into()) && status.fallbacks[0].starts_with("second"),
            "{status:?}"
        );
    }
}

#[test]
fn a_kernel_that_timed_out_is_tried_again_once_the_device_gets_longer() {
    let mut rig = Rig::new();
    let has_matrices = |rig: &Rig| rig.load("gpu").unwrap().device().capabilities.contains(&"matrix".into());
    rig.script(|moment| {
        let is_matrix =
            matches!(moment, Moment::Probe(variant) if variant.needs.intersects(Capabilities::MATRIX));
        is_matrix.then_some(Strike::Fault(FaultKind::Timeout))
    });
    assert!(!has_matrices(&rig));
    assert!(!has_matrices(rig.script(|_| None)));
    rig.timeout *= 2;
    assert!(has_matrices(&rig));
}

#[test]
fn logits_that_are_not_finite_on_the_cpu_are_put_down_to_the_model() {
    let rig = Rig::new();
    let model = rig.script(from_step(1, |_| Some(Strike::Fault(FaultKind::NonFinite)))).load("auto").unwrap();
    let error = ask(&model, 0).into_text().unwrap_err();
    assert!(matches!(error, Error::Model { .. }) && model.device().is_working, "{error}");
}

#[test]
fn a_passing_fault_bars_nothing() {
    let rig = Rig::new();
    let fallen =
        rig.script(|moment| matches!(moment, Moment::Probe(_)).then_some(DRIVER)).load("auto").unwrap();
    assert!(!fallen.device().is_gpu && fallen.device().fallbacks[0].contains("injected Driver"));
    let mut calls = 0;
    rig.script(move |_| {
        calls += 1;
        (calls % 5 == 1).then_some(DRIVER)
    });
    assert!(rig.load("auto").unwrap().device().capabilities.contains(&"matrix".into()));
}

#[test]
fn the_cpu_alone_asks_for_no_adapter() {
    let rig = Rig::new();
    rig.script(|moment| matches!(moment, Moment::Listing | Moment::Probe(_)).then_some(DRIVER));
    assert_eq!(rig.load("cpu").unwrap().device().fallbacks, [""; 0]);
}

#[test]
fn devices_are_found_by_number_and_by_name() {
    let chosen =
        |list| Rig::new().load(list).map(|model| model.device().name).map_err(|error| error.to_string());
    assert_eq!(
        ["1", " Sec , cpu", "absent,cpu"].map(|list| chosen(list).unwrap()),
        ["second", "second", "CPU"]
    );
    assert!(
        chosen("absent").unwrap_err().contains("no adapter matches \"absent\"; the adapters are 0: first")
    );
}

#[test]
fn five_hundred_random_faults_lose_no_token_and_leave_nothing_behind() {
    let (rig, expected) = (Rig::new(), clean(0..24));
    let model = rig.load("auto").unwrap();
    let kinds = [
        FaultKind::Driver,
        FaultKind::Unproven,
        FaultKind::Crash,
        FaultKind::OutOfMemory,
        FaultKind::Rejected,
    ];
    let strikes: Vec<Strike> = kinds.map(Strike::Fault).into_iter().chain([Strike::Panic]).collect();
    let mut random = fastrand::Rng::with_seed(1);
    rig.script(move |_| (random.u8(..12) == 0).then(|| strikes[random.usize(..strikes.len())]));

    for first in (0..20).cycle().take_while(|_| model.device().faults < 500) {
        assert_eq!(answers(&model, first..first + 4), expected[first as usize..][..4]);
        assert!(rig.living_workers() <= 1 && model.device().fallbacks.len() <= 12);
    }
    drop(model);
    assert_eq!(rig.living_workers(), 0);
}
