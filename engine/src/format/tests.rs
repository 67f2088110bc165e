//! Weight formats against the `gguf` package and llama.cpp, and the readers against odd or damaged files.

use std::fs;
use std::time::Duration;

use serde_json::json;

use super::gguf::Gguf;
use super::{Bytes, Format};
use crate::bench::{Fixture, TOLERANCE, hold_to_rung, rungs};
use crate::error::ProblemKind;
use crate::testing::fixture;
use crate::{LoadOptions, Model, ModelInfo};

#[test]
fn every_format_decodes_exactly_as_the_gguf_package_does() {
    let tensors = Gguf::parse(&Bytes::map(&fixture("blocks.gguf")).unwrap()).unwrap().tensors;
    for format in Format::ALL {
        let name = format.spec().name;
        let expected: Vec<f32> = bytemuck::pod_collect_to_vec(&tensors[&format!("{name}.decoded")].data);
        let mut decoded = vec![f32::NAN; expected.len()];
        assert_eq!(tensors[name].format, Ok(*format));
        format.decode(&tensors[name].data, &mut decoded);
        assert_eq!(decoded, expected, "{name}");
    }
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let file = Bytes::map(&fixture("llama.gguf")).unwrap();
    for length in (4..file.len()).step_by(97) {
        let problem = Gguf::parse(&file.slice(0..length)).err().unwrap();
        assert_eq!(problem.kind, ProblemKind::Truncated, "{length}: {problem}");
    }
}

fn check_rarer_formats(options: &LoadOptions, tolerance: f32) {
    for fixture in Fixture::listed(&fixture(""), &fixture("rarer.json")).unwrap() {
        let model = Model::load_with(fixture.source.clone(), options).unwrap();
        let (difference, status) = (fixture.difference(&model).unwrap(), model.device());
        println!("{:?}: within {difference}", status.kernels);
        assert!(difference <= tolerance, "{} is off by {difference} on {status:?}", fixture.name);
        assert_eq!((status.faults, &status.dropped_kernels[..]), (0, &[][..]), "{status:?}");
    }
}

#[test]
fn a_model_in_the_rarer_formats_answers_as_llama_cpp_does() {
    check_rarer_formats(&LoadOptions { gpu_layers: Some(0), ..LoadOptions::default() }, TOLERANCE);
}

#[test]
#[ignore = "takes minutes to compile on a software adapter"]
fn a_model_in_the_rarer_formats_answers_so_on_every_rung() {
    for rung in rungs() {
        let (mut options, cache) = (LoadOptions::default(), tempfile::tempdir().unwrap());
        (options.device.list, options.device.cache) = (Some("gpu".into()), Some(cache.path().into()));
        options.device.timeout = Some(Duration::from_secs(300));
        let tolerance = hold_to_rung(rung, &mut options.device);
        check_rarer_formats(&options, tolerance);
    }
}

#[test]
fn pythons_words_for_numbers_are_read_but_not_within_text() {
    let text = r#"{"limit": [0.0, Infinity, -Infinity], "é\\": NaN, "NaN \" Infinity": 1}"#;
    let expected = json!({ "limit": [0.0, f64::MAX, f64::MIN], "é\\": "NaN", "NaN \" Infinity": 1 });
    assert_eq!(super::json::parse::<serde_json::Value>(text).unwrap(), expected);
    assert!(super::json::parse::<serde_json::Value>("[nan]").is_err());
}

#[test]
fn a_folder_may_have_nan_and_infinity_in_any_setting_that_can_bear_them() {
    let read = |last: &str| {
        let folder = tempfile::tempdir().unwrap();
        for entry in fixture("llama").read_dir().unwrap().map(Result::unwrap) {
            let mut bytes = fs::read(entry.path()).unwrap();
            if entry.file_name().to_string_lossy().ends_with("config.json") {
                bytes.truncate(bytes.iter().rposition(|&byte| byte == b'}').unwrap());
                bytes.extend(format!(", {last}}}").bytes());
            }
            fs::write(folder.path().join(entry.file_name()), bytes).unwrap();
        }
        ModelInfo::read(folder.path()).map_err(|error| error.to_string())
    };
    let harmless = r#""time_step_limit": [0.0, Infinity], "best_loss": NaN, "model_max_length": Infinity"#;
    assert_eq!(read(harmless), Ok(ModelInfo::read(fixture("llama")).unwrap()));
    for word in ["NaN", "Infinity", "-Infinity"] {
        let error = read(&format!(r#""rms_norm_eps": {word}"#)).unwrap_err();
        assert!(error.contains("rms_norm_eps in config.json must be"), "{error}");
    }
}
