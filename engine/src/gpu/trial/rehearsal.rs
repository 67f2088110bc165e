//! Runs a plan with no device: the CPU's results go where each dispatch would have left its own.

use std::ops::ControlFlow;
use std::sync::Arc;

use keel_core::{Batch, Fault};
use keel_shaders::{Kernel, Variant};

use super::invocation::{Invocation, Operand};
use super::outputs::{Number, Output};
use super::twins::{self, Scene};
use crate::cpu::Cpu;
use crate::gpu::adapter::Profile;
use crate::gpu::context::Access;
use crate::gpu::dispatch::{BufferId, Dispatch, workgroups};
use crate::gpu::lower::lower;
use crate::gpu::passes::REPORT_BYTES;
use crate::gpu::plan::{Contents, Plan};
use crate::gpu::repack::{self, Planes};
use crate::gpu::requirements::{Choices, Requirement};
use crate::gpu::sizes::stride;
use crate::gpu::split::{AttentionSplit, Splitter};
use crate::gpu::step;
use crate::graph::{Capacity, Op, Subgraph, Value, Weights};

pub(super) const NONCE: u32 = 0x4b45_454d;

/// A dispatch, and what must come of it.
#[derive(Clone, Debug)]
pub(crate) struct Trial {
    pub invocation: Invocation,
    pub outputs: Vec<Output>,
}

/// Which kernel a trial is of, and for which node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub requirement: Requirement,
    pub variant: &'static Variant,
    pub stage: usize,
    pub operation: &'static str,
    /// The number of its group among the subgraph's.
    pub group: usize,
}

/// Whoever a rehearsal hands its trials to.
pub(crate) trait Visitor {
    fn wants(&self, site: Site) -> bool;

    async fn visit(&mut self, site: Site, trial: Trial) -> ControlFlow<()>;
}

pub(crate) struct Rehearsal<'a> {
    graph: Arc<Subgraph>,
    weights: &'a Weights,
    capacity: Capacity,
    plan: Plan,
    splitter: Splitter,
    cpu: Cpu,
    /// What each buffer would hold on a device that is right. Slabs are left empty.
    images: Vec<Vec<u32>>,
}

impl<'a> Rehearsal<'a> {
    /// `cpu` holds the same graph.
    pub(crate) fn new(
        graph: Arc<Subgraph>,
        weights: &'a Weights,
        capacity: Capacity,
        choices: &Choices,
        profile: Profile,
        cpu: Cpu,
    ) -> Result<Self, Fault> {
        let plan = lower(&graph, weights, capacity, choices, profile)?;
        let images = plan.buffers.iter().map(|contents| match contents {
            Contents::Zeros(zeros) => vec![0; (zeros.bytes)(capacity).div_ceil(size_of::<u32>())],
            Contents::Constant(words) => words.to_vec(),
            Contents::Slab(..) => Vec::new(),
        });
        let splitter = plan.splitter(profile.class, choices, capacity);
        Ok(Self { images: images.collect(), graph, weights, capacity, plan, splitter, cpu })
    }

    pub(super) fn write(&mut self, value: Value, vectors: &[f32]) -> Result<(), Fault> {
        crate::graph::Backend::write(&mut self.cpu, value, vectors)?;
        self.adopt(value);
        Ok(())
    }

    /// Of the latest step's last output.
    pub(crate) fn likeliest_token(&self) -> Option<u32> {
        let logits = self.graph.pick()?.inputs[0];
        let last = self.cpu.value(logits).chunks(self.graph.shape(logits).width).last()?;
        (0..).zip(last).max_by(|one, other| one.1.total_cmp(other.1)).map(|(token, _)| token)
    }

    pub(crate) async fn step(
        &mut self,
        batch: &Batch,
        visitor: &mut impl Visitor,
    ) -> Result<ControlFlow<()>, Fault> {
        let graph = Arc::clone(&self.graph);
        let split = self.splitter.split(batch);
        let mut end = 0;
        for (group, nodes) in graph.groups().enumerate() {
            end += nodes.len();
            self.cpu.run_nodes(end - nodes.len()..end, batch)?;
            let node = nodes.iter().find(|node| matches!(node.op, Op::MatMul { .. })).unwrap_or(&nodes[0]);
            let site = |&Dispatch { requirement, variant, .. }: &Dispatch| Site {
                requirement,
                variant,
                stage: node.stage,
                operation: node.op.name(),
                group,
            };
            let own = self.plan.dispatches.iter().filter(|dispatch| dispatch.group == group);
            let launched: Vec<_> = own
                .filter_map(|dispatch| {
                    Some((dispatch, dispatch.grid(batch, &split)?.0, visitor.wants(site(dispatch))))
                })
                .collect();
            // These leave more than their group's result for later groups.
            let keeps = |kernel: Kernel| {
                matches!(kernel, Kernel::Rope | Kernel::Gather | Kernel::Conv | Kernel::Scan)
            };
            let last = launched
                .iter()
                .rposition(|(dispatch, _, is_wanted)| *is_wanted || keeps(dispatch.variant.kernel));
            for &(dispatch, grid, is_wanted) in &launched[..last.map_or(0, |last| last + 1)] {
                let Self { weights, capacity, ref plan, ref cpu, ref images, .. } = *self;
                let scene = Scene {
                    graph: &graph,
                    weights,
                    capacity,
                    plan,
                    cpu,
                    images,
                    batch,
                    split: &split,
                    nodes,
                    dispatch,
                };
                let outputs = twins::outputs(&scene).ok_or_else(Fault::misunderstood)?;
                let invocation =
                    is_wanted.then(|| self.invocation(dispatch, grid, batch, &split)).transpose()?;
                for output in &outputs {
                    if let Some(id) = dispatch.buffer_at(output.binding) {
                        output.write_into(bytemuck::cast_slice_mut(&mut self.images[id]));
                    }
                }
                let Some(invocation) = invocation else { continue };
                if visitor.visit(site(dispatch), Trial::with_marks(invocation, outputs)).await.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            nodes[nodes.len() - 1].output.into_iter().for_each(|result| self.adopt(result));
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Copies a value from the CPU.
    fn adopt(&mut self, value: Value) {
        let width = self.graph.shape(value).width;
        let padded = self.images[self.graph.buffer(value)].chunks_mut(stride(width));
        for (padded, vector) in padded.zip(self.cpu.value(value).chunks(width)) {
            padded[..width].copy_from_slice(bytemuck::cast_slice(vector));
        }
    }

    fn invocation(
        &self,
        dispatch: &Dispatch,
        grid: [u32; 3],
        batch: &Batch,
        split: &AttentionSplit,
    ) -> Result<Invocation, Fault> {
        let mut operands = vec![operand(0, Access::Uniform, &self.images[dispatch.parameters])];
        operands.extend(step_and_report(batch, split, &vec![0; workgroups(grid)]));
        let mut binding = 3;
        for alike in dispatch.operands.chunk_by(PartialEq::eq) {
            let (access, id) = alike[0];
            let bindings = (binding..).take(alike.len()).collect();
            operands.push(Operand { bindings, ..operand(binding, access, &self.words(id)) });
            binding += alike.len() as u32;
        }
        let wgsl = dispatch.requirement.wgsl(dispatch.variant)?;
        Ok(Invocation { name: dispatch.variant.name.into(), wgsl, grid, operands })
    }

    fn words(&self, id: BufferId) -> Vec<u32> {
        let Contents::Slab(layout, matrices) = &self.plan.buffers[id] else { return self.images[id].clone() };
        let mut planes = Planes::default();
        repack::repack(layout, &repack::rows(matrices), &mut planes);
        planes.concat()
    }
}

impl Trial {
    /// Every workgroup must also have left its mark.
    pub(super) fn with_marks(invocation: Invocation, outputs: Vec<Output>) -> Self {
        let ones = std::iter::repeat_n(1, workgroups(invocation.grid));
        let marks =
            Output::new("marks of finished workgroups", 2, Number::U32).exactly(REPORT_BYTES / 4, ones);
        Self { invocation, outputs: [marks].into_iter().chain(outputs).collect() }
    }
}

/// Padded as a device's buffers are.
pub(super) fn operand(binding: u32, access: Access, words: &[u32]) -> Operand {
    let mut bytes = bytemuck::cast_slice(words).to_vec();
    bytes.resize(bytes.len().max(1).next_multiple_of(16), 0);
    Operand { bindings: vec![binding], access, bytes: bytes.into() }
}

pub(super) fn step_and_report(batch: &Batch, split: &AttentionSplit, marks: &[u32]) -> [Operand; 2] {
    let mut words = Vec::new();
    step::encode(batch, split, NONCE, &mut words);
    [operand(1, Access::Read, &words), operand(2, Access::Write, &[&[0; REPORT_BYTES / 4], marks].concat())]
}
