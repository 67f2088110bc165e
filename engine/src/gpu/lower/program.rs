//! A subgraph's dispatches and buffers on one device.

use keel_core::{Batch, Fault};
use keel_shaders::{Kernel, Suits};
use wgpu::Buffer;

use crate::gpu::Class;
use crate::gpu::context::Context;
use crate::gpu::dispatch::Dispatch;
use crate::gpu::passes::Passes;
use crate::gpu::split::AttentionSplit;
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

fn rebind(dispatches: &mut [Dispatch], context: &Context, old: &Buffer, new: &Buffer) -> Result<(), Fault> {
    dispatches.iter_mut().try_for_each(|dispatch| context.rebind(&mut dispatch.bindings, old, new))
}

impl Program {
    /// How many spans of attention give a device of this class enough workgroups. No API tells its size.
    pub(in crate::gpu) fn wanted_spans(&self, class: Class) -> usize {
        let workgroups: usize = if class == Class::Discrete { 512 } else { 128 };
        let decodes = self.dispatches.iter().filter(|dispatch| dispatch.variant.kernel == Kernel::Attention);
        let wide = decodes.filter(|dispatch| dispatch.variant.suits != Suits::Software);
        wide.map(|dispatch| workgroups.div_ceil(dispatch.extent.items)).max().unwrap_or(1)
    }

    /// Makes room for the marks of a step's largest dispatch.
    pub(in crate::gpu) fn reserve_marks(
        &mut self,
        batch: &Batch,
        split: &AttentionSplit,
        passes: &mut Passes,
    ) -> Result<(), Fault> {
        let launches = self.dispatches.iter().filter_map(|dispatch| dispatch.launch(batch, split));
        let most = launches.map(|(launch, _)| launch.workgroups()).max().unwrap_or(0);
        let Some([old, new]) = passes.reserve_marks(most)? else { return Ok(()) };
        rebind(&mut self.dispatches, &passes.context, &old, &new)
    }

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
            rebind(&mut self.dispatches, &context, &old, buffer)?;
            passes.begin(&Batch::default(), &AttentionSplit::default());
            passes.copy(&old, 0, buffer, 0, old.size());
            passes.finish(&[], &[]).await?;
            old.destroy();
        }
        Ok(())
    }
}
