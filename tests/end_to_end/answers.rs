//! Whole models against llama.cpp and `transformers`, on the CPU and on every rung.

use std::ops::ControlFlow;

use keel_engine::tools::{Fixture, INT8_TOLERANCE, TOLERANCE};
use keel_engine::{Conversion, CpuPrecision, Error, KvCache, LoadOptions, MemoryPlan, Model, Request};

use crate::support::{fixture, merged, outside, read_json, skip, skip_for_want_of_a_gpu};

pub fn options(device: &str, kernels: &str) -> LoadOptions {
    let mut options = LoadOptions::default();
    (options.device.list, options.device.kernels) = (Some(device.into()), Some(kernels.into()));
    // A software adapter on a busy machine can take that long to compile a kernel made for hardware.
    options.device.timeout = Some(std::time::Duration::from_secs(300));
    options.device.cache = Some(env!("CARGO_TARGET_TMPDIR").into());
    options
}

pub fn named(name: &str) -> Fixture {
    Fixture::all_in(&fixture("")).unwrap().into_iter().find(|fixture| fixture.name == name).unwrap()
}

/// None if there is no adapter.
pub fn check_one(fixture: &Fixture, options: &LoadOptions, tolerance: f32) -> Option<Model> {
    let model = match Model::load_with(fixture.source.clone(), options) {
        Err(Error::Device { causes, .. }) if causes[0].starts_with("no GPU adapter") => {
            skip_for_want_of_a_gpu();
            return None;
        }
        loaded => loaded.unwrap(),
    };
    let (name, difference, status) = (&fixture.name, fixture.difference(&model).unwrap(), model.device());
    println!("{name} on {status}: within {difference:.5}");
    assert!(difference <= fixture.limit(tolerance), "{name} is off by {difference} on {status:?}");
    assert_eq!((status.faults, &status.dropped_kernels[..]), (0, &[][..]), "{name}: {status:?}");
    Some(model)
}

/// Runs each with the kernels that `options` prefers.
fn check(fixtures: &[Fixture], options: &LoadOptions, tolerance: f32) {
    let mut unused: Vec<_> =
        options.device.kernels.iter().flat_map(|list| list.split_terminator(',')).collect();
    for fixture in fixtures {
        let Some(model) = check_one(fixture, options, tolerance) else { return };
        let status = model.device();
        assert_eq!(status.fallbacks, [""; 0], "{}", fixture.name);
        unused.retain(|kernel| !status.kernels.iter().any(|used| used.starts_with(kernel)));
    }
    if !unused.is_empty() {
        skip(&format!("the adapter does not advertise what {unused:?} need, so other kernels stood in"));
    }
}

/// With `KEEL_TEST_BRIEF`, the rungs take turns at the architectures, so that each of those still meets two.
fn fixtures_of(turn: usize) -> Vec<Fixture> {
    let folder = fixture("architectures");
    let architectures = Fixture::listed(&folder, &folder.join("answers.json")).unwrap();
    let mut fixtures = Fixture::all_in(&fixture("")).unwrap();
    if std::env::var_os("KEEL_TEST_BRIEF").is_some() {
        skip("KEEL_TEST_BRIEF leaves two thirds of the architectures to other rungs");
        let place = |name: &str| architectures.iter().position(|architecture| architecture.name == name);
        fixtures.retain(|fixture| place(&fixture.name).is_none_or(|place| place % 3 == turn % 3));
    }
    fixtures
}

fn check_rung(turn: usize, kernels: &[&str], tolerance: f32) {
    check(&fixtures_of(turn), &options("gpu", &kernels.join(",")), tolerance);
}

fn check_fixtures_with(options: &LoadOptions, tolerance: f32) {
    check(&Fixture::all_in(&fixture("")).unwrap(), options, tolerance);
}

fn check_real_models(device: &str) {
    if let Some(folder) = outside("KEEL_TEST_MODELS") {
        for list in [folder.join("answers.json"), fixture("encoders/real.json")] {
            check(&Fixture::listed(&folder, &list).unwrap(), &options(device, ""), TOLERANCE);
        }
    }
}

/// The geometries made for each kind of adapter.
pub const NARROW: &str =
    "norm_narrow,head_norm_narrow,scan_lanes,attention_narrow,flash_lanes,matvec_rows,matfew_rows";
pub const WIDE: &str = "norm_wide,head_norm_wide,scan_chunked,attention_wide,flash_tiled";

#[test]
fn on_the_cpu() {
    check_fixtures_with(&options("cpu", ""), TOLERANCE);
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
    check_rung(0, &[NARROW, "matmul_registers"], TOLERANCE);
}

#[test]
fn on_core_kernels_for_hardware() {
    check_rung(1, &[WIDE, "matvec_split,matfew_split,matmul_tiled"], TOLERANCE);
}

#[test]
fn on_subgroups_and_f16() {
    check_rung(2, &[WIDE, "matvec_staged,matfew_subgroups,matmul_f16"], TOLERANCE);
}

#[test]
fn on_int8_dot_products() {
    check_rung(0, &[NARROW, "matmul_dot"], INT8_TOLERANCE);
}

#[test]
fn on_dot_products_of_two_digits() {
    check_rung(1, &[WIDE, "matvec_dot,matfew_dot,matmul_registers"], TOLERANCE);
}

#[test]
fn on_cooperative_matrices() {
    check_rung(
        2,
        &["norm_narrow,attention_narrow,matvec_rows,matfew_matrix8,matmul_matrix8,flash_matrix8"],
        TOLERANCE,
    );
}

#[test]
fn with_each_operation_run_as_it_was_written() {
    for device in ["cpu", "gpu"] {
        let mut options = options(device, "");
        options.device.disable = Some("fusion".into());
        for fixture in if device == "gpu" { fixtures_of(0) } else { Fixture::all_in(&fixture("")).unwrap() } {
            let Some(model) = check_one(&fixture, &options, TOLERANCE) else { return };
            assert_eq!(model.device().fallbacks, ["fusion is turned off by KEEL_DISABLE"]);
        }
    }
}

#[test]
fn with_experts_on_the_cpu_under_attention_on_the_gpu() {
    for fixture in ["mixtral.gguf", "qwen3_moe"].map(named) {
        let mut options = options("0,cpu", "");
        let Some(whole) = check_one(&fixture, &self::options("gpu", ""), TOLERANCE) else { return };
        let memory = whole.device().placement[0].memory;
        options.device.memory = Some(memory.total() - memory.weights / 4);
        let placement = check_one(&fixture, &options, TOLERANCE).unwrap().device().placement;
        let layers: Vec<_> =
            placement.iter().map(|part| (part.is_gpu, part.layers, part.expert_layers)).collect();
        assert!(matches!(layers[..], [(true, 2, 0), (false, 0, 1..)]), "{layers:?}");
    }
}

#[test]
fn a_cache_that_grows_in_mid_answer_keeps_what_it_held() {
    for (name, device) in
        ["gemma3_text", "qwen3_5_text"].into_iter().flat_map(|name| [(name, "cpu"), (name, "gpu")])
    {
        let answers = [64, 2048].map(|min_context| {
            let mut options = options(device, "");
            options.min_context = Some(min_context);
            let model =
                Model::load_with(named(name).source, &options).map_err(|_| skip_for_want_of_a_gpu()).ok()?;
            let (before, mut request) = (model.device().placement[0].memory.cache, Request::text("The tide"));
            (request.max_tokens, request.ignore_end, request.sampling.seed) = (Some(600), true, Some(1));
            let text = model.generate(request).unwrap().into_text().unwrap();
            let status = model.device();
            assert_eq!((status.placement[0].memory.cache > before, status.faults), (min_context == 64, 0));
            Some(text)
        });
        assert_eq!(answers[0], answers[1], "{name} on {device}");
    }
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
    let (scratch, mut converted) = (tempfile::tempdir().unwrap(), 0);
    for folder in ["architectures", "encoders"].map(fixture) {
        for mut fixture in Fixture::listed(&folder, &folder.join("answers.json")).unwrap() {
            let Some(model) = fixture
                .name
                .strip_suffix(".gguf")
                .map(|stem| folder.join(stem))
                .filter(|model| model.is_dir())
            else {
                continue;
            };
            let output = scratch.path().join(&fixture.name);
            let conversion = match Conversion::new(model) {
                Err(error) if error.to_string().contains("Keel does not write") => continue,
                conversion => conversion.unwrap(),
            };
            converted += 1;
            conversion.write(&output, None, |_| ControlFlow::Continue(())).unwrap();
            fixture.source = output.into();
            check_one(&fixture, &options("cpu", ""), TOLERANCE);
        }
    }
    assert_eq!(converted, 17);
}

#[test]
fn other_weights_do_not_pass_for_a_fixture() {
    for (name, other) in [("llama.gguf", "../llama.gguf+lora"), ("bert.gguf", "nomic_bert.gguf")] {
        let (fixture, model) =
            (named(name), Model::load_with(named(other).source, &options("cpu", "")).unwrap());
        assert!(fixture.difference(&model).unwrap() > fixture.limit(TOLERANCE), "{name}");
    }
}

#[test]
fn a_q8_0_cache_takes_less_memory_and_stays_within_the_budget_for_int8() {
    let mixed = named("mixed.gguf");
    for device in ["cpu", "gpu"] {
        let mut options = options(device, "");
        let halves = MemoryPlan::of(mixed.source.clone(), &options).unwrap().cache;
        options.kv_cache = KvCache::Q8_0;
        if let Some(model) = check_one(&mixed, &options, INT8_TOLERANCE) {
            assert_eq!(model.device().placement[0].memory.cache, halves * 36 / 64);
        }
    }
}

#[test]
fn a_model_that_does_not_fit_is_spread_over_adapters_and_the_cpu() {
    let gemma = named("gemma3_text.gguf");
    let mut options = options("gpu", "");
    options.gpu_layers = Some(2);
    let Some(model) = check_one(&gemma, &options, TOLERANCE) else { return };
    let by_hand = model.device().placement;
    assert_eq!(
        by_hand.iter().map(|part| (part.is_gpu, part.layers)).collect::<Vec<_>>(),
        [(true, 2), (false, 4)]
    );

    (options.gpu_layers, options.device.memory) = (None, Some(by_hand[0].memory.total()));
    options.device.list = Some("0,1,cpu".into());
    let placement = check_one(&gemma, &options, TOLERANCE).unwrap().device().placement;
    assert_eq!((placement[0].layers, placement.last().unwrap().is_gpu), (2, false));
    if placement.len() < 3 {
        skip("there is no second adapter to spread the model over");
    }

    options.device.list = Some("0".into());
    let refusal = Model::load_with(gemma.source, &options).err().unwrap().to_string();
    assert!(refusal.contains("does not fit") && refusal.contains("of KV cache"), "{refusal}");
}

#[test]
fn a_converted_phi_3_keeps_its_folders_window() {
    let (scratch, original) = (tempfile::tempdir().unwrap(), fixture("architectures/phi3"));
    let (folder, file) = (scratch.path(), scratch.path().join("windowed.gguf"));
    for entry in original.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
    }
    let config = merged(read_json(&folder.join("config.json")), serde_json::json!({ "sliding_window": 8 }));
    std::fs::write(folder.join("config.json"), config.to_string()).unwrap();
    Conversion::new(folder).unwrap().write(&file, None, |_| ControlFlow::Continue(())).unwrap();
    let [whole, windowed, converted] = [&original, folder, &file].map(|path| {
        let mut request = Request::text("The tide turns at noon. ".repeat(8));
        (request.max_tokens, request.sampling.temperature) = (Some(16), 0.0);
        Model::load_with(path, &options("cpu", "")).unwrap().generate(request).unwrap().into_text().unwrap()
    });
    assert!(converted == windowed && windowed != whole, "{whole:?} {windowed:?} {converted:?}");
}
