//! Models that see, held to `transformers` and llama.cpp.

use keel_engine::tools::TOLERANCE;
use keel_engine::{Error, Event, Image, Inspection, LoadOptions, Message, Model, Request, Source, Summary};
use serde_json::Value;

use crate::answers::{NARROW, WIDE, options};
use crate::support::{fixture, outside, read_json, skip_for_want_of_a_gpu};

const FAMILIES: [&str; 8] =
    ["idefics3", "gemma3", "gemma4", "gemma4-large", "qwen3vl", "qwen3vlmoe", "qwen35", "mistral3"];

pub fn picture(name: &str) -> Image {
    Image::open(fixture("vision/pictures").join(name)).unwrap()
}

fn load(source: impl Into<Source>, options: &LoadOptions) -> Option<Model> {
    match Model::load_with(source, options) {
        Err(Error::Device { causes, .. }) if causes[0].starts_with("no GPU adapter") => {
            skip_for_want_of_a_gpu()
        }
        loaded => return Some(loaded.unwrap()),
    }
    None
}

/// The log-probabilities of each greedy token's likeliest rivals, and the answer.
fn ask(model: &Model, message: Message, tokens: usize) -> (Vec<Vec<(u32, f32)>>, String, Summary) {
    let mut request = Request::chat([message]);
    (request.max_tokens, request.logprobs, request.sampling.temperature) = (Some(tokens), Some(20), 0.0);
    let (mut steps, mut text) = (Vec::new(), String::new());
    for event in model.generate(request).unwrap() {
        match event.unwrap() {
            Event::Chunk(chunk) => {
                text += &chunk.text;
                steps.extend(
                    chunk
                        .token
                        .map(|_| chunk.alternatives.iter().map(|other| (other.id, other.logprob)).collect()),
                );
            }
            Event::Done(summary) => return (steps, text, summary),
            _ => {}
        }
    }
    unreachable!()
}

fn distance(found: &[(u32, f32)], expected: &Value) -> f32 {
    let expected: Vec<(u32, f32)> = serde_json::from_value(expected.clone()).unwrap();
    let of = |(id, logprob): (u32, f32)| {
        found.iter().find(|other| other.0 == id).map_or(f32::MAX, |other| (other.1 - logprob).abs())
    };
    expected.into_iter().map(of).fold(0.0, f32::max)
}

fn check(family: &str, source: Source, options: &LoadOptions) {
    let Some(model) = load(source.clone(), options) else { return };
    for case in read_json(&fixture(&format!("vision/{family}/answers.json")))["cases"].as_array().unwrap() {
        let pictures =
            case["pictures"].as_array().unwrap().iter().map(|name| picture(name.as_str().unwrap()));
        let (steps, _, summary) =
            ask(&model, pictures.fold(Message::user(case["text"].as_str().unwrap()), Message::with_image), 6);
        assert_eq!(summary.prompt_tokens, case["prompt"].as_array().unwrap().len(), "{source:?}");
        // llama.cpp's answer is there only where it resizes and encodes as the model's own code does.
        let expected =
            ["transformers", "llama_cpp"].into_iter().filter_map(|peer| case[peer]["top"].as_array());
        let furthest = expected
            .flat_map(|expected| steps.iter().zip(expected))
            .map(|(found, expected)| distance(found, expected))
            .reduce(f32::max)
            .unwrap();
        println!("{family} {}: within {furthest:.5}", case["pictures"]);
        assert!(furthest <= TOLERANCE, "{source:?} is off by {furthest} on {}", case["pictures"]);
    }
    let status = model.device();
    assert_eq!((status.faults, &status.fallbacks[..]), (0, &[][..]), "{source:?}");
    assert_eq!(status.image_encoder.unwrap().is_gpu, status.is_gpu);
}

fn check_folders(families: impl IntoIterator<Item = &'static str>, options: &LoadOptions) {
    for family in families {
        check(family, fixture(&format!("vision/{family}/folder")).into(), options);
    }
}

#[test]
fn each_family_sees_as_transformers_does_from_each_kind_of_file() {
    let options = options("cpu", "");
    check_folders(FAMILIES, &options);
    for family in FAMILIES {
        let [model, projector, bundle] =
            ["model", "mmproj", "ollama"].map(|name| fixture(&format!("vision/{family}/{name}.gguf")));
        if family != "qwen3vlmoe" {
            check(family, Source::from(model).with_projector(projector), &options);
        }
        if bundle.exists() {
            check(family, bundle.into(), &options);
        }
    }
}

#[test]
fn on_kernels_for_software() {
    check_folders(FAMILIES, &options("gpu", &[NARROW, "matmul_registers"].join(",")));
}

#[test]
fn on_kernels_for_hardware_and_unfused() {
    let mut options = options("gpu", &[WIDE, "matvec_split,matfew_split,matmul_tiled"].join(","));
    check_folders(["gemma3", "qwen3vl"], &options);
    options.device.disable = Some("fusion".into());
    let Some(model) = load(fixture("vision/qwen3vl/folder"), &options) else { return };
    let case = &read_json(&fixture("vision/qwen3vl/answers.json"))["cases"][0];
    let message = Message::user(case["text"].as_str().unwrap())
        .with_image(picture(case["pictures"][0].as_str().unwrap()));
    assert!(distance(&ask(&model, message, 1).0[0], &case["transformers"]["top"][0]) <= TOLERANCE);
}

#[test]
fn a_model_without_its_projector_opens_and_says_how_to_get_it() {
    let options = options("cpu", "");
    let model = Model::load_with(fixture("vision/gemma3/model.gguf"), &options).unwrap();
    assert!(!model.features(None).vision && ask(&model, Message::user("Hello"), 2).2.prompt_tokens > 0);
    let refusal =
        model.generate(Request::chat([Message::user("?").with_image(picture("word.png"))])).err().unwrap();
    assert!(refusal.to_string().contains("pull it again"), "{refusal}");

    for (projector, cause) in [
        ("qwen3vl/mmproj.gguf", "does not serve gemma3"),
        ("gemma3/model.gguf", "not a projector"),
        ("absent", "no such file"),
    ] {
        let source = Source::from(fixture("vision/gemma3/model.gguf"))
            .with_projector(fixture("vision").join(projector));
        assert!(Model::load_with(source, &options).unwrap_err().to_string().contains(cause), "{projector}");
    }
    let files = [("model.gguf", "gemma3/model.gguf"), ("mmproj.gguf", "qwen3vl/mmproj.gguf")];
    let stored =
        Source::from_files("stored", files.map(|(name, path)| (name.into(), fixture("vision").join(path))));
    let inspection = Inspection::of(stored);
    assert!(
        inspection.problems.is_empty() && inspection.warnings[0].cause.contains("takes text only"),
        "{inspection:?}"
    );
}

#[test]
#[ignore = "takes a quarter of an hour unoptimised; see docs/images.md"]
fn smolvlm_reads_a_word_and_names_a_colour_as_transformers_does() {
    let Some(models) = outside("KEEL_TEST_MODELS") else { return };
    let model = Model::load_with(models.join("smolvlm"), &options("cpu", "")).unwrap();
    for case in &read_json(&fixture("vision/smolvlm.json"))["cases"].as_array().unwrap()[..] {
        let message = Message::user(case["question"].as_str().unwrap())
            .with_image(picture(case["picture"].as_str().unwrap()));
        let (steps, text, summary) = ask(&model, message, 12);
        let furthest = distance(&steps[0], &case["top"]);
        println!("{}: within {furthest:.4}, in {:?}", case["picture"], summary.prompt_time);
        assert_eq!(
            (&text[..], &Value::from(summary.prompt_tokens)),
            (case["answer"].as_str().unwrap(), &case["prompt_tokens"])
        );
        assert!(furthest <= 0.1, "{furthest}");
    }
}
