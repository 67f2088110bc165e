//! Whole models against llama.cpp and `transformers`, on the CPU and on every rung.

use std::ops::ControlFlow;
use std::path::Path;

use keel_engine::{
    Conversion, CpuPrecision, EmbedOptions, Error, Event, Input, KvCache, LoadOptions, MemoryPlan, Model,
    Request, Source,
};
use serde::Deserialize;
use serde_json::Value;

use crate::support::{fixture, outside, read_json, skip, skip_for_want_of_a_gpu};

const TOLERANCE: f32 = 0.05;
const INT8_TOLERANCE: f32 = 0.3;
const LEAST_COSINE: f32 = 0.999;

#[derive(Deserialize)]
struct Case {
    text: String,
    tokens: Vec<u32>,
    /// The top five at each step of the greedy continuation.
    tops: Vec<Vec<(u32, f32)>>,
}

/// The largest difference from the reference. The cases run together, as one ragged batch.
fn difference(model: &Model, cases: &[Case]) -> f32 {
    let start = |case: &Case| {
        let mut request = Request::new(Input::Text(case.text.clone()));
        (request.max_tokens, request.logprobs, request.ignore_end) = (Some(case.tops.len()), Some(100), true);
        request.sampling.temperature = 0.0;
        model.generate(request).unwrap()
    };
    let mut largest = 0f32;
    for (case, generation) in cases.iter().zip(cases.iter().map(start).collect::<Vec<_>>()) {
        let mut events: Vec<Event> = generation.map(Result::unwrap).collect();
        let Some(Event::Done(summary)) = events.pop() else { panic!("the answer has no end") };
        assert_eq!(
            (&summary.tokens[..summary.prompt_tokens], events.len()),
            (&case.tokens[..], case.tops.len())
        );
        for (event, top) in events.iter().zip(&case.tops) {
            let Event::Chunk(chunk) = event else { panic!("{event:?}") };
            for (id, expected) in top {
                let found = chunk.alternatives.iter().find(|token| token.id == *id);
                largest = largest.max(found.map_or(f32::INFINITY, |token| (token.logprob - expected).abs()));
            }
            // A near tie went the other way, so later steps continue other text.
            if chunk.alternatives[0].id != top[0].0 {
                break;
            }
        }
    }
    largest
}

/// For an encoder: one less the smallest cosine, or the largest difference of a score.
fn encoder_difference(model: &Model, reference: &Value) -> f32 {
    let texts: Vec<String> = parsed(&reference["texts"]);
    let differences: Vec<f32> = if let Some(query) = reference["query"].as_str() {
        let found = model.rerank(query, &texts).unwrap();
        found.iter().zip(parsed::<Vec<f32>>(&reference["scores"])).map(|(a, b)| (a.score - b).abs()).collect()
    } else {
        let found = model.embed(&texts, &EmbedOptions::default()).unwrap();
        let cosine = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let pairs = found.iter().zip(parsed::<Vec<Vec<f32>>>(&reference["vectors"]));
        pairs.map(|(a, b)| (1.0 - cosine(&a.values, &b)).abs()).collect()
    };
    assert!(differences.len() == texts.len() && differences.iter().all(|one| one.is_finite()));
    differences.into_iter().fold(0.0, f32::max)
}

fn parsed<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn options(device: &str, kernels: &str) -> LoadOptions {
    let mut options = LoadOptions::default();
    (options.device.list, options.device.kernels) = (Some(device.into()), Some(kernels.into()));
    options.device.cache = Some(env!("CARGO_TARGET_TMPDIR").into());
    options
}

/// None if there is no adapter.
fn check_one(
    source: impl Into<Source>,
    reference: &Value,
    options: &LoadOptions,
    tolerance: f32,
) -> Option<Model> {
    let source = source.into();
    let model = match Model::load_with(source.clone(), options) {
        Err(Error::Device { causes, .. }) if causes[0].starts_with("no GPU adapter") => {
            skip_for_want_of_a_gpu();
            return None;
        }
        loaded => loaded.unwrap(),
    };
    let (difference, tolerance) = match reference {
        Value::Array(_) => (difference(&model, &parsed::<Vec<Case>>(reference)), tolerance),
        _ if reference["vectors"].is_array() => (encoder_difference(&model, reference), 1.0 - LEAST_COSINE),
        _ => (encoder_difference(&model, reference), tolerance),
    };
    let status = model.device();
    println!("{source:?} on {status}: within {difference:.5}");
    assert!(difference <= tolerance, "{source:?} is off by {difference} on {status:?}");
    assert_eq!(status.faults, 0, "{source:?}: {status:?}");
    Some(model)
}

/// Runs every model that is listed, with the kernels that `options` prefers. A name may be `MODEL+ADAPTER`.
fn check(lists: &[(&Path, &Path)], options: &LoadOptions, tolerance: f32) {
    let mut unused: Vec<_> =
        options.device.kernels.iter().flat_map(|list| list.split_terminator(',')).collect();
    for (folder, list) in lists {
        for (name, reference) in read_json(list).as_object().unwrap() {
            let mut paths = name.split('+').map(|name| folder.join(name));
            let source = Source::from(paths.next().unwrap());
            let source = paths.fold(source, Source::with_adapter);
            let Some(model) = check_one(source, reference, options, tolerance) else {
                return;
            };
            let status = model.device();
            assert_eq!(status.fallbacks, [""; 0], "{name}");
            unused.retain(|kernel| !status.kernels.iter().any(|used| used.starts_with(kernel)));
        }
    }
    if !unused.is_empty() {
        skip(&format!("the adapter cannot run {unused:?}, so other kernels stood in"));
    }
}

fn check_fixtures(device: &str, kernels: &[&str], tolerance: f32) {
    check_fixtures_with(&options(device, &kernels.join(",")), tolerance);
}

fn check_fixtures_with(options: &LoadOptions, tolerance: f32) {
    let folders =
        ["", "architectures", "encoders"].map(|name| (fixture(name), fixture(name).join("answers.json")));
    check(&folders.each_ref().map(|(folder, list)| (&**folder, &**list)), options, tolerance);
}

fn check_real_models(device: &str) {
    if let Some(folder) = outside("KEEL_TEST_MODELS") {
        let lists = [folder.join("answers.json"), fixture("encoders/real.json")];
        check(&lists.each_ref().map(|list| (&*folder, &**list)), &options(device, ""), TOLERANCE);
    }
}

/// The geometries made for each kind of adapter.
const NARROW: &str = "norm_narrow,attention_narrow,flash_lanes,matvec_rows,matfew_rows";
const WIDE: &str = "norm_wide,attention_wide,flash_tiled";

#[test]
fn on_the_cpu() {
    check_fixtures("cpu", &[], TOLERANCE);
}

#[test]
fn on_the_cpu_at_other_precisions() {
    for (precision, tolerance) in [(CpuPrecision::F32, TOLERANCE), (CpuPrecision::Int8, INT8_TOLERANCE)] {
        let mut options = options("cpu", "");
        options.device.cpu_precision = Some(precision);
        check_fixtures_with(&options, tolerance);
    }
}

#[test]
fn on_core_kernels_for_software() {
    check_fixtures("gpu", &[NARROW, "matmul_registers"], TOLERANCE);
}

#[test]
fn on_core_kernels_for_hardware() {
    check_fixtures("gpu", &[WIDE, "matvec_split,matfew_split,matmul_tiled"], TOLERANCE);
}

#[test]
fn on_subgroups_and_f16() {
    check_fixtures("gpu", &[WIDE, "matvec_subgroups,matfew_subgroups,matmul_f16"], TOLERANCE);
}

#[test]
fn on_int8_dot_products() {
    check_fixtures("gpu", &[NARROW, "matmul_dot"], INT8_TOLERANCE);
}

#[test]
fn on_cooperative_matrices() {
    check_fixtures("gpu", &[NARROW, "matmul_matrix8"], TOLERANCE);
}

#[test]
fn real_models_on_the_cpu() {
    check_real_models("cpu");
}

#[test]
fn real_models_on_the_kernels_that_the_probe_chooses() {
    check_real_models("gpu");
}

#[test]
fn a_converted_folder_answers_as_llama_cpp_does_with_the_reference_gguf() {
    let scratch = tempfile::tempdir().unwrap();
    for folder in ["architectures", "encoders"].map(fixture) {
        for (name, reference) in read_json(&folder.join("answers.json")).as_object().unwrap() {
            let Some(model) =
                name.strip_suffix(".gguf").map(|stem| folder.join(stem)).filter(|model| model.is_dir())
            else {
                continue;
            };
            let output = scratch.path().join(name);
            Conversion::new(model).unwrap().write(&output, None, |_| ControlFlow::Continue(())).unwrap();
            check_one(output, reference, &options("cpu", ""), TOLERANCE);
        }
    }
}

#[test]
fn a_q8_0_cache_takes_less_memory_and_stays_within_the_budget_for_int8() {
    let (model, reference) = (fixture("mixed.gguf"), &read_json(&fixture("answers.json"))["mixed.gguf"]);
    for device in ["cpu", "gpu"] {
        let mut options = options(device, "");
        let halves = MemoryPlan::of(&model, &options).unwrap().cache;
        options.kv_cache = KvCache::Q8_0;
        if let Some(model) = check_one(&model, reference, &options, INT8_TOLERANCE) {
            assert_eq!(model.device().placement[0].memory.cache, halves * 36 / 64);
        }
    }
}

#[test]
fn a_model_that_does_not_fit_is_spread_over_adapters_and_the_cpu() {
    let name = "gemma3_text.gguf";
    let (file, answers) =
        (fixture("architectures").join(name), read_json(&fixture("architectures/answers.json")));
    let mut options = options("gpu", "");
    options.gpu_layers = Some(2);
    let Some(model) = check_one(&file, &answers[name], &options, TOLERANCE) else { return };
    let by_hand = model.device().placement;
    assert_eq!(
        by_hand.iter().map(|part| (part.is_gpu, part.layers)).collect::<Vec<_>>(),
        [(true, 2), (false, 4)]
    );

    (options.gpu_layers, options.device.memory) = (None, Some(by_hand[0].memory.total()));
    options.device.list = Some("0,1,cpu".into());
    let placement = check_one(&file, &answers[name], &options, TOLERANCE).unwrap().device().placement;
    assert_eq!((placement[0].layers, placement.last().unwrap().is_gpu), (2, false));
    if placement.len() < 3 {
        skip("there is no second adapter to spread the model over");
    }

    options.device.list = Some("0".into());
    let refusal = Model::load_with(&file, &options).err().unwrap().to_string();
    assert!(refusal.contains("does not fit") && refusal.contains("of KV cache"), "{refusal}");
}
