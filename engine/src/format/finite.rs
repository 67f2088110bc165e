//! Finds weights that are NaN or infinite, as training that diverged or a conversion that overflowed leaves them.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Format, Tensor, truncation};
use crate::error::{Problem, ProblemKind, quoted};

/// A whole number of blocks in every format, and few enough to stay in a core's cache.
const PIECE_WEIGHTS: usize = 16 << 10;

/// The weights in `data`, decoded a piece at a time on every core.
pub(crate) fn pieces(format: Format, data: &[u8]) -> impl IndexedParallelIterator<Item = Vec<f32>> {
    data.par_chunks(format.bytes_for(PIECE_WEIGHTS)).map(truncation::shared(move |bytes: &[u8]| {
        let spec = format.spec();
        let mut values = vec![0.0; bytes.len() / spec.block_bytes * spec.block_weights];
        format.decode(bytes, &mut values);
        values
    }))
}

/// A problem for each tensor that has any. This reads every weight.
pub(crate) fn non_finite(tensors: &BTreeMap<String, Tensor>) -> Vec<Problem> {
    let check = |(name, tensor): (&String, &Tensor)| {
        let pieces = pieces(*tensor.format.as_ref().ok()?, &tensor.data);
        let count: usize =
            pieces.map(|values| values.iter().filter(|value| !value.is_finite()).count()).sum();
        (count > 0).then(|| {
            let name = quoted(name);
            let all = tensor.shape.iter().product::<usize>();
            Problem::new(
                ProblemKind::NonFinite,
                format!("tensor {name} has non-finite weights: {count} of {all} are NaN or infinite"),
                "download it again; if it is your own, save it from an earlier checkpoint, or as BF16 rather than F16",
            )
        })
    };
    // A clamp that does nothing has infinite bounds.
    let is_bound = |name: &str| name.ends_with("put_min") || name.ends_with("put_max");
    tensors.iter().filter(|(name, _)| !is_bound(name)).filter_map(check).collect()
}
