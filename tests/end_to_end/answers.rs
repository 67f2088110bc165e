//! Whole models against llama.cpp and `transformers`, on the CPU and on every rung.

use std::path::Path;

use keel_engine::{Error, Event, Input, LoadOptions, Model, Request};
use serde::Deserialize;

use crate::support::{fixture, outside, read_json, skip, skip_for_want_of_a_gpu};

const TOLERANCE: f32 = 0.05;
const INT8_TOLERANCE: f32 = 0.3;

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

/// Runs every model that the folder's `answers.json` lists, with `kernels` preferred.
fn check(folder: &Path, device: &str, kernels: &str, tolerance: f32) {
    let (mut options, mut unused): (_, Vec<_>) =
        (LoadOptions::default(), kernels.split_terminator(',').collect());
    (options.device.list, options.device.kernels) = (Some(device.into()), Some(kernels.into()));
    options.device.cache = Some(env!("CARGO_TARGET_TMPDIR").into());
    for (name, cases) in read_json(&folder.join("answers.json")).as_object().unwrap() {
        let model = match Model::load_with(folder.join(name), &options) {
            Err(Error::Device { causes, .. }) if causes[0].starts_with("no GPU adapter") => {
                return skip_for_want_of_a_gpu();
            }
            loaded => loaded.unwrap(),
        };
        let difference = difference(&model, &serde_json::from_value::<Vec<Case>>(cases.clone()).unwrap());
        let status = model.device();
        println!("{name} on {status}: within {difference:.4}");
        assert!(difference <= tolerance, "{name} is off by {difference} on {status:?}");
        assert_eq!((status.faults, status.fallbacks), (0, Vec::new()), "{name}");
        unused.retain(|kernel| !status.kernels.iter().any(|used| used.starts_with(kernel)));
    }
    if !unused.is_empty() {
        skip(&format!("the adapter cannot run {unused:?}, so other kernels stood in"));
    }
}

#[test]
fn on_the_cpu() {
    check(&fixture(""), "cpu", "", TOLERANCE);
}

#[test]
fn on_core_kernels_for_software() {
    check(&fixture(""), "gpu", "matvec_rows,matmul_registers,rms_norm_narrow", TOLERANCE);
}

#[test]
fn on_core_kernels_for_hardware() {
    check(&fixture(""), "gpu", "matvec_split,matmul_tiled,rms_norm_wide", TOLERANCE);
}

#[test]
fn on_subgroups_and_f16() {
    check(&fixture(""), "gpu", "matvec_subgroups,matmul_f16", TOLERANCE);
}

#[test]
fn on_int8_dot_products() {
    check(&fixture(""), "gpu", "matmul_dot", INT8_TOLERANCE);
}

#[test]
fn on_cooperative_matrices() {
    check(&fixture(""), "gpu", "matmul_matrix8", TOLERANCE);
}

#[test]
fn smollm2_on_the_cpu() {
    outside("KEEL_TEST_MODELS").inspect(|folder| check(folder, "cpu", "", TOLERANCE));
}

#[test]
fn smollm2_on_the_kernels_that_the_probe_chooses() {
    outside("KEEL_TEST_MODELS").inspect(|folder| check(folder, "gpu", "", TOLERANCE));
}
