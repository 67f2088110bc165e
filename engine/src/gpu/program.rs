//! A plan on one device. Every buffer, pipeline and bind group is made here, at load.

use keel_core::{Batch, Fault};
use wgpu::Buffer;

use super::building::Building;
use super::context::Context;
use super::dispatch::{Bound, BufferId, Cost, Launch};
use super::passes::Passes;
use super::plan::{Contents, Plan, Zeros};
use super::split::AttentionSplit;
use super::upload::Uploader;
use crate::graph::Capacity;

/// Some drivers copy fastest at such a border.
const RELAY_START: u64 = 256;

pub(super) struct Program {
    pub dispatches: Vec<Bound>,
    /// By their numbers in the plan.
    pub buffers: Vec<Buffer>,
    pub candidates: BufferId,
    growing: Vec<(BufferId, Zeros)>,
    /// Each recurrent state, with the bytes of one of its pages.
    states: Vec<(BufferId, u64)>,
    /// No buffer can be copied to itself, so a page of a state goes through this one, after its first word.
    relay: Option<Buffer>,
}

fn rebind(dispatches: &mut [Bound], context: &Context, old: &Buffer, new: &Buffer) -> Result<(), Fault> {
    dispatches.iter_mut().try_for_each(|bound| context.rebind(&mut bound.bindings, old, new))
}

/// A browser would free them only when it next collects garbage, and probes load one program after another.
#[cfg(target_family = "wasm")]
impl Drop for Program {
    fn drop(&mut self) {
        self.buffers.iter().for_each(Buffer::destroy);
    }
}

impl Program {
    pub(super) async fn load(plan: Plan, capacity: Capacity, passes: &mut Passes) -> Result<Self, Fault> {
        let context = passes.context.clone();
        let slab_bytes =
            |contents: &Contents| if let Contents::Slab(layout, _) = contents { layout.bytes() } else { 0 };
        let weight_bytes = plan.buffers.iter().map(slab_bytes).fold(0, usize::saturating_add);
        let mut uploader = Uploader::new(context.clone(), weight_bytes);
        let (mut buffers, mut growing, mut slabs) = (Vec::new(), Vec::new(), Vec::new());
        for (id, contents) in plan.buffers.into_iter().enumerate() {
            buffers.push(match &contents {
                Contents::Zeros(Zeros { what, bytes }) => context.storage(what, bytes(capacity)),
                Contents::Constant(words) => uploader.constant(words),
                Contents::Slab(layout, _) => context.storage("a weight matrix", layout.bytes()),
            }?);
            match contents {
                Contents::Zeros(zeros) => growing.push((id, zeros)),
                Contents::Slab(layout, matrices) => slabs.push((id, layout, matrices)),
                Contents::Constant(_) => {}
            }
        }
        let kernels = plan.dispatches.iter().map(|dispatch| {
            let operands: Vec<_> =
                dispatch.operands.iter().map(|&(access, id)| (access, &buffers[id])).collect();
            Ok((
                dispatch.requirement,
                dispatch.variant,
                passes.bind(Some(&buffers[dispatch.parameters]), &operands)?,
            ))
        });
        let building = Building::start(&context, kernels.collect::<Result<_, Fault>>()?, weight_bytes);
        for (id, layout, matrices) in slabs {
            uploader.slab(&buffers[id], &layout, &matrices).await?;
        }
        uploader.verify(passes).await?;
        let built = plan.dispatches.into_iter().zip(building.finish()?);
        let dispatches =
            built.map(|(dispatch, (pipeline, bindings))| Bound { dispatch, pipeline, bindings }).collect();
        let largest = plan.states.iter().map(|(_, bytes)| *bytes as usize).max();
        let relay = largest
            .map(|bytes| context.storage("a state's copy", RELAY_START as usize + bytes))
            .transpose()?;
        Ok(Self { dispatches, buffers, candidates: plan.candidates, growing, states: plan.states, relay })
    }

    /// Copies these pages of every state, before the step that was begun.
    pub(super) fn copy_states(&self, copies: &[[u32; 2]], passes: &mut Passes) {
        let Some(relay) = self.relay.as_ref().filter(|_| !copies.is_empty()) else { return };
        for &(id, bytes) in &self.states {
            for [from, to] in copies.iter().map(|copy| copy.map(|page| u64::from(page) * bytes)) {
                passes.copy(&self.buffers[id], from, relay, RELAY_START, bytes);
                passes.copy(relay, RELAY_START, &self.buffers[id], to, bytes);
            }
        }
        passes.vouch_for_copies(relay);
    }

    /// What one segment launches in a step.
    pub(super) fn launches(
        &self,
        batch: &Batch,
        split: &AttentionSplit,
        segment: usize,
    ) -> (Vec<Launch<'_>>, Vec<(&Bound, Cost)>) {
        let own = self.dispatches.iter().filter(|bound| bound.dispatch.segment == segment);
        let launches = own.filter_map(|bound| {
            let (grid, cost) = bound.dispatch.grid(batch, split)?;
            Some((Launch::new(&bound.pipeline, &bound.bindings, grid), (bound, cost)))
        });
        launches.unzip()
    }

    /// Makes room for the marks of a step's largest dispatch.
    pub(super) fn reserve_marks(
        &mut self,
        batch: &Batch,
        split: &AttentionSplit,
        passes: &mut Passes,
    ) -> Result<(), Fault> {
        let grids = self.dispatches.iter().filter_map(|bound| bound.dispatch.grid(batch, split));
        let most = grids.map(|(grid, _)| super::dispatch::workgroups(grid)).max().unwrap_or(0);
        let Some([old, new]) = passes.reserve_marks(most)? else { return Ok(()) };
        rebind(&mut self.dispatches, &passes.context, &old, &new)
    }

    /// One buffer at a time, so that little is held twice.
    pub(super) async fn grow(&mut self, capacity: Capacity, passes: &mut Passes) -> Result<(), Fault> {
        let context = passes.context.clone();
        for (id, Zeros { what, bytes }) in &self.growing {
            let buffer = &mut self.buffers[*id];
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
