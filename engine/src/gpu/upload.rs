//! Copies constant data to the device in bounded chunks, and proves that it arrived.

use std::collections::HashMap;
use std::sync::Arc;

use wgpu::{Buffer, BufferUsages};

use super::context::Access;
use super::dispatch::{Launch, Shares};
use super::passes::Passes;
use super::repack::{self, SlabLayout};
use super::{Choices, Context, Need};
use crate::graph::{Batch, Fault, FaultKind};

/// wgpu holds a copy of all that is written until the next submission completes.
const MOST_STAGED: usize = 16 << 20;
/// Bytes to sum in one submission.
const MOST_SUMMED: u64 = 128 << 20;

pub(super) struct Uploader {
    pub context: Arc<Context>,
    buffers: Vec<Buffer>,
    /// Layers have the same parameters, and share one buffer for them.
    constants: HashMap<Vec<u32>, Buffer>,
    checksum: u32,
    staged: usize,
}

impl Uploader {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, buffers: Vec::new(), constants: HashMap::new(), checksum: 0, staged: 0 }
    }

    /// A small buffer, which can be bound as a uniform or as storage.
    pub(super) fn constant<T: bytemuck::Pod>(&mut self, data: &[T]) -> Result<Buffer, Fault> {
        let words: &[u32] = bytemuck::cast_slice(data);
        if let Some(buffer) = self.constants.get(words) {
            return Ok(buffer.clone());
        }
        let usage = BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST;
        let buffer = self.context.buffer("a constant", size_of_val(words), usage)?;
        self.write(&buffer, 0, words)?;
        self.constants.insert(words.to_vec(), buffer.clone());
        self.buffers.push(buffer.clone());
        Ok(buffer)
    }

    /// Rows of weights, repacked as `layout` says.
    pub(super) fn slab(&mut self, layout: &SlabLayout, rows: &[&[u8]]) -> Result<Buffer, Fault> {
        let buffer = self.context.storage("a weight matrix", layout.bytes())?;
        let chunk_rows = layout.rows_within(MOST_STAGED / 2);
        for (chunk, rows) in rows.chunks(chunk_rows).enumerate() {
            for (plane, words) in repack::repack(layout, rows).iter().enumerate() {
                self.write(&buffer, layout.word_of(plane, chunk * chunk_rows), words)?;
            }
        }
        self.buffers.push(buffer.clone());
        Ok(buffer)
    }

    fn write(&mut self, buffer: &Buffer, first_word: usize, words: &[u32]) -> Result<(), Fault> {
        if words.is_empty() {
            return Ok(());
        }
        self.checksum = self.checksum.wrapping_add(checksum(first_word, words));
        self.context.queue.write_buffer(buffer, 4 * first_word as u64, bytemuck::cast_slice(words));
        self.staged += size_of_val(words);
        if self.staged >= MOST_STAGED {
            self.staged = 0;
            self.context.wait(self.context.submit(None)?)?;
        }
        self.context.healthy()
    }

    /// Sums every uploaded buffer on the device, and compares that with the sum of what was sent.
    pub(super) fn verify(self, passes: &mut Passes) -> Result<(), Fault> {
        let variant = Choices::default().variant(Need::CHECKSUM)?;
        let mut kernels = Vec::new();
        for buffer in &self.buffers {
            let bindings = passes.bind(None, &[(Access::Read, buffer)])?;
            kernels.push((
                self.context.pipeline(Need::CHECKSUM, variant, &bindings)?,
                bindings,
                buffer.size(),
            ));
        }
        passes.begin(&Batch::default(), &Shares::default());
        let (mut launches, mut summed) = (Vec::new(), 0);
        for (pipeline, bindings, bytes) in &kernels {
            if summed + bytes > MOST_SUMMED {
                passes.submit(&std::mem::take(&mut launches))?;
                summed = 0;
            }
            launches.push(Launch {
                pipeline,
                bindings,
                grid: [((bytes / 16) as u32).div_ceil(variant.tile.width), 1, 1],
            });
            summed += bytes;
        }
        if passes.finish(&launches, &[], false)?.report.checksum != self.checksum {
            return Err(Fault::new(
                FaultKind::Unproven,
                "the weights on the device differ from those that were sent",
            ));
        }
        Ok(())
    }
}

/// The twin of `checksum.wgsl`, for words that start at `first_word` of their buffer.
fn checksum(first_word: usize, words: &[u32]) -> u32 {
    let weighted =
        words.iter().enumerate().map(|(at, word)| word.wrapping_mul((2 * (first_word + at) + 1) as u32));
    weighted.fold(0, u32::wrapping_add)
}
