//! One dispatch of a rehearsal, just before it runs.

use keel_core::Batch;

use crate::cpu::Cpu;
use crate::gpu::context::Access;
use crate::gpu::dispatch::Dispatch;
use crate::gpu::plan::Plan;
use crate::gpu::sizes::stride;
use crate::gpu::split::AttentionSplit;
use crate::gpu::trial::outputs::{Number, Output};
use crate::graph::{Capacity, Node, Subgraph, Weights};

pub(in crate::gpu::trial) struct Scene<'a> {
    pub graph: &'a Subgraph,
    pub weights: &'a Weights,
    pub capacity: Capacity,
    pub plan: &'a Plan,
    /// It has run all of `nodes`.
    pub cpu: &'a Cpu,
    pub images: &'a [Vec<u32>],
    pub batch: &'a Batch,
    pub split: &'a AttentionSplit,
    /// The dispatch's group.
    pub nodes: &'a [Node],
    pub dispatch: &'a Dispatch,
}

/// The value that a dispatch writes all or part of.
pub(super) struct Outcome<'a> {
    pub node: &'a Node,
    pub binding: u32,
    pub width: usize,
    values: &'a [f32],
    /// Its buffer, padding and all.
    before: &'a [f32],
}

impl<'a> Scene<'a> {
    pub(super) fn parameters<T: bytemuck::Pod>(&self) -> T {
        self.plan.parameters(self.dispatch)
    }

    pub(super) fn floats(&self, binding: u32) -> &'a [f32] {
        self.dispatch.buffer_at(binding).map_or(&[], |id| bytemuck::cast_slice(&self.images[id]))
    }

    pub(super) fn result(&self) -> Option<Outcome<'a>> {
        self.nodes.iter().rev().find_map(|node| {
            let value = node.output?;
            let written = (Access::Write, self.graph.buffer(value));
            let binding = 3 + self.dispatch.operands.iter().position(|operand| *operand == written)? as u32;
            let width = self.graph.shape(value).width;
            Some(Outcome {
                node,
                binding,
                width,
                values: self.cpu.value(value),
                before: self.floats(binding),
            })
        })
    }
}

impl Outcome<'_> {
    /// It has no elements yet.
    pub(super) fn blank(&self) -> Output {
        Output { stride: Some(stride(self.width)), ..Output::new("result", self.binding, Number::F32) }
    }

    /// What a vector held, which is what a result is added to.
    pub(super) fn before(&self, vector: usize) -> &[f32] {
        &self.before[vector * stride(self.width)..][..stride(self.width)]
    }

    /// For each vector, `written` gives the first place that the dispatch writes and a tolerance for each from there on.
    /// Every other place must stay as it was.
    pub(super) fn output(&self, mut written: impl FnMut(usize, &[f32]) -> (usize, Vec<f32>)) -> Output {
        let mut output = self.blank();
        for (vector, values) in self.values.chunks(self.width).enumerate() {
            let (start, tolerances) = written(vector, values);
            for (at, &before) in self.before(vector).iter().enumerate() {
                let tolerance = tolerances.get(at.wrapping_sub(start));
                let (expected, tolerance) =
                    tolerance.map_or((before, 0.0), |&tolerance| (values[at], tolerance));
                output.push(vector * stride(self.width) + at, expected, tolerance);
            }
        }
        output
    }
}
