//! Divides weights into slabs, each of one format and within one binding.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use keel_shaders::layout;

use crate::format::{Format, Matrix};
use crate::gpu::adapter::Profile;
use crate::gpu::dispatch::BufferId;
use crate::gpu::plan::{Contents, Plan};
use crate::gpu::repack::SlabLayout;
use crate::graph::{Weight, Weights};

/// Keeps the grid of the narrowest tile under the limit of 65,535 workgroups.
const MAX_ROWS: usize = 1 << 18;
/// Keeps every word's index within 32 bits, and one dispatch short.
const MAX_BYTES: usize = 512 << 20;

#[derive(Clone)]
pub(super) struct Slab {
    pub format: Format,
    pub buffer: BufferId,
    pub bytes: usize,
    pub parameters: layout::Slab,
}

/// By the names of their weights, so that tied weights are uploaded once.
#[derive(Default)]
pub(super) struct Slabs(HashMap<Vec<Arc<str>>, Vec<Slab>>);

impl Slabs {
    /// Neighbouring matrices of one format are joined, then cut by rows. A slab holds the same rows
    /// of every expert; a plain product is one expert.
    pub(super) fn of(
        &mut self,
        weights: &[Weight],
        source: &Weights,
        profile: Profile,
        plan: &mut Plan,
    ) -> Vec<Slab> {
        let identity: Vec<_> = weights.iter().map(|weight| Arc::clone(&weight.name)).collect();
        if let Some(slabs) = self.0.get(&identity) {
            return slabs.clone();
        }
        let experts = source.by_expert(weights);
        let mut slabs = Vec::new();
        let mut end = 0;
        for run in experts[0].chunk_by(|a, b| a.format == b.format) {
            let Matrix { format, columns, .. } = run[0];
            let start = end;
            end += run.iter().map(|matrix| matrix.rows).sum::<usize>();
            let bytes = profile.largest_binding.min(MAX_BYTES) / experts.len();
            let most = SlabLayout::new(format, 0, columns).rows_within(bytes).min(MAX_ROWS);
            for rows in (start..end).step_by(most).map(|first| first..end.min(first + most)) {
                let layout = SlabLayout::new(format, rows.len() * experts.len(), columns);
                let parameters = layout::Slab {
                    first_row: rows.start as u32,
                    rows: rows.len() as u32,
                    ..layout.parameters()
                };
                slabs.push(Slab { format, buffer: plan.buffers.len(), bytes: layout.bytes(), parameters });
                let pieces = experts.iter().flat_map(|matrices| rows_of(matrices, rows.clone()));
                plan.buffers.push(Contents::Slab(layout, pieces.collect()));
            }
        }
        self.0.insert(identity, slabs.clone());
        slabs
    }
}

/// Some rows of matrices that lie one after another.
fn rows_of(matrices: &[Matrix], rows: Range<usize>) -> impl Iterator<Item = Matrix> {
    let pieces = matrices.iter().scan(0, move |end, matrix| {
        let start = *end;
        *end += matrix.rows;
        let [first, last] = [rows.start, rows.end].map(|row| row.clamp(start, *end) - start);
        Some(matrix.slice(first..last))
    });
    pieces.filter(|piece| piece.rows > 0)
}
