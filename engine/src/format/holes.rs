//! Finds the stretches of zeros that an unfinished download leaves in a file of full length.

use std::collections::BTreeMap;

use super::Tensor;
use crate::error::{Problem, ProblemKind, quoted};

const MIN_HOLE_BYTES: usize = 4 << 10;
/// More zero bytes than a row of real weights starts or ends with.
const RAGGED_EDGE: usize = 64;

/// Padding and pruning zero whole rows. A hole starts or ends wherever it happens to, in the middle of one.
pub(super) fn holes(tensors: &BTreeMap<String, Tensor>) -> Option<Problem> {
    let (name, _) = tensors.iter().find(|(_, tensor)| has_a_hole(tensor))?;
    let cause =
        format!("tensor {} has a long run of zero bytes, as an unfinished download leaves", quoted(name));
    Some(Problem::new(
        ProblemKind::Damaged,
        cause,
        "finish the download, or check the file's SHA-256 and get it again",
    ))
}

fn has_a_hole(tensor: &Tensor) -> bool {
    let row_bytes =
        tensor.format.as_ref().ok().zip(tensor.shape.last()).map(|(format, row)| format.bytes_for(*row));
    let Some(row_bytes) = row_bytes.filter(|bytes| *bytes > RAGGED_EDGE) else { return false };
    let is_zero = |bytes: &[u8]| bytes.iter().all(|byte| *byte == 0);
    let mut zero_bytes = 0;
    let mut began_ragged = false;
    let mut is_found = false;
    let mut density = 0isize;
    for row in tensor.data.chunks_exact(row_bytes) {
        if is_zero(row) {
            zero_bytes += row_bytes;
            continue;
        }
        let [start, end] = [&row[..RAGGED_EDGE], &row[row_bytes - RAGGED_EDGE..]].map(is_zero);
        is_found |= zero_bytes >= MIN_HOLE_BYTES && (began_ragged || start);
        density += if start || end { -4 } else { 1 };
        zero_bytes = 0;
        began_ragged = end;
    }
    // In a sparse matrix, most rows are ragged.
    density > 0 && (is_found || zero_bytes >= MIN_HOLE_BYTES && began_ragged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Format;

    #[test]
    fn zeros_are_a_hole_unless_they_keep_to_whole_rows() {
        let zeroed = |range: std::ops::Range<usize>| {
            let mut data = vec![1u8; 40_000];
            data[range].fill(0);
            has_a_hole(&Tensor { shape: vec![100, 100], format: Ok(Format::F32), data: data.into() })
        };
        assert_eq!([4100..12_000, 4000..12_100, 30_100..40_000, 0..9000].map(zeroed), [true; 4]);
        assert_eq!([4000..12_000, 0..40_000, 32_000..40_000, 4100..5100].map(zeroed), [false; 4]);
        let sparse: Vec<u8> = (0..40_000).map(|at| u8::from(at % 404 == 0 && at < 20_000)).collect();
        assert!(!has_a_hole(&Tensor { shape: vec![100, 100], format: Ok(Format::F32), data: sparse.into() }));
    }
}
