//! Block decoding against the `gguf` package, and the reader against damaged files.

use super::gguf::Gguf;
use super::{Bytes, Format};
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
