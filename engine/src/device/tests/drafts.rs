//! A draft model and a draft head, each in its own worker.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use keel_core::FaultKind;
use serde_json::Value;

use super::rig::{DRAFT, Moment, Rig, Strike};
use super::{DRIVER, answers, clean, from_step};
use crate::device::room::MemoryLimit;
use crate::testing::{fixture, fixture_json};
use crate::{Event, LoadOptions, Model, Request, Source, Summary};

fn load(rig: &Rig, source: Source, list: &str) -> Model {
    Model::load_under(source.0, &LoadOptions::default(), rig.policy(list)).unwrap()
}

fn with_draft(rig: &Rig, list: &str) -> Model {
    load(rig, Source::from(fixture("llama.gguf")).with_draft(fixture(DRAFT)), list)
}

#[test]
fn a_fault_of_the_draft_costs_the_model_nothing() {
    let kinds = [FaultKind::Driver, FaultKind::NonFinite, FaultKind::OutOfMemory];
    for strike in kinds.map(Strike::Fault).into_iter().chain([Strike::Panic, Strike::Hang]) {
        let (rig, steps) = (Rig::new(), AtomicUsize::new(0));
        let model = with_draft(&rig, "gpu");
        let is_second = move || steps.fetch_add(1, Ordering::Relaxed) == 1;
        rig.script(from_step(1, move |place| (place.is_draft && is_second()).then_some(strike)));
        assert_eq!(answers(&model, 0..3), clean(0..3), "{strike:?}");
        let status = model.device();
        assert_eq!((status.faults, status.draft.unwrap().faults), (0, 1), "{strike:?}");
    }
}

#[test]
fn a_draft_that_runs_nowhere_is_given_up_and_the_status_says_why() {
    for is_at_load in [true, false] {
        let rig = Rig::new();
        rig.script(move |moment| match moment {
            Moment::Load(place) if place.is_draft && is_at_load => Some(DRIVER),
            Moment::Step(place) if place.is_draft => Some(DRIVER),
            _ => None,
        });
        let model = with_draft(&rig, "gpu,cpu");
        assert_eq!(answers(&model, 0..3), clean(0..3));
        let status = model.device();
        assert!(status.draft.is_none() && status.faults == 0 && status.is_gpu, "{status:?}");
        assert!(status.fallbacks.concat().contains("runs without its draft"), "{status:?}");
        assert_eq!(rig.living_workers(), 1);
    }
}

#[test]
fn the_model_recovers_from_its_own_fault_and_still_has_its_draft() {
    let (rig, steps) = (Rig::new(), AtomicUsize::new(0));
    let model = with_draft(&rig, "gpu");
    let is_fifth = move || steps.fetch_add(1, Ordering::Relaxed) == 4;
    rig.script(from_step(1, move |place| (!place.is_draft && is_fifth()).then_some(DRIVER)));
    assert_eq!(answers(&model, 0..3), clean(0..3));
    let status = model.device();
    assert_eq!((status.faults, status.draft.unwrap().faults), (1, 0));
}

#[test]
fn a_draft_takes_only_the_room_that_the_model_leaves() {
    let mut rig = Rig::new();
    rig.adapters.truncate(1);
    let alone = with_draft(&rig, "gpu").device().placement[0].memory.total();
    let is_on_gpu = |room: u64| {
        let mut rig = rig.clone();
        rig.limit = Some(MemoryLimit::Model(room));
        let model = with_draft(&rig, "gpu,cpu");
        let status = model.device();
        assert!(status.is_gpu && status.placement.len() == 1, "{status:?}");
        assert_eq!(answers(&model, 0..2), clean(0..2));
        status.draft.unwrap().is_gpu
    };
    assert_eq!([alone + 1000, 10 * alone].map(is_on_gpu), [false, true]);
}

fn greedy(model: &Model, prompt: &Value, tokens: u64) -> Summary {
    let mut request = Request::text(prompt.as_str().unwrap());
    (request.sampling.temperature, request.sampling.repeat_penalty) = (0.0, 1.0);
    (request.max_tokens, request.ignore_end) = (Some(tokens as usize), true);
    let Some(Ok(Event::Done(summary))) = model.generate(request).unwrap().last() else { panic!() };
    summary
}

#[test]
fn a_draft_head_guesses_as_that_of_transformers_does() {
    for (name, expected) in fixture_json("draft_heads/guesses.json").as_object().unwrap() {
        let folder = tempfile::tempdir().unwrap();
        let own =
            fixture(&format!("architectures/{name}")).read_dir().unwrap().map(|file| file.unwrap().path());
        for file in own.chain([fixture(&format!("draft_heads/{name}.safetensors"))]) {
            fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
        }
        // A file of this name would be taken for the whole model.
        fs::rename(folder.path().join("model.safetensors"), folder.path().join("text.safetensors")).unwrap();
        let mut config = fixture_json(&format!("architectures/{name}/config.json"));
        config[if name.starts_with("qwen") { "mtp_num_hidden_layers" } else { "num_nextn_predict_layers" }] =
            1.into();
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();

        for path in [fixture(&format!("draft_heads/{name}.gguf")), folder.path().into()] {
            let rig = Rig::new();
            let model = load(&rig, (&path).into(), "cpu");
            greedy(&model, &expected["unseen"], 6);
            let found = rig.guesses.lock().unwrap()[0].candidates.clone();
            // The scheduler chooses after which of the answer's tokens it first asks.
            let wanted: Vec<Vec<(u32, f32)>> = serde_json::from_value(expected["guesses"].clone()).unwrap();
            let agrees = |(a, b): (&(u32, f32), &(u32, f32))| a.0 == b.0 && (a.1 - b.1).abs() < 0.05;
            let is_known = wanted.iter().any(|wanted| found[..5].iter().zip(wanted).all(agrees));
            assert!(is_known, "{path:?}: {found:?}");

            // It was trained on this answer, so it knows the next token if it is given the right vectors all along.
            // A step that was interrupted can make drafts seem too dear for a while.
            let answer =
                |_| greedy(&model, &expected["known"], expected["answer_tokens"].as_u64().unwrap()).drafted;
            let drafted = (0..50).map(answer).find(|drafted| drafted.tokens > 0).unwrap();
            assert!(3 * drafted.accepted_tokens > drafted.tokens, "{path:?}: {drafted:?}");
        }
    }
}
