//! Copies constant data to the device in bounded chunks, and proves that it arrived.

use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use keel_core::{Batch, Fault, FaultKind};
use rayon::prelude::*;
use wgpu::{Buffer, BufferUsages};

use super::context::Access;
use super::dispatch::Launch;
use super::passes::Passes;
use super::repack::{self, Planes, SlabLayout};
use super::split::AttentionSplit;
use super::staging::Staging;
use super::{Choices, Context, Requirement};
use crate::format::Matrix;
use crate::progress::LoadStage;

/// Bytes to repack at a time: few enough to be in a cache still when they are staged.
const CHUNK_BYTES: usize = 4 << 20;
/// Bytes that one thread repacks at a time.
const PIECE_BYTES: usize = 128 << 10;
/// Bytes to sum in one submission.
const MAX_SUMMED: u64 = 128 << 20;

pub(super) struct Uploader {
    pub context: Arc<Context>,
    buffers: Vec<Buffer>,
    checksum: u32,
    staging: Staging,
    /// Reused, since fresh memory is slow to touch.
    pieces: Vec<Planes>,
    /// Its own, as the CPU backend's is. A few weights are not worth one.
    threads: Option<rayon::ThreadPool>,
}

impl Uploader {
    pub(super) fn new(context: Arc<Context>, weight_bytes: usize) -> Self {
        let staging = Staging::new(Arc::clone(&context), weight_bytes);
        let threads = (weight_bytes > CHUNK_BYTES)
            .then(|| {
                rayon::ThreadPoolBuilder::new().thread_name(|index| format!("keel-load-{index}")).build().ok()
            })
            .flatten();
        let (buffers, checksum, pieces) = Default::default();
        Self { context, buffers, checksum, staging, pieces, threads }
    }

    /// A small buffer, which can be bound as a uniform or as storage.
    pub(super) fn constant(&mut self, words: &[u32]) -> Result<Buffer, Fault> {
        let usage = BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST;
        let buffer = self.context.buffer("a constant", size_of_val(words), usage)?;
        self.checksum = self.checksum.wrapping_add(checksum(0, words));
        self.context.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(words));
        self.context.healthy()?;
        self.buffers.push(buffer.clone());
        Ok(buffer)
    }

    /// Fills `buffer` with rows of weights, repacked as `layout` says.
    pub(super) async fn slab(
        &mut self,
        buffer: &Buffer,
        layout: &SlabLayout,
        matrices: &[Matrix],
    ) -> Result<(), Fault> {
        let piece_rows = layout.rows_within(PIECE_BYTES);
        let repack = |(&(first_row, rows), planes): (&(usize, &[&[u8]]), &mut Planes)| {
            let fill = if first_row == 0 { repack::repack } else { repack::repack_rows };
            fill(layout, rows, planes);
            let sums =
                (0..).zip(planes).map(|(plane, words)| checksum(layout.word_of(plane, first_row), words));
            sums.fold(0, u32::wrapping_add)
        };
        self.pieces.resize(CHUNK_BYTES / PIECE_BYTES, Planes::default());
        let chunk_rows = self.pieces.len() * piece_rows;
        for start in (0..matrices.iter().map(|matrix| matrix.rows).sum()).step_by(chunk_rows) {
            // A reader's weights are in memory only while these views live.
            let views = Matrix::slices(matrices, start..start + chunk_rows);
            let rows = repack::rows(&views);
            let chunk: Vec<(usize, &[&[u8]])> =
                (start..).step_by(piece_rows).zip(rows.chunks(piece_rows)).collect();
            let sums: Vec<u32> = match &self.threads {
                Some(threads) => {
                    threads.install(|| chunk.par_iter().zip(&mut self.pieces).map(repack).collect())
                }
                None => chunk.iter().zip(&mut self.pieces).map(repack).collect(),
            };
            self.checksum = sums.into_iter().fold(self.checksum, u32::wrapping_add);
            for ((first_row, _), planes) in chunk.iter().zip(&self.pieces) {
                for (plane, words) in planes.iter().enumerate() {
                    self.staging.write(buffer, layout.word_of(plane, *first_row), words).await?;
                }
            }
            let sent = rows.iter().map(|row| row.len());
            self.context.meter.add(LoadStage::Uploading, sent.sum())?;
        }
        self.buffers.push(buffer.clone());
        Ok(())
    }

    /// Sums every uploaded buffer on the device, and compares that with the sum of what was sent.
    pub(super) async fn verify(mut self, passes: &mut Passes) -> Result<(), Fault> {
        self.staging.flush().await?;
        let variant = Choices::default().variant(Requirement::CHECKSUM)?;
        let mut kernels = Vec::new();
        for buffer in &self.buffers {
            let bindings = passes.bind(None, &[(Access::Read, buffer)])?;
            kernels.push((
                self.context.pipeline(Requirement::CHECKSUM, variant, &bindings)?,
                bindings,
                buffer.size(),
            ));
        }
        passes.begin(&Batch::default(), &AttentionSplit::default());
        let mut launches = Vec::new();
        let mut summed = 0;
        for (pipeline, bindings, bytes) in &kernels {
            if summed + bytes > MAX_SUMMED {
                passes.submit(&std::mem::take(&mut launches)).await?;
                summed = 0;
            }
            launches.push(Launch::new(
                pipeline,
                bindings,
                [((bytes / 16) as u32).div_ceil(variant.tile.width), 1, 1],
            ));
            summed += bytes;
        }
        if passes.finish(&launches, &[]).await?.report.checksum != self.checksum {
            return Err(Fault::new(
                FaultKind::Unproven,
                "the weights on the device differ from those that were sent",
            ));
        }
        Ok(())
    }
}

/// The twin of `checksum.wgsl`, for words that start at `first_word` of their buffer.
pub(super) fn checksum(first_word: usize, words: &[u32]) -> u32 {
    let weights = (0..words.len()).map(|at| (2 * (first_word + at) + 1) as u32);
    dispatch!(Level::new(), _ => {
        words.iter().zip(weights).fold(0u32, |sum, (word, weight)| sum.wrapping_add(word.wrapping_mul(weight)))
    })
}
