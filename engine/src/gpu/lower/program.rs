//! A subgraph's dispatches and buffers on one device.

use keel_core::{Batch, Fault};
use wgpu::Buffer;

use crate::gpu::dispatch::{AttentionSplit, Dispatch};
use crate::gpu::passes::Passes;
use crate::graph::Capacity;

pub(in crate::gpu) struct Program {
    pub dispatches: Vec<Dispatch>,
    /// One for each of the subgraph's buffers.
    pub values: Vec<Buffer>,
    pub candidates: Buffer,
    pub(super) growing: Vec<Growing>,
}

/// A buffer whose size follows the number of pages.
pub(super) struct Growing {
    pub what: &'static str,
    pub buffer: Buffer,
    pub bytes: Box<dyn Fn(Capacity) -> usize>,
}

impl Program {
    /// One buffer at a time, so that little is held twice.
    pub(in crate::gpu) async fn grow(
        &mut self,
        capacity: Capacity,
        passes: &mut Passes,
    ) -> Result<(), Fault> {
        let context = passes.context.clone();
        for Growing { what, buffer, bytes } in &mut self.growing {
            if bytes(capacity) as u64 <= buffer.size() {
                continue;
            }
            let old = std::mem::replace(buffer, context.storage(what, bytes(capacity))?);
            self.dispatches
                .iter_mut()
                .try_for_each(|dispatch| context.rebind(&mut dispatch.bindings, &old, buffer))?;
            passes.begin(&Batch::default(), &AttentionSplit::default());
            passes.copy(&old, 0, buffer, 0, old.size());
            passes.finish(&[], &[]).await?;
            old.destroy();
        }
        Ok(())
    }
}
