//! Finds the stretches of zeros that an unfinished download leaves in a file of full length.

use std::collections::BTreeMap;

use super::Tensor;
use crate::error::{Problem, ProblemKind, quoted};

const PIECE_BYTES: usize = 4 << 20;
const MIN_HOLE_BYTES: usize = 4 << 10;
/// More zero bytes than a row of real weights starts or ends with.
const RAGGED_EDGE: usize = 64;
/// The same, beside tensors that are zero throughout, which are evidence themselves.
const SPILL: usize = 8;

/// Padding and pruning zero whole rows. A hole starts or ends wherever it happens to, in the middle of one.
///
/// `goes_on` hears of each tensor's bytes, and can end the search.
pub(super) fn holes(tensors: &BTreeMap<String, Tensor>, goes_on: &dyn Fn(usize) -> bool) -> Option<Problem> {
    let mut ragged = None;
    for (name, tensor) in tensors {
        goes_on(tensor.data.len()).then_some(())?;
        if has_a_hole(tensor) {
            ragged = Some(name);
            break;
        }
    }
    let name = ragged.or_else(|| swallowed(tensors))?;
    let cause =
        format!("tensor {} has a long run of zero bytes, as an unfinished download leaves", quoted(name));
    Some(Problem::new(
        ProblemKind::Damaged,
        cause,
        "finish the download, or check the file's SHA-256 and get it again",
    ))
}

/// The first tensor of a run of zeros that takes in a norm and a matrix whole, and spills into a neighbour.
///
/// A sound model may have a matrix of zeros, a norm of zeros as Gemma stores it, or a layer of both, but those end at a
/// tensor's border.
fn swallowed(tensors: &BTreeMap<String, Tensor>) -> Option<&String> {
    let mut in_order: Vec<_> = tensors.iter().filter(|(_, tensor)| tensor.data.len() >= SPILL).collect();
    in_order.sort_by_key(|(_, tensor)| tensor.data.place());
    let are_zero: Vec<bool> = in_order
        .iter()
        .map(|(_, tensor)| tensor.data.pieces(MIN_HOLE_BYTES).all(|piece| is_zero(&piece)))
        .collect();
    let mut end = 0;
    are_zero.chunk_by(bool::eq).find_map(|alike| {
        let start = end;
        end += alike.len();
        let run = &in_order[start..end];
        let before = in_order[..start]
            .last()
            .map(|(_, tensor)| tensor.data.slice(tensor.data.len() - SPILL..tensor.data.len()));
        let after = in_order.get(end).map(|(_, tensor)| tensor.data.slice(0..SPILL));
        let is_hole = alike[0]
            && run.iter().any(|(name, _)| name.ends_with("norm.weight"))
            && run.iter().any(|(_, tensor)| tensor.shape.len() > 1)
            && before.into_iter().chain(after).any(|edge| is_zero(&edge));
        is_hole.then_some(run[0].0)
    })
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}

fn has_a_hole(tensor: &Tensor) -> bool {
    let row_bytes =
        tensor.format.as_ref().ok().zip(tensor.shape.last()).map(|(format, row)| format.bytes_for(*row));
    let Some(row_bytes) = row_bytes.filter(|bytes| *bytes > RAGGED_EDGE) else { return false };
    let mut zero_bytes = 0;
    let mut began_ragged = false;
    let mut is_found = false;
    let mut density = 0isize;
    for piece in tensor.data.pieces(PIECE_BYTES.next_multiple_of(row_bytes)) {
        for row in piece.chunks_exact(row_bytes) {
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
    }
    // In a sparse matrix, most rows are ragged.
    density > 0 && (is_found || zero_bytes >= MIN_HOLE_BYTES && began_ragged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Bytes, Format};

    #[test]
    fn zeros_that_take_in_a_norm_and_a_matrix_are_a_hole_unless_they_keep_to_whole_tensors() {
        let zeroed = |range: std::ops::Range<usize>| {
            let mut file = vec![1u8; 120_400];
            file[range].fill(0);
            let file = Bytes::from(file);
            let layout = [
                ("z", 0..40_000),
                ("norm.weight", 40_000..40_400),
                ("y", 40_400..80_400),
                ("x", 80_400..120_400),
            ];
            let tensors = layout.map(|(name, range)| {
                let shape = if range.len() == 400 { vec![100] } else { vec![100, 100] };
                (name.to_string(), Tensor { shape, format: Ok(Format::F32), data: file.slice(range) })
            });
            holes(&tensors.into(), &|_| true).is_some()
        };
        assert_eq!([20_000..120_400, 39_980..80_400, 40_000..80_800].map(zeroed), [true; 3]);
        assert_eq!(
            [40_000..80_400, 40_000..120_400, 20_000..40_400, 40_400..100_400].map(zeroed),
            [false; 4]
        );
    }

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
