//! Weight formats against the `gguf` package and llama.cpp, and the readers against odd or damaged files.

use std::time::Duration;

use super::gguf::Gguf;
use super::{Bytes, Format};
use crate::bench::{Fixture, TOLERANCE, hold_to_rung, rungs};
use crate::error::ProblemKind;
use crate::testing::fixture;
use crate::{LoadOptions, Model};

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
