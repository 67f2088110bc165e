//! Block decoding against the `gguf` package, and the reader against damaged files.

use super::gguf::Gguf;
use super::{Bytes, Checkpoint, Format};
use crate::error::ProblemKind;
use crate::testing::fixture;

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

#[test]
fn no_damage_to_a_header_panics() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for name in ["llama.gguf", "mixed.gguf"] {
        let file = Bytes::map(&fixture(name)).unwrap();
        let weights: usize =
            Gguf::parse(&file).unwrap().tensors.values().map(|tensor| tensor.data.len()).sum();
        let header = file.len() - weights;
        for _ in 0..1500 {
            let mut damaged = file.to_vec();
            for _ in 0..random.usize(1..4) {
                // Settings are at the start of the header, and tensors at its end.
                let at = [random.usize(..800), header - random.usize(1..1500), random.usize(..header)]
                    [random.usize(..3)];
                damaged[at] = [0, 1, 0x7f, 0xff, random.u8(..)][random.usize(..5)];
            }
            let checkpoint = Gguf::parse(&damaged.into()).and_then(Checkpoint::from_gguf);
            let usable = checkpoint.is_ok_and(|checkpoint| {
                let tokenizer =
                    crate::text::Vocabulary::read(&checkpoint).and_then(crate::text::Tokenizer::new);
                tokenizer.map(|tokenizer| tokenizer.encode("The 港 <s>", true)).is_ok()
                    & crate::arch::build(&checkpoint).is_ok()
            });
            refused += usize::from(!usable);
        }
    }
    assert!(refused > 1500, "only {refused} were refused, so the damage misses the header");
}
