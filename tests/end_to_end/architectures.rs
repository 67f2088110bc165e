//! What the seeded models show beyond their answers: other writers' files, and the effect of each tensor and setting.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::Path;

use keel_engine::tools::{Fixture, TOLERANCE};
use keel_engine::{EmbedOptions, Model, ModelInfo};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::answers::{check_one, named, options};
use crate::support::{fixture, merged, read_json};

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target)
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

fn copy_of(name: &str) -> TempDir {
    let scratch = tempfile::tempdir().unwrap();
    copy(&fixture(name), scratch.path());
    scratch
}

/// The header of a safetensors file, and where it lies.
fn header(file: &[u8]) -> (BTreeMap<String, Value>, Range<usize>) {
    let place = 8..8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    (serde_json::from_slice(&file[place.clone()]).unwrap(), place)
}

/// The bytes of each kind of BF16 tensor, in all its layers and experts.
fn kinds(file: &[u8]) -> BTreeMap<String, Vec<Range<usize>>> {
    let (tensors, place) = header(file);
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for (name, tensor) in tensors.iter().filter(|(_, tensor)| tensor["dtype"] == "BF16") {
        let [start, end] = [0, 1].map(|at| place.end + tensor["data_offsets"][at].as_u64().unwrap() as usize);
        let words: Vec<_> = name.split('.').filter(|word| word.parse::<u32>().is_err()).collect();
        kinds.entry(words.join(".")).or_default().push(start..end);
    }
    kinds
}

#[test]
fn ollamas_own_files_answer_as_transformers_does() {
    let folder = fixture("ollama");
    for fixture in Fixture::listed(&folder, &folder.join("answers.json")).unwrap() {
        check_one(&fixture, &options("cpu", ""), TOLERANCE);
    }
}

#[test]
fn a_fixture_notices_a_change_to_each_kind_of_tensor() {
    let (mut seen, mut unnoticed) = (BTreeSet::new(), Vec::new());
    let answers = read_json(&fixture("architectures/answers.json"));
    let folders =
        answers.as_object().unwrap().keys().map(|name| (name.as_str(), format!("architectures/{name}")));
    for (name, folder) in folders.chain([("mpnet", "encoders/mpnet".into())]) {
        let Ok(whole) = fs::read(fixture(&folder).join("model.safetensors")) else { continue };
        let (scratch, expected) = (copy_of(&folder), named(name));
        // A key's bias adds the same to each of a query's scores, and an embedding has no use for a pooler.
        let is_idle = |kind: &str| kind.ends_with("attn.k.bias") || kind.starts_with("pooler");
        for (kind, places) in
            kinds(&whole).into_iter().filter(|(kind, _)| !is_idle(kind) && seen.insert(kind.clone()))
        {
            let mut changed = whole.clone();
            // The signs of the first half of its numbers.
            for place in places {
                changed[place.start..place.end - place.len() / 4 * 2]
                    .iter_mut()
                    .skip(1)
                    .step_by(2)
                    .for_each(|high| *high ^= 0x80);
            }
            fs::write(scratch.path().join("model.safetensors"), changed).unwrap();
            let model = Model::load_with(scratch.path(), &options("cpu", "")).unwrap();
            if expected.difference(&model).unwrap() <= expected.limit(TOLERANCE) {
                unnoticed.push(format!("{name}: {kind}"));
            }
        }
    }
    assert!(seen.len() > 100 && unnoticed.is_empty(), "{unnoticed:?}");
}

#[test]
fn a_setting_that_would_change_the_output_is_refused_by_name() {
    let cases = [
        ("qwen2", json!({ "is_causal": false }), "is_causal"),
        ("mistral", json!({ "clip_qkv": 8.0 }), "clip_qkv"),
        ("gpt_oss", json!({ "swiglu_alpha": 1.0 }), "swiglu_alpha"),
        ("gemma4_text", json!({ "use_bidirectional_attention": "all" }), "use_bidirectional_attention"),
        ("qwen2", json!({ "use_bidirectional_attention": true }), "use_bidirectional_attention"),
        ("qwen2", json!({ "causal": false }), " causal in"),
        ("deepseek_v2", json!({ "rope_scaling": { "llama_4_scaling_beta": 0.1 } }), "llama_4_scaling_beta"),
        ("gpt_oss-mxfp4", json!({ "quantization_config": { "quant_method": "gptq" } }), "gptq"),
        ("gemma3_text", json!({ "hidden_activation": "relu" }), "hidden_activation"),
        ("nemotron_h", json!({ "mlp_hidden_act": "gelu" }), "mlp_hidden_act"),
        ("nemotron_h", json!({ "time_step_limit": [0.0, 5.0] }), "time_step_limit"),
        ("qwen3_5_text", json!({ "linear_key_head_dim": 256 }), "state of 256 x 20"),
        ("deepseek_v2", json!({ "scoring_func": "sqrtsoftplus" }), "scoring_func"),
        ("glm4_moe_lite", json!({ "n_group": 4 }), "2 of 4 equal groups"),
        ("granitemoehybrid", json!({ "position_embedding_type": "alibi" }), "position_embedding_type"),
    ];
    for (name, change, words) in cases {
        let scratch = copy_of(&format!("architectures/{name}"));
        let config = scratch.path().join("config.json");
        fs::write(&config, merged(read_json(&config), change).to_string()).unwrap();
        let message = ModelInfo::read(scratch.path()).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn berts_norms_may_have_tensorflows_names() {
    let scratch = copy_of("encoders/bert");
    let path = scratch.path().join("model.safetensors");
    let whole = fs::read(&path).unwrap();
    let place = header(&whole).1;
    let renamed = str::from_utf8(&whole[place.clone()])
        .unwrap()
        .replace("Norm.weight\"", "Norm.gamma\" ")
        .replace("Norm.bias", "Norm.beta");
    fs::write(&path, [&whole[..8], renamed.as_bytes(), &whole[place.end..]].concat()).unwrap();
    let mut expected = named("bert");
    expected.source = scratch.path().into();
    check_one(&expected, &options("cpu", ""), TOLERANCE);
}

#[test]
fn a_qwen35_that_mlx_saved_has_the_one_in_its_gains_already() {
    let scratch = copy_of("architectures/qwen3_5_text");
    let path = scratch.path().join("model.safetensors");
    let whole = fs::read(&path).unwrap();
    let ((mut tensors, place), mut data) = (header(&whole), Vec::new());
    tensors.remove("__metadata__");
    for (name, tensor) in &mut tensors {
        let [start, end] = [0, 1].map(|at| place.end + tensor["data_offsets"][at].as_u64().unwrap() as usize);
        let (first, is_gain) = (data.len(), name.ends_with("norm.weight") && !name.contains("linear_attn"));
        let values = whole[start..end].chunks(2).map(|pair| f32::from_le_bytes([0, 0, pair[0], pair[1]]));
        data.extend(values.flat_map(|value| (value + f32::from(is_gain)).to_le_bytes()));
        (tensor["dtype"], tensor["data_offsets"]) = (json!("F32"), json!([first, data.len()]));
        if name.contains("conv1d") {
            tensor["shape"].as_array_mut().unwrap().swap(1, 2);
        }
    }
    let header = serde_json::to_vec(&tensors).unwrap();
    fs::write(&path, [&header.len().to_le_bytes()[..], &header, &data].concat()).unwrap();
    let mut expected = named("qwen3_5_text");
    expected.source = scratch.path().into();
    check_one(&expected, &options("cpu", ""), TOLERANCE);
}

#[test]
fn a_long_text_is_cut_where_sentence_transformers_cuts_it() {
    let expected = read_json(&fixture("encoders/dense/too_long.json"));
    let model = Model::load_with(fixture("encoders/dense"), &options("cpu", "")).unwrap();
    let (texts, mut cutting) = ([expected["texts"][0].as_str().unwrap()], EmbedOptions::default());
    assert!(model.embed(&texts, &cutting).unwrap_err().to_string().contains("holds 300"));
    cutting.truncate = true;
    let found = model.embed(&texts, &cutting).unwrap().remove(0).values;
    let cosine: f64 = (0..)
        .zip(found)
        .map(|(at, value): (usize, _)| f64::from(value) * expected["vectors"][0][at].as_f64().unwrap())
        .sum();
    assert!(cosine > 0.9999, "{cosine}");
}

#[test]
fn an_embedders_default_prompt_is_not_left_out_in_silence() {
    let scratch = copy_of("encoders/dense");
    let settings = json!({ "prompts": { "query": "Ask: " }, "default_prompt_name": "query" });
    fs::write(scratch.path().join("config_sentence_transformers.json"), settings.to_string()).unwrap();
    assert!(
        ModelInfo::read(scratch.path()).unwrap_err().to_string().contains("start each text with \"Ask: \"")
    );
}

#[test]
fn an_embedder_without_its_dense_layer_says_how_to_get_it() {
    let scratch = copy_of("encoders/dense");
    fs::remove_dir_all(scratch.path().join("2_Dense")).unwrap();
    let message = ModelInfo::read(scratch.path()).unwrap_err().to_string();
    assert!(message.contains("2_Dense/config.json is missing") && message.contains("pull"), "{message}");
}
