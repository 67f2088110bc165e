//! Puts weights on the device as slabs, each of one format and within one binding.

use std::collections::HashMap;
use std::sync::Arc;

use keel_core::Fault;
use keel_shaders::layout;
use wgpu::Buffer;

use crate::format::{Format, Matrix};
use crate::gpu::repack::SlabLayout;
use crate::gpu::upload::Uploader;
use crate::graph::{Weight, Weights};

/// Keeps the grid of the narrowest tile under the limit of 65,535 workgroups.
const MAX_ROWS: usize = 1 << 18;
/// Keeps every word's index within 32 bits, and one dispatch short.
const MAX_BYTES: usize = 512 << 20;

#[derive(Clone)]
pub(super) struct Slab {
    pub format: Format,
    pub buffer: Buffer,
    pub parameters: layout::Slab,
}

/// By the names of their weights, so that tied weights are uploaded once.
#[derive(Default)]
pub(super) struct Slabs(HashMap<Vec<Arc<str>>, Vec<Slab>>);

impl Slabs {
    /// Neighbouring matrices of one format are joined, then cut by rows. A slab holds the same rows
    /// of every expert; a plain product is one expert.
    pub(super) async fn of(
        &mut self,
        weights: &[Weight],
        source: &Weights,
        uploader: &mut Uploader,
    ) -> Result<Vec<Slab>, Fault> {
        let identity: Vec<_> = weights.iter().map(|weight| Arc::clone(&weight.name)).collect();
        if let Some(slabs) = self.0.get(&identity) {
            return Ok(slabs.clone());
        }
        let experts = source.by_expert(weights);
        let mut slabs = Vec::new();
        let mut first_row = 0;
        let mut first_matrix = 0;
        for run in experts[0].chunk_by(|a, b| a.format == b.format) {
            let Matrix { format, columns, .. } = run[0].clone();
            let matrices = first_matrix..first_matrix + run.len();
            first_matrix = matrices.end;
            let rows: Vec<Vec<&[u8]>> = (experts.iter())
                .map(|expert| {
                    expert[matrices.clone()].iter().flat_map(|one| one.data.chunks(one.row_bytes())).collect()
                })
                .collect();
            let bytes = uploader.context.largest_binding().min(MAX_BYTES) / experts.len();
            let most = SlabLayout::new(format, 0, columns).rows_within(bytes).min(MAX_ROWS);
            for start in (0..rows[0].len()).step_by(most) {
                let count = most.min(rows[0].len() - start);
                let taken: Vec<&[u8]> =
                    rows.iter().flat_map(|rows| &rows[start..][..count]).copied().collect();
                let layout = SlabLayout::new(format, taken.len(), columns);
                let parameters = layout::Slab { first_row, rows: count as u32, ..layout.parameters() };
                slabs.push(Slab { format, buffer: uploader.slab(&layout, &taken).await?, parameters });
                first_row += parameters.rows;
            }
        }
        self.0.insert(identity, slabs.clone());
        Ok(slabs)
    }
}
