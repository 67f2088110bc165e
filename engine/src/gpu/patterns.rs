//! Fills a device's memory with patterns, and checks them a block at a time.

use std::sync::Arc;
use std::time::Instant;

use keel_core::{Batch, Fault, FaultKind, PerGroup};
use keel_shaders::layout::Pattern;
use keel_shaders::{CacheFormat, Variant};
use serde::{Deserialize, Serialize};
use wgpu::{Buffer, BufferUsages};

use super::context::{Access, Context};
use super::dispatch::Launch;
use super::passes::Passes;
use super::requirements::Requirement;
use super::split::AttentionSplit;
use crate::graph::Capacity;

pub(crate) struct Patterns {
    passes: Passes,
    parameters: Buffer,
    /// Each with the pattern that it gets next.
    blocks: Vec<(Buffer, Pattern)>,
}

/// One visit to a block.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sweep {
    /// False for the visit that fills it.
    pub is_checked: bool,
    pub seconds: f64,
    pub wrong_words: u32,
    /// Of one of those: its byte in the block, what was written there and what was read.
    pub example: [u32; 3],
}

impl Patterns {
    /// Every adapter can bind this much.
    pub(crate) const BLOCK_BYTES: u64 = 64 << 20;

    pub(crate) fn new(context: Arc<Context>) -> Result<Self, Fault> {
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let parameters = context.buffer("a pattern", size_of::<Pattern>(), usage)?;
        let capacity = Capacity {
            tokens: 1,
            outputs: 1,
            context: 1,
            pages: PerGroup([1; 3]),
            cache: CacheFormat::F16,
            image_width: 0,
        };
        Ok(Self { passes: Passes::new(context, capacity)?, parameters, blocks: Vec::new() })
    }

    /// Checks a block and writes it anew. If there is no such block yet, one more is filled instead.
    pub(crate) async fn sweep(&mut self, block: usize) -> Result<Sweep, Fault> {
        let context = Arc::clone(&self.passes.context);
        let block = block.min(self.blocks.len());
        if block == self.blocks.len() {
            let buffer = context.storage("a block of patterns", Self::BLOCK_BYTES as usize)?;
            self.blocks.push((buffer, Pattern { salt: fastrand::u32(..), round: 0 }));
        }
        let (buffer, pattern) = self.blocks[block].clone();
        self.blocks[block].1.round += 1;

        let variant = Variant::named("patterns").ok_or_else(Fault::misunderstood)?;
        let bindings = self.passes.bind(Some(&self.parameters), &[(Access::Write, &buffer)])?;
        let pipeline = context.pipeline(Requirement::CHECKSUM, variant, &bindings)?;
        let words = (Self::BLOCK_BYTES / 4) as u32;
        let launch = Launch::new(&pipeline, &bindings, [words / 4 / variant.tile.width, 1, 1]);
        let sample = fastrand::u32(..words);
        context.queue.write_buffer(&self.parameters, 0, bytemuck::bytes_of(&pattern));
        self.passes.clear_checksum();
        self.passes.begin(&Batch::default(), &AttentionSplit::default());
        let started = Instant::now();
        let readout =
            self.passes.finish(&[launch], &[(buffer, sample as usize..sample as usize + 1)]).await?;
        // A kernel that wrote nothing, and checked nothing, would otherwise find no error.
        if readout.vectors[0][0].to_bits() != word(pattern, sample) {
            return Err(Fault::new(
                FaultKind::Wrong,
                "the device did not write the pattern that it was given",
            ));
        }
        let pick = readout.picks[0];
        Ok(Sweep {
            is_checked: pattern.round > 0,
            seconds: started.elapsed().as_secs_f64(),
            wrong_words: readout.report.checksum,
            example: [pick.token.wrapping_mul(4), pick.drawn, pick.candidates],
        })
    }
}

/// The twin of `words_of` in `patterns.wgsl`.
fn word(Pattern { salt, round }: Pattern, at: u32) -> u32 {
    let mixed = at.wrapping_add(salt).wrapping_add(round / 2).wrapping_mul(0x9e37_79b1);
    mixed ^ (mixed >> 15) ^ (round % 2).wrapping_neg()
}
