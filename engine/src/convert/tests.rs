//! Quantising against llama.cpp's, on the same weights, and a source that changes meanwhile.

use super::contents::Contents;
use super::encode::encode;
use super::mix;
use crate::format::gguf::{Gguf, Keys};
use crate::format::{Bytes, Format, Original};
use crate::testing::{fixture, fixture_json};

const QUANTISED: [Format; 5] = [Format::Q8_0, Format::Q4_0, Format::Q5_0, Format::Q4K, Format::Q6K];

fn reference(format: Format) -> Bytes {
    let file = Gguf::parse(&Bytes::map(&fixture("files/rows.gguf")).unwrap()).unwrap();
    file.tensors[format.spec().name].data.clone()
}

fn squared_error(format: Format, bytes: &[u8], values: &[f32]) -> f32 {
    let mut decoded = vec![f32::NAN; values.len()];
    format.decode(bytes, &mut decoded);
    decoded.iter().zip(values).map(|(found, value)| (found - value).powi(2)).sum()
}

#[test]
fn simple_formats_are_byte_for_byte_what_llama_cpp_writes() {
    let values: Vec<f32> = bytemuck::pod_collect_to_vec(&reference(Format::F32));
    for format in [Format::F16, Format::Q8_0, Format::Q4_0, Format::Q5_0] {
        assert!(encode(format, &values).unwrap() == *reference(format), "{format:?}");
    }
}

#[test]
fn k_formats_lose_no_more_than_llama_cpp_does() {
    let values: Vec<f32> = bytemuck::pod_collect_to_vec(&reference(Format::F32));
    for format in [Format::Q4K, Format::Q6K] {
        let (ours, theirs) = (encode(format, &values).unwrap(), reference(format));
        // Two rows of each kind of weights.
        let bytes = format.bytes_for(512);
        for ((ours, theirs), values) in ours.chunks(bytes).zip(theirs.chunks(bytes)).zip(values.chunks(512)) {
            let [ours, theirs] = [ours, theirs].map(|bytes| squared_error(format, bytes, values));
            assert!(ours <= theirs * 1.03, "{format:?}: {ours} against {theirs}");
        }
    }
}

#[test]
fn weights_of_any_size_come_back_close_or_are_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    for format in QUANTISED {
        for size in [0.0, 1e-42, 1e-30, 1e-15, 1e-8, 1e-3, 1.0, 65504.0] {
            let noise: Vec<f32> = (0..256).map(|_| size * (2.0 * random.f32() - 1.0)).collect();
            let lone = (0..256).map(|at| if at == 77 { size } else { 0.0 }).collect();
            for values in [noise, lone, vec![size; 256], vec![-size; 256]] {
                let error =
                    (squared_error(format, &encode(format, &values).unwrap(), &values) / 256.0).sqrt();
                // Under that floor, the f16 scales run out of digits.
                assert!(error <= 0.07 * size + 2e-4, "{format:?} at {size}: {error}");
            }
        }
        assert_eq!(encode(format, &[-70_000.0; 256]), None);
    }
}

#[test]
fn each_tensor_gets_the_format_that_llama_quantize_gives_it() {
    for case in fixture_json("files/mixes.json").as_array().unwrap() {
        let listed = case["tensors"].as_object().unwrap();
        let original = |(name, tensor): (&String, &serde_json::Value)| Original {
            name: name.clone(),
            shape: serde_json::from_value(tensor[0].clone()).unwrap(),
            format: Format::F32,
            pieces: Vec::new(),
        };
        let layers = case["layers"].as_u64().unwrap() as usize;
        let contents = Contents { keys: Keys::new(), tensors: listed.iter().map(original).collect(), layers };
        for (index, name) in (1..).zip(case["mixes"].as_array().unwrap()) {
            for planned in mix::plan(&contents, Some(name.as_str().unwrap().parse().unwrap())).1 {
                assert_eq!(
                    planned.format.spec().name,
                    listed[&planned.name][index],
                    "{name}: {}",
                    planned.name
                );
            }
        }
    }
}

#[cfg(unix)]
#[test]
fn a_source_that_is_written_to_gives_an_error_and_no_file() {
    use std::fs;

    use crate::Error;
    crate::format::survive_truncation();
    let folder = tempfile::tempdir().unwrap();
    let [source, output] = ["source.gguf", "output.gguf"].map(|name| folder.path().join(name));
    let original = fs::read(fixture("llama.gguf")).unwrap();
    // The second leaves pages of the map with no file behind them.
    for replacement in [vec![0; original.len()], Vec::new()] {
        for is_under_way in [false, true] {
            fs::write(&source, &original).unwrap();
            // Some kernels keep a file's times in ticks of 10 ms.
            std::thread::sleep(std::time::Duration::from_millis(30));
            let conversion = super::Conversion::new(&source).unwrap();
            let mut overwrite = Some(|| fs::write(&source, &replacement).unwrap());
            overwrite.take_if(|_| !is_under_way).inspect(|overwrite| overwrite());
            let outcome = conversion.write(&output, None, |_| {
                overwrite.take().inspect(|overwrite| overwrite());
                std::ops::ControlFlow::Continue(())
            });
            assert!(matches!(&outcome, Err(Error::Changed { path }) if *path == source), "{outcome:?}");
            assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        }
    }
}

/// llama.cpp reads these only as F32.
#[test]
fn a_hybrids_small_tensors_and_the_biases_of_experts_are_not_quantised() {
    let mut found = 0;
    for name in ["nemotron_h", "gpt_oss"] {
        let source = crate::Source::from(crate::testing::fixture(&format!("architectures/{name}.gguf")));
        let checkpoint = crate::format::Checkpoint::open(&source.0).unwrap();
        let contents = Contents::of(&checkpoint, crate::arch::build(&checkpoint).unwrap()).unwrap();
        for tensor in mix::plan(&contents, Some(super::Quantization::Q8_0)).1 {
            let is_small = ["ssm_conv1d", "ssm_a", "ssm_d", "ssm_norm", "exps.bias"]
                .iter()
                .any(|part| tensor.name.contains(part));
            assert!(!is_small || tensor.format == Format::F32, "{}", tensor.name);
            found += usize::from(is_small);
        }
    }
    assert_eq!(found, 12);
}
