//! The context that a model gets with no setting, and its cache's growth.

use keel_core::FaultKind;

use super::rig::{Moment, Rig, Strike};
use crate::device::room::MemoryLimit;
use crate::{ContextLimit, Error, Input, LoadOptions, Model, Request, Result};

/// The fixtures were made for 2,048 tokens.
fn load(rig: &Rig, name: &str, list: &str) -> Model {
    rig.load_with(name, &LoadOptions { min_context: Some(128), ..LoadOptions::default() }, list).unwrap()
}

fn answer(model: &Model, length: u32) -> Result<String> {
    let mut request = Request::new(Input::Tokens((0..length).map(|at| 3 + at * at % 251).collect()));
    (request.max_tokens, request.ignore_end, request.sampling.temperature) = (Some(80), true, 0.0);
    model.generate(request)?.into_text()
}

fn cache(model: &Model) -> u64 {
    model.device().placement.iter().map(|part| part.memory.cache).sum()
}

fn total(model: &Model) -> u64 {
    model.device().placement[0].memory.total()
}

#[test]
fn the_cache_grows_with_use_and_changes_no_answer() {
    let rig = Rig::new();
    let (model, fixed) = (load(&rig, "llama.gguf", "gpu"), rig.load("cpu").unwrap());
    let first = cache(&model);
    assert_eq!((model.context(), model.device().context_limit), (2048, ContextLimit::Training));
    for (length, most) in [(20, first), (100, 2 * first), (1900, 20 * first)] {
        assert_eq!(answer(&model, length).unwrap(), answer(&fixed, length).unwrap());
        assert!(cache(&model) <= most);
    }
    assert!(cache(&model) > 15 * first && model.device().faults == 0);
}

#[test]
fn the_weights_are_placed_first_and_the_context_is_what_they_leave() {
    let mut rig = Rig::new();
    let roomy = load(&rig, "llama.gguf", "auto");
    rig.limit = Some(MemoryLimit::Model(total(&roomy) + 6 * cache(&roomy)));
    let model = load(&rig, "llama.gguf", "auto");
    let status = model.device();
    assert_eq!((status.placement.len(), status.context_limit), (1, ContextLimit::Memory));
    assert!((512..7 * 128).contains(&status.context), "{status:?}");
    answer(&model, status.context as u32 - 9).unwrap();
    assert!(total(&model) <= total(&roomy) + 6 * cache(&roomy));
    assert!(matches!(answer(&model, status.context as u32), Err(Error::PromptTooLong { .. })));
}

#[test]
fn the_context_keeps_a_layers_keys_within_one_binding() {
    let mut rig = Rig::new();
    // A position's keys are two heads of 16 halves.
    rig.adapters[0].0.limits = vec![("binding_bytes".into(), 1024 * 64)];
    let status = load(&rig, "llama.gguf", "auto").device();
    assert_eq!(
        (status.name.as_str(), status.context, status.context_limit),
        ("first", 1024, ContextLimit::Adapter)
    );
}

#[test]
fn a_cache_does_not_grow_into_memory_that_another_model_has_taken() {
    let mut rig = Rig::new();
    rig.adapters.truncate(1);
    let each = total(&load(&rig, "llama.gguf", "gpu"));
    rig.limit = Some(MemoryLimit::Process(2 * each + 1000));
    let [model, other] = [(); 2].map(|()| load(&rig, "llama.gguf", "gpu"));
    assert!(matches!(answer(&model, 1000), Err(Error::OutOfMemory { tokens: 1000, room: 128 })));
    answer(&model, 9).unwrap();
    drop(other);
    answer(&model, 1000).unwrap();
}

#[test]
fn a_context_that_was_asked_for_moves_layers_if_another_model_has_taken_its_room() {
    let mut rig = Rig::new();
    rig.adapters.truncate(1);
    let each = total(&load(&rig, "llama.gguf", "gpu"));
    rig.limit = Some(MemoryLimit::Process(2 * each + 1000));
    let [model, _other] = [(); 2].map(|()| load(&rig, "llama.gguf", "auto"));
    let expected = answer(&rig.load("cpu").unwrap(), 200).unwrap();
    assert_eq!(answer(&model.with_context(Some(400)), 200).unwrap(), expected);
    assert_eq!((model.device().placement.last().unwrap().is_gpu, model.device().faults), (false, 0));
}

#[test]
fn a_fault_while_the_cache_grows_costs_no_token() {
    let rig = Rig::new();
    let expected = answer(&rig.load("cpu").unwrap(), 100).unwrap();
    let model = load(&rig, "llama.gguf", "gpu");
    rig.script(|moment| (*moment == Moment::Grow).then_some(Strike::Fault(FaultKind::OutOfMemory)));
    assert_eq!((answer(&model, 100).unwrap(), model.device().faults), (expected, 1));
}

#[test]
fn experts_go_to_the_cpu_before_whole_layers_do() {
    for name in ["architectures/mixtral.gguf", "architectures/qwen3_moe.gguf"] {
        let mut rig = Rig::new();
        rig.adapters.truncate(1);
        let whole = load(&rig, name, "auto");
        rig.limit = Some(MemoryLimit::Model(total(&whole) - whole.device().placement[0].memory.weights / 2));
        let model = load(&rig, name, "auto");
        let layers: Vec<_> =
            model.device().placement.iter().map(|part| (part.layers, part.expert_layers)).collect();
        assert!(matches!(layers[..], [(2, 0), (0, 1..)]), "{name}: {layers:?}");
        assert_eq!(answer(&model, 70).unwrap(), answer(&whole, 70).unwrap());
    }
}
