//! Adapters as PEFT and MLX saved them, against those libraries' answers, and the ones that must be refused.

use std::fs;
use std::path::Path;

use safetensors::SafeTensors;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::bench::{Fixture, TOLERANCE};
use crate::testing::{fixture, fixture_json, skip};
use crate::{Error, LoadOptions, Model, ModelInfo, Source};

const WEIGHTS: &str = "adapter_model.safetensors";

fn fixtures() -> Vec<Fixture> {
    Fixture::listed(&fixture("adapters"), &fixture("adapters/answers.json")).unwrap()
}

fn named(name: &str) -> Fixture {
    fixtures().into_iter().find(|fixture| fixture.name == name).unwrap()
}

fn check(fixture: &Fixture, source: Source) {
    let options = LoadOptions { gpu_layers: Some(0), ..LoadOptions::default() };
    let model =
        Model::load_with(source, &options).unwrap_or_else(|error| panic!("{}: {error}", fixture.name));
    let difference = fixture.difference(&model).unwrap();
    assert!(difference <= TOLERANCE, "{} is off by {difference}", fixture.name);
}

/// A copy of an adapter, with some other settings.
fn copy(name: &str, settings: &Json) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fixture("adapters").join(name).read_dir().unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let mut config = fixture_json(&format!("adapters/{name}/adapter_config.json"));
    config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    fs::write(folder.path().join("adapter_config.json"), config.to_string()).unwrap();
    folder
}

fn on(model: &str, adapter: &Path) -> Source {
    Source::from(fixture(model)).with_adapter(adapter)
}

#[track_caller]
fn assert_refused(source: Source, words: [&str; 2]) {
    let error = ModelInfo::read(source).unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{words:?}: {error}");
}

#[test]
fn each_answers_as_the_library_that_saved_it_does() {
    for fixture in fixtures() {
        check(&fixture, fixture.source.clone());
    }
}

#[test]
fn a_change_to_the_output_is_applied_on_a_gpu_too() {
    let (fixture, mut options, cache) =
        (named("../llama.gguf+head"), LoadOptions::default(), TempDir::new().unwrap());
    (options.device.list, options.device.cache) = (Some("gpu".into()), Some(cache.path().into()));
    options.device.kernels =
        Some("matvec_split,matfew_split,matmul_tiled,attention_narrow,flash_lanes".into());
    options.device.timeout = Some(std::time::Duration::from_secs(300));
    match Model::load_with(fixture.source.clone(), &options) {
        Err(Error::Device { causes }) if causes[0].starts_with("no GPU adapter") => skip(&causes[0]),
        loaded => assert!(fixture.difference(&loaded.unwrap()).unwrap() <= TOLERANCE),
    }
}

#[test]
fn earlier_checkpoints_beside_the_weights_are_left_alone_unless_they_are_named() {
    let (fixture, folder) = (named("../llama+mlx"), copy("mlx", &json!({})));
    let [last, earlier] =
        ["adapters.safetensors", "0000100_adapters.safetensors"].map(|name| folder.path().join(name));
    fs::copy(&last, &earlier).unwrap();
    check(&fixture, on("llama", folder.path()));
    fs::write(last, "spoilt").unwrap();
    check(&fixture, on("llama", &earlier));
}

#[test]
fn wrappers_names_and_changes_to_an_image_encoder_make_no_difference() {
    let folder = copy("saved", &json!({}));
    let bytes = fs::read(folder.path().join(WEIGHTS)).unwrap();
    let mut tensors = Vec::new();
    for (name, tensor) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
        let other = match name.contains(".lora_") {
            true => name.replace("model.layers", "model.vision_tower.layers"),
            false => name.replace(".weight", ".original_module.weight"),
        };
        let wrapper =
            if name.contains(".lora_") { ".default.weight" } else { ".modules_to_save.default.weight" };
        tensors.extend([(other, tensor.clone()), (name.replace(".weight", wrapper), tensor)]);
    }
    fs::write(folder.path().join(WEIGHTS), safetensors::serialize(tensors, None).unwrap()).unwrap();
    check(&named("../llama+saved"), on("llama", folder.path()));
}

#[test]
fn a_setting_that_keel_lacks_is_refused_by_name() {
    let cases = [
        ("head", json!({ "use_dora": true }), "merge_and_unload"),
        ("head", json!({ "trainable_token_indices": [3] }), "merge_and_unload"),
        ("head", json!({ "alora_invocation_tokens": [3] }), "plain LoRA"),
        ("head", json!({ "layer_replication": [[0, 2], [1, 2]] }), "plain LoRA"),
        ("head", json!({ "init_lora_weights": "pissa_niter_4" }), "path_initial_model_for_weight_conversion"),
        ("head", json!({ "peft_type": "IA3" }), "\"IA3\""),
        ("head", json!({ "alpha_pattern": { "(?!q)_proj": 2 } }), "lookaround"),
        ("head", json!({ "lora_alpha": "16" }), "must be a number"),
        ("mlx", json!({ "fine_tune_type": "dora" }), "mlx_lm.fuse"),
        ("mlx", json!({ "lora_parameters": { "rank": 2 } }), "must be a number"),
    ];
    for (name, settings, remedy) in cases {
        let key = settings.as_object().unwrap().keys().next().unwrap();
        assert_refused(on("llama", copy(name, &settings).path()), [key, remedy]);
    }
}

#[test]
fn tensors_that_have_no_place_are_refused_with_the_way_out() {
    let [saved, norms, embeddings] =
        ["saved", "norms", "embeddings"].map(|name| fixture("adapters").join(name));
    assert_refused(on("architectures/qwen2.gguf", &norms), ["q_proj.base_layer.bias", "the safetensors"]);
    assert_refused(on("mixed.gguf", &saved), ["embed_tokens.weight", "that the adapter was trained on"]);
    assert_refused(on("mixed.gguf", &embeddings), ["lora_embedding_A", "that the adapter was trained on"]);
    assert_refused(on("llama", &saved).with_adapter(&saved), ["another adapter", "only one"]);

    let folder = copy("saved", &json!({}));
    let longer = vec![0; 390 * 48 * 2];
    let table =
        safetensors::tensor::TensorView::new(safetensors::Dtype::BF16, vec![390, 48], &longer).unwrap();
    let bytes = safetensors::serialize([("base_model.model.lm_head.weight", table)], None).unwrap();
    fs::write(folder.path().join(WEIGHTS), bytes).unwrap();
    assert_refused(on("llama.gguf", folder.path()), ["[390, 48]", "vocabulary was changed"]);
    fs::rename(folder.path().join(WEIGHTS), folder.path().join("adapter_model.bin")).unwrap();
    assert_refused(on("llama", folder.path()), ["PyTorch", "safe_serialization"]);
}
